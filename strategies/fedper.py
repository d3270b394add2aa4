"""FedPer (Arivazhagan et al., 2019): FedAvg of the body. The server never holds a head."""

from sarto_core.bundle import Weights
from sarto_core.errors import UserError
from sarto_core.models.parts import head_tensors
from strategies.fedavg import FedAvg


class FedPer(FedAvg):
    """Averages the models' bodies."""

    group = "body"

    def begin(self, initial: Weights) -> None:
        head = head_tensors(self.architecture)
        if not (body := {name: tensor for name, tensor in initial.items() if name not in head}):
            raise UserError(
                f"algorithm={self.config.algorithm.name} shares a model's body, and all that trains "
                "here is the head. Choose a deeper model, such as model=mlp, without model.freeze."
            )
        super().begin(body)
