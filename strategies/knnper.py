"""kNN-Per (Marfoq et al., 2022)."""

from sarto_core.bundle import Weights
from sarto_core.errors import UserError
from sarto_core.tasks import task_of
from strategies.fedavg import FedAvg


class KnnPer(FedAvg):
    """The server's half is FedAvg: a memory of rows never leaves its client."""

    def begin(self, initial: Weights) -> None:
        task = task_of(self.schema)
        if not (task.has_classes or task.is_scaled):
            raise UserError(f"kNN-Per cannot fit data.task={task.name}. Choose another algorithm.")
        if self.settings.last_pass:
            raise UserError(
                "algorithm.last_pass would move the features that kNN-Per has stored. Set it to 0."
            )
        super().begin(initial)
