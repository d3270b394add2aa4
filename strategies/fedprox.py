"""FedProx (Li et al., 2020). The server's half is FedAvg: partial work counts as any other."""

from sarto_core.bundle import Weights
from sarto_core.errors import UserError
from strategies.fedavg import FedAvg


class FedProx(FedAvg):
    """Averages the clients' models, however many steps each took."""

    def begin(self, initial: Weights) -> None:
        if self.config.private and self.settings.seconds:
            raise UserError(
                "algorithm.seconds does not work with privacy=dp_sgd: where a pass stops would "
                "depend on the rows that were drawn. Leave it out."
            )
        super().begin(initial)
