"""A rival of pFedDSH: pFedHN with no masks, which replays into the hypernetwork after every round."""

from collections.abc import Sequence

import torch

from sarto_core.bundle import Weights
from sarto_core.seeds import derive_seed
from strategies.base import Round
from strategies.pfeddsh.replay import Replay, Subnetwork
from strategies.pfedhn import PFedHn


class EveryRound(PFedHn):
    """Earlier clients' finished models and the newcomers' present ones teach the generated ones."""

    def welcome(self, newcomers: Sequence[str]) -> None:
        for name in sorted(self.roster.earlier):
            self.state.tensors.setdefault(self.group_of(name, "finished"), self.model_of(name))

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        yield from super().round(number, cohort)
        if not (earlier := sorted(self.roster.earlier)):
            return
        tensors, seed = self.state.tensors, derive_seed(self.config.seed, "replay", number)
        replay = Replay(self.architecture, self.schema, self.settings, seed)
        replay.prepare(
            {n: self._member(n, self.model_of(n)) for n in cohort},
            {n: self._member(n, tensors[self.group_of(n, "finished")]) for n in earlier},
        )
        changes = []
        for name in earlier:
            model = self.model_of(name)
            tuned = replay.tune({name: self._member(name, model)})[name]
            changes.append({n: tuned[n] - model[n] for n in tensors["bias"]})
        embeddings = torch.stack([self.embedding(name) for name in earlier])
        shares = torch.full((len(earlier),), 1 / len(earlier))
        self.network.pull_back(embeddings, changes, shares, self.settings.rate)

    def _member(self, client: str, weights: Weights) -> Subnetwork:
        return Subnetwork(weights, self.class_shares(client), self.weight(client))
