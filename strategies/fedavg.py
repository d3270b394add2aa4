"""FedAvg (McMahan et al., 2017): w ← Σ nᵢxᵢ / Σ nᵢ, where xᵢ is client i's training of w."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from sarto_core.bundle import Bundle, Weights
from strategies.base import FederatedStrategy, Round, Sum


class FedAvg(FederatedStrategy):
    """Averages the clients' models."""

    group: ClassVar[str] = "shared"
    """What the averaged tensors are called in messages."""

    def begin(self, initial: Weights) -> None:
        self.state.tensors[self.group] = initial

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        expect = {self.group: self.state.tensors[self.group]}
        if total := (yield Sum(self.deliver(cohort), dict.fromkeys(cohort, expect))):
            self.step(self.group, total.mean(self.group))

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        return dict.fromkeys(clients, Bundle({self.group: self.state.tensors[self.group]}))
