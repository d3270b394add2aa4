"""IFCA (Ghosh, Chung, Yin and Ramchandran, 2020): k models, each the mean of those who chose it.

All start as one. A model that nobody chooses is seeded again from half of the cluster whose
updates pull apart the most, so that no run hangs on a lucky draw of k starts.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sarto_core.bundle import Bundle, Weights
from strategies.base import Exchange, FederatedStrategy, Round
from strategies.clustering import folded_update, halves


class Ifca(FederatedStrategy):
    """Keeps k models, and averages each over the clients that chose it."""

    def begin(self, initial: Weights) -> None:
        self.state = Bundle({f"model {j}": initial for j in range(self.settings.k)}, {"of": {}})

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        bases, of = self._models(), self.state.values["of"]
        any_one = [{group: model} for group, model in bases.items()]
        updates = yield Exchange(self.deliver(cohort), dict.fromkeys(cohort, any_one))
        trained: dict[str, dict[str, Weights]] = {group: {} for group in bases}
        for name, update in updates.items():
            ((of[name], model),) = update.tensors.items()
            trained[of[name]][name] = model
        if unchosen := [group for group in bases if group not in of.values()]:
            self._seed_again(unchosen[0], trained, bases)
        for group, models in trained.items():
            if models:
                self.step(group, self.aggregate(models, bases[group]), bases[group])
        if updates:  # left at the start, these would be chosen by whoever the others serve badly
            first = self.state.tensors[of[next(iter(updates))]]
            self.state.tensors |= {group: first for group in unchosen if not trained[group]}
        self.record.numbers["clusters"] = len(set(of.values()))

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        return dict.fromkeys(clients, Bundle(self._models()))

    def details(self) -> dict[str, Any]:
        of = self.state.values["of"]
        clusters = ([n for n in self.roster.rows if of.get(n) == g] for g in self._models())
        return {"clusters": [names for names in clusters if names]}

    def _models(self) -> dict[str, Weights]:
        return {g: model for g, model in self.state.tensors.items() if g.startswith("model ")}

    def _seed_again(
        self, empty: str, trained: dict[str, dict[str, Weights]], bases: dict[str, Weights]
    ) -> None:
        parameters = [name for name, p in self.architecture.named_parameters() if p.requires_grad]
        splits = {
            group: halves(
                np.stack([folded_update(x, bases[group], parameters) for x in models.values()])
            )
            for group, models in trained.items()
            if len(models) > 1
        }
        if splits:
            torn = max(splits, key=lambda group: (splits[group][1], len(trained[group])))
            names, bases[empty] = list(trained[torn]), bases[torn]
            for name in (names[row] for row in splits[torn][0]):
                trained[empty][name], self.state.values["of"][name] = trained[torn].pop(name), empty
