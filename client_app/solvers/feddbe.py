"""FedDBE (Zhang et al., 2023).

The shared head sees z + b, where z are the features and b is the client's own offset. With b to take
up what is particular to the client, a penalty can hold z near the federation's mean z̄:

    loss + κ/2 · mean((ẑ − z̄)²),  ẑ ← (1 − μ)ẑ + μ · the batch's mean of z
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from client_app.passes import Batch, Pass
from client_app.side_tensors import SideTensors
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights
from sarto_core.models.parts import linear_head, with_features


class FedDbe(Solver):
    """Trains the shared model together with a personal offset on its features."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        w, client, device = received.tensors["shared"], self.client, self.client.trainer.device
        if "consensus" not in received.tensors:
            first = yield Pass(w, leaves=True)
            mean = client.features(first.weights, client.rows.train).float().mean(dim=0)
            return Bundle({"shared": first.weights, "features": {"mean": mean}})
        train, (weight, _) = client.config.train, linear_head(client.trainer.model)
        lr = train.lr * train.share_of_rate(self.round, client.config.rounds)
        offset = SideTensors(self._offset(w, state), device, lr, max_grad_norm=train.max_grad_norm)
        consensus = received.tensors["consensus"]["mean"].to(device)
        running = consensus

        def loss(model: nn.Module, batch: Batch) -> Tensor:
            nonlocal running
            outputs, features = with_features(model, batch.x)
            outputs = outputs + functional.linear(offset["features"], model.get_parameter(weight))
            running = running.detach().lerp(features.float().mean(dim=0), self.settings.momentum)
            penalty = self.settings.kappa / 2 * (running - consensus).square().mean()
            return batch.task_loss(outputs, batch.y) + penalty

        trained = yield Pass(w, leaves=True, loss=loss, correct=offset)
        if not trained.diverged:
            state.tensors["offset"] = offset.result()
        return Bundle({"shared": trained.weights})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        """The head is linear, so the offset becomes part of its bias."""
        w, (weight, bias) = received.tensors["shared"], linear_head(self.client.trainer.model)
        return {"own offset": w | {bias: w[bias] + w[weight] @ self._offset(w, state)["features"]}}

    def _offset(self, w: Weights, state: Bundle) -> Weights:
        weight, _ = linear_head(self.client.trainer.model)
        return state.tensors.get("offset") or {"features": torch.zeros(w[weight].shape[1])}
