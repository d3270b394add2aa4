"""FedALA (Zhang et al., 2023).

A client starts each round from the shared model w, but in the head from v + A ⊙ (w − v), where v is what
it trained last. A has an entry in [0, 1] for each weight, and descends the loss of that blend.
"""

import torch
from torch import Tensor, nn

from client_app.passes import Batch, Pass
from client_app.side_tensors import SideTensors
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights
from sarto_core.models.parts import call_with, head_tensors

_FIRST_EPOCHS = 5
"""A starts at 1 and has far to go. After that it gets one epoch in each round."""


class FedAla(Solver):
    """Learns how to blend the shared head into its own, and trains from that blend."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        w, trainer = received.tensors["shared"], self.client.trainer
        if own := state.tensors.get("head"):
            start = state.tensors.get("blend") or {n: torch.ones_like(t) for n, t in own.items()}
            blend = SideTensors(start, trainer.device, self.settings.blend_lr, within=(0, 1))
            ends = {n: (t.to(trainer.device), w[n].to(trainer.device)) for n, t in own.items()}

            def loss(model: nn.Module, batch: Batch) -> Tensor:
                head = {name: torch.lerp(*ends[name], blend[name]) for name in own}
                return batch.task_loss(call_with(model, head, batch.x), batch.y)

            epochs = 1 if "blend" in state.tensors else _FIRST_EPOCHS
            yield Pass(w, loss=loss, correct=blend, moves=(), epochs=epochs)
            state.tensors["blend"] = blend.result()
        trained = yield Pass(self._blended(w, state), leaves=True)
        if not trained.diverged:
            names = head_tensors(trainer.model) & trainer.trainable.keys()
            state.tensors["head"] = {name: trained.weights[name] for name in sorted(names)}
        return Bundle({"shared": trained.weights})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        return {"blend": self._blended(received.tensors["shared"], state)}

    def _blended(self, w: Weights, state: Bundle) -> Weights:
        blend = state.tensors.get("blend", {})
        return w | {n: state.tensors["head"][n].lerp(w[n], share) for n, share in blend.items()}
