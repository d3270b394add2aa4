"""FedAvg (McMahan et al., 2017): w ← Σ nᵢxᵢ / Σ nᵢ, where xᵢ is client i's training of w."""

from collections.abc import Mapping, Sequence

from sarto_core.bundle import Bundle, Weights
from strategies.base import Exchange, FederatedStrategy, Round


class FedAvg(FederatedStrategy):
    def begin(self, initial: Weights) -> None:
        self.state.tensors["shared"] = initial

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        shared = {"shared": self.state.tensors["shared"]}
        updates = yield Exchange(self.deliver(cohort), expect=dict.fromkeys(cohort, shared))
        if updates:
            trained = {name: update.tensors["shared"] for name, update in updates.items()}
            self.state.tensors["shared"] = self.aggregate(trained, base=shared["shared"])

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        return dict.fromkeys(clients, Bundle({"shared": self.state.tensors["shared"]}))
