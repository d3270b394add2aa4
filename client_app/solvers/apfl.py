"""APFL (Deng, Kamani and Mahdavi, 2020).

A client trains the shared model w as FedAvg does, and predicts with αv + (1 − α)w. Its own v and α
both descend the loss of that mix, with w as it was received.
"""

import torch
from torch import Tensor, nn

from client_app.passes import Batch, Pass
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights
from sarto_core.models.parts import call_with


class Apfl(Solver):
    """Trains the shared model, a personal one, and the weight α that mixes them."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        w = received.tensors["shared"]
        shared = yield Pass(w, leaves=True)
        if shared.diverged:  # a wrecked w must not draw v after it
            return Bundle()
        v, alpha = self._own(w, state)
        device = self.client.trainer.device
        learned = torch.tensor(alpha, device=device, requires_grad=self.settings.alpha_lr > 0)
        anchor = {name: tensor.to(device) for name, tensor in w.items()}

        def loss(model: nn.Module, batch: Batch) -> Tensor:
            mix = {
                name: anchor[name].lerp(p, learned)
                for name, p in model.named_parameters()
                if name in w
            }
            return batch.task_loss(call_with(model, mix, batch.x), batch.y)

        def step_alpha() -> None:
            if learned.grad is not None:
                learned.detach().sub_(learned.grad, alpha=self.settings.alpha_lr).clamp_(0, 1)
                learned.grad = None

        optimizer = state.tensors.get("optimizer")
        personal = yield Pass(v, loss=loss, correct=lambda *_: step_alpha, optimizer=optimizer)
        if not personal.diverged and learned.isfinite():
            state.tensors |= {"own": personal.weights, "optimizer": personal.optimizer}
            state.values["alpha"] = self.numbers["alpha"] = learned.item()
        return Bundle({"shared": shared.weights})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        w = received.tensors["shared"]
        v, alpha = self._own(w, state)
        if not alpha:
            return {"mix": w}
        # The BatchNorm statistics that v holds were measured on the mix.
        parameters = self.client.trainer.model.named_parameters(remove_duplicate=False)
        return {
            "mix": v | {name: w[name].lerp(v[name], alpha) for name, _ in parameters if name in w}
        }

    def _own(self, w: Weights, state: Bundle) -> tuple[Weights, float]:
        v = state.tensors.get("own") or self.client.own_start(w)
        return v, state.values.get("alpha", self.settings.alpha)
