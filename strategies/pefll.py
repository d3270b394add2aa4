"""PeFLL (Scott, Zakerinia and Lampert, 2024): pFedHN whose embeddings come from a shared encoder.

A round has three exchanges: clients embed their rows, train the models that are generated from
that, and pull the server's step for their embedding back through the encoder.
"""

from collections.abc import Sequence

import torch

from sarto_core.bundle import Bundle, Weights
from sarto_core.methods.pefll import new_encoder
from sarto_core.seeds import derive_seed
from strategies.base import Exchange, Round, Sum
from strategies.hypernetwork import EMBEDDING
from strategies.pfedhn import PFedHn


class PeFll(PFedHn):
    """Trains a hypernetwork, and the encoder that gives its embeddings."""

    def begin(self, initial: Weights) -> None:
        super().begin(initial)
        seed = derive_seed(self.config.seed, "encoder")
        self.state.tensors["encoder"] = new_encoder(self.schema, EMBEDDING, seed)

    def welcome(self, newcomers: Sequence[str]) -> Round:
        return self._embed(newcomers)

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        yield from self._embed(cohort)
        sent = self.deliver(cohort)
        updates = yield Exchange(sent, {name: sent[name].tensors for name in cohort})
        encoder = self.state.tensors["encoder"]
        if steps := self.learn(sent, updates):
            asked = {
                n: Bundle({"encoder": encoder, "embedding": {"step": s}}) for n, s in steps.items()
            }
            if total := (
                yield Sum(asked, {name: {"encoder": encoder} for name in asked}, "encode")
            ):
                self.state.tensors["encoder"] = total.mean("encoder")
        if number == self.config.rounds:  # also for those who were never sampled
            yield from self._embed(self.roster.training)

    def _embed(self, clients: Sequence[str]) -> Round:
        tensors, expect = self.state.tensors, {"embedding": {"mean": torch.zeros(EMBEDDING)}}
        sent = dict.fromkeys(clients, Bundle({"encoder": tensors["encoder"]}))
        replies = yield Exchange(sent, dict.fromkeys(clients, expect), "embed")
        found = {
            name: reply.tensors["embedding"]["mean"].clamp(-9, 9) for name, reply in replies.items()
        }
        tensors["embeddings"] = tensors["embeddings"] | found
