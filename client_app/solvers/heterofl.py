"""HeteroFL (Diao, Ding and Tarokh, 2021): a client trains only its own width p.

What a layer takes in is scaled by 1/p, so that it is as large as in the whole model. The scale is
folded into the weights, and a finished slice is an ordinary model.
"""

from collections.abc import Mapping

from torch import Tensor, nn

from client_app.passes import Batch, Pass
from client_app.solvers.base import Work
from client_app.solvers.nested import NestedSolver
from sarto_core.bundle import Bundle, Weights
from sarto_core.models.parts import call_with
from sarto_core.models.slicing import input_gains


class HeteroFl(NestedSolver):
    """Trains the slice of the client's own width."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        gains = self._gains()

        def loss(model: nn.Module, batch: Batch) -> Tensor:
            scaled = _scaled(dict(model.named_parameters()), gains)
            return batch.task_loss(call_with(model, scaled, batch.x), batch.y)

        trained = yield Pass(self.own_slice(received), leaves=True, loss=loss if gains else None)
        return self.reply(trained.weights)

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        slices = super().candidates(received, state)
        return {name: weights | _scaled(weights, self._gains()) for name, weights in slices.items()}

    def _gains(self) -> dict[str, float]:
        trainer = self.client.trainer
        gains = input_gains(trainer.model) if self.settings.scale else {}
        return {name: gain for name, gain in gains.items() if name in trainer.trainable}


def _scaled(weights: Mapping[str, Tensor], gains: Mapping[str, float]) -> Weights:
    return {name: weights[name] * gain for name, gain in gains.items()}
