"""FedRoD (Chen and Chao, 2022).

The shared model trains with the log of the client's class shares added to its logits, so that it learns
what the classes look like and not how common they are here. A personal linear head on its features
learns what to add to those logits, and sends no gradient back.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from client_app.class_shares import log_shares
from client_app.passes import Batch, Pass
from client_app.side_tensors import SideTensors
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights
from sarto_core.models.parts import linear_head, with_features


class FedRod(Solver):
    """Trains the shared model under a balanced softmax, and a personal head on top of it."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        w, client, trainer = received.tensors["shared"], self.client, self.client.trainer
        train, prior = client.config.train, self._log_shares().to(trainer.device)
        lr = train.lr * train.share_of_rate(self.round, client.config.rounds)
        head = SideTensors(
            self._head(w, state), trainer.device, lr, max_grad_norm=train.max_grad_norm
        )

        def loss(model: nn.Module, batch: Batch) -> Tensor:
            outputs, features = with_features(model, batch.x)
            shared = outputs + prior
            added = functional.linear(features.detach(), *head.values())
            personal = batch.task_loss(shared.detach() + added, batch.y)
            # The personal loss gives its gradient, and leaves the loss that is reported as it is.
            return batch.task_loss(shared, batch.y) + personal - personal.detach()

        trained = yield Pass(w, leaves=True, loss=loss, correct=head)
        if not trained.diverged:
            state.tensors["head"] = head.result()
        return Bundle({"shared": trained.weights})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        """Both additions are linear, and so become part of the model's own head."""
        w, (_, bias) = received.tensors["shared"], self._head_names()
        shares = w | {bias: w[bias] + self._log_shares()}
        personal = shares | {name: shares[name] + t for name, t in self._head(w, state).items()}
        return {"personal head": personal} | (
            {"class shares": shares} if self.client.can_choose else {}
        )

    def _head_names(self) -> tuple[str, str]:
        return linear_head(self.client.trainer.model)

    def _head(self, w: Weights, state: Bundle) -> Weights:
        stored = state.tensors.get("head", {})
        return {name: stored.get(name, torch.zeros_like(w[name])) for name in self._head_names()}

    def _log_shares(self) -> Tensor:
        return log_shares(self.client.rows.train, self.client.schema)
