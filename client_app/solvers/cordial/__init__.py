"""Cordial learning's client: lower its own loss, with the peers' embeddings held fixed."""

import numpy as np
import torch
from torch import Tensor

from client_app.passes import Pass
from client_app.scored_model import ScoredModel
from client_app.solvers.base import ExtraResults, SiteTable, Solver, Work
from client_app.solvers.cordial.peers import EMBEDDING_FILE, add_peers, by_rank, peer_contributions
from client_app.solvers.cordial.residuals import residuals, toward_residuals
from client_app.solvers.cordial.rules import RoundData, deep, linear
from sarto_core.bundle import Bundle, Weights
from sarto_core.data.rows import Rows, Splits


class Cordial(Solver):
    """Trains the client's own model on its rows and its peers' embeddings of them."""

    exchanges = ("keys", "embed", "train")

    def keys(self, received: Bundle, state: Bundle) -> Bundle:
        """Send the keys of the client's rows, sorted so that they do not show the rows' order."""
        splits = self.client.rows._asdict()
        return Bundle(
            {"keys": {s: torch.from_numpy(rows.keys[by_rank(rows)]) for s, rows in splits.items()}}
        )

    def embed(self, received: Bundle, state: Bundle) -> Bundle:
        """Send the embeddings of the rows that the server asks for."""
        weights, found = self._own(state), {}
        for split, ranks in received.tensors["asked"].items():
            rows = getattr(self.client.rows, split)
            outputs = self.client.trainer.outputs(weights, rows.x[by_rank(rows)[ranks.numpy()]])
            found[split] = torch.from_numpy(outputs).float()
        return Bundle({"embeddings": found})

    def train(self, received: Bundle, state: Bundle) -> Work:
        client, batch = self.client, received.tensors["batch"]
        numbers = torch.from_numpy(by_rank(client.rows.train)[batch["ranks"].numpy()])
        steps: list[Tensor] = [drawn for step in batch["steps"] if len(drawn := step[step >= 0])]
        holder = self.settings.labels_at
        if steps:
            data = RoundData(client, numbers, batch["peers"], steps, self.settings)
            rule = linear if self.settings.variant == "linear" else deep
            rule = rule if holder in (None, client.name) else toward_residuals
            work = Pass(self._own(state), optimizer=state.tensors.get("optimizer"))
            trained = yield rule(data, work, state)
            if not trained.diverged:
                state.tensors |= {"own": trained.weights, "optimizer": trained.optimizer}
        if holder != client.name:
            return self.embed(received, state)
        missed = residuals(client, self._own(state), numbers.numpy(), batch["peers"])
        return Bundle({"embeddings": {"train": missed}})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        return {"with peers": self._own(state)}

    def prepare(self, received: Bundle) -> None:
        """Have held-out rows scored with the peers' embeddings, where the message has them."""
        client, trainer = self.client, self.client.trainer
        if "held out" in received.tensors and client.config.algorithm.lacks_labels(client.name):
            # It has nothing to be scored on, and nothing to learn alone.
            client.rows = Splits._make([client.made_up_rows(0)] * 3)
            client.config = client.config.model_copy(update={"baseline": False})
            return
        held_out = [
            (getattr(self.client.rows, split), self._embeddings(received, split))
            for split in received.tensors.get("held out", {})
        ]

        def with_peers(weights: Weights, rows: Rows, outputs: np.ndarray) -> np.ndarray:
            peers = next((peers for known, peers in held_out if known is rows), None)
            return outputs if peers is None else add_peers(trainer, weights, rows.x, outputs, peers)

        self.client.adjust_outputs = with_peers

    def extra_results(
        self, received: Bundle, state: Bundle, federated: ScoredModel
    ) -> ExtraResults:
        contributions = {}
        if len(self.client.rows.test):
            contributions = peer_contributions(federated, self._embeddings(received, "test"))
        return ExtraResults({"peers": contributions}, {EMBEDDING_FILE: federated})

    @classmethod
    def answer(cls, query: str, received: Bundle, table: SiteTable) -> Bundle:
        from client_app.solvers.cordial import prediction  # it loads pandas, which only tables need

        if query == "embed":
            return prediction.embed_table(table)
        return prediction.predict_table(table, received)

    def _embeddings(self, received: Bundle, split: str) -> np.ndarray:
        """The peers' embeddings of a split's rows, in the order of those rows."""
        ranks = np.argsort(by_rank(getattr(self.client.rows, split)))
        return received.tensors["held out"][split].numpy()[ranks]

    def _own(self, state: Bundle) -> Weights:
        return state.tensors.get("own") or self.client.own_start(self.client.initial)
