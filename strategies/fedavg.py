"""FedAvg (McMahan et al., 2017): w ← Σ nᵢxᵢ / Σ nᵢ, where xᵢ is client i's training of w."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from sarto_core.bundle import Bundle, Weights
from strategies.base import Exchange, FederatedStrategy, Round


class FedAvg(FederatedStrategy):
    group: ClassVar[str] = "shared"
    """What the averaged tensors are called in messages."""

    def begin(self, initial: Weights) -> None:
        self.state.tensors[self.group] = initial

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        w = self.state.tensors[self.group]
        updates = yield Exchange(self.deliver(cohort), {name: {self.group: w} for name in cohort})
        if updates:
            trained = {name: update.tensors[self.group] for name, update in updates.items()}
            self.state.tensors[self.group] = self.aggregate(trained, base=w)

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        return dict.fromkeys(clients, Bundle({self.group: self.state.tensors[self.group]}))
