"""Clustered federated learning (Sattler, Müller and Samek, 2020).

Each cluster runs FedAvg. It splits in two, by the cosines of its clients' latest updates, once

    ‖mean update‖ < settled · max ‖update‖

and the updates form groups with a silhouette above `apart`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sarto_core.bundle import Bundle, Weights
from strategies.base import Exchange, FederatedStrategy, Round
from strategies.clustering import folded_update, halves

_PATIENCE = 5
"""A split waits to hear from all of a cluster, until they have had this many turns on average."""


class Cfl(FederatedStrategy):
    """Keeps a model for each cluster, and splits a cluster whose updates pull apart."""

    def begin(self, initial: Weights) -> None:
        self.state = Bundle({"cluster 0": initial, "updates": {}}, {"born": [0], "of": {}})

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        sent = self.deliver(cohort)
        updates = yield Exchange(sent, {name: sent[name].tensors for name in cohort})
        parameters = [name for name, p in self.architecture.named_parameters() if p.requires_grad]
        for cluster, members in enumerate(self._clusters()):
            base = self.state.tensors[f"cluster {cluster}"]
            if trained := {n: updates[n].tensors["model"] for n in members if n in updates}:
                self.step(f"cluster {cluster}", self.aggregate(trained, base))
                folded = {n: folded_update(x, base, parameters) for n, x in trained.items()}
                self.state.tensors["updates"] |= folded
                age = number - self.state.values["born"][cluster]
                heard = [name for name in members if name in self.state.tensors["updates"]]
                if heard == members or age * len(cohort) >= _PATIENCE * len(self.roster.rows):
                    self._split_if_torn(number, cluster, heard)
        self.record.numbers["clusters"] = len(self.state.values["born"])

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        count, of = len(self.state.values["born"]), self.state.values["of"]
        models = [Bundle({"model": self.state.tensors[f"cluster {k}"]}) for k in range(count)]
        return {name: models[of.get(name, 0)] for name in clients}

    def details(self) -> dict[str, Any]:
        return {"clusters": self._clusters()}

    def _clusters(self) -> list[list[str]]:
        clusters: list[list[str]] = [[] for _ in self.state.values["born"]]
        for name in self.roster.rows:
            clusters[self.state.values["of"].get(name, 0)].append(name)
        return clusters

    def _split_if_torn(self, number: int, cluster: int, heard: list[str]) -> None:
        """Those who were not heard stay with the larger half."""
        tensors, values = self.state.tensors, self.state.values
        if len(heard) < 2:
            return
        updates = np.stack([tensors["updates"][name].numpy() for name in heard])
        largest = np.sqrt(np.square(updates).sum(axis=1).max())
        if np.sqrt(np.square(updates.mean(axis=0)).sum()) >= self.settings.settled * largest:
            return
        leaving, silhouette = halves(updates)
        if silhouette > self.settings.apart:
            new = len(values["born"])
            tensors[f"cluster {new}"] = tensors[f"cluster {cluster}"]
            tensors["updates"] = {n: u for n, u in tensors["updates"].items() if n not in heard}
            values["of"] |= {heard[row]: new for row in leaving}
            values["born"][cluster] = number
            values["born"].append(number)
