"""FedRoD (Chen and Chao, 2022)."""

from sarto_core.bundle import Weights
from sarto_core.models.parts import check_linear_head
from strategies.fedavg import FedAvg


class FedRod(FedAvg):
    """The server's half is FedAvg: class shares and personal heads never leave their clients."""

    def begin(self, initial: Weights) -> None:
        check_linear_head(self.architecture, self.config, self.schema)
        super().begin(initial)
