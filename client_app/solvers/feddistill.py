"""Federated distillation (Jeong et al., 2018).

A row of class y adds γ times the cross-entropy to what the other clients predict for y. Where no
other client has y, the teacher's row is zero, and so is that term.
"""

import torch
from torch import Tensor, nn

from client_app.passes import Batch, Pass
from client_app.solvers.base import Work
from client_app.solvers.local import Local
from sarto_core.bundle import Bundle


class FedDistill(Local):
    """Trains a local model toward the others' mean predictions, and sends its own."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        teacher = received.tensors["teacher"]["table"]
        sums = torch.zeros_like(teacher)

        def loss(model: nn.Module, batch: Batch) -> Tensor:
            outputs, y = model(batch.x), batch.y.cpu()
            logs = outputs.float().log_softmax(dim=1)
            sums.index_add_(0, y, logs.detach().exp().cpu())
            distilled = -(teacher[y].to(logs.device) * logs).sum(dim=1)
            return batch.task_loss(outputs, batch.y) + self.settings.gamma * distilled

        weights, optimizer = self.candidates(received, state)["own"], state.tensors.get("optimizer")
        trained = yield Pass(
            weights, leaves=True, loss=loss, optimizer=optimizer, stream="personal"
        )
        state.tensors |= {"own": trained.weights, "optimizer": trained.optimizer}
        return Bundle({"own": {"table": sums / sums.sum(dim=1, keepdim=True).clamp(min=0.5)}})
