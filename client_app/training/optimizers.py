"""Torch's fused SGD and Adam steps, over state that is a plain mapping of named tensors.

The functional forms are used because `torch.optim.Optimizer` hides its state behind parameter
objects, and imports the compiler (about two seconds) when it is first built.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from sarto_core.bundle import Weights
from sarto_core.config.types import Train


def learning_rate(train: Train, number: int, rounds: int) -> float:
    """Return the rate in round `number`, from 1."""
    return train.lr * train.share_of_rate(number, rounds)


class Optimizer:
    """Steps some parameters by SGD or Adam, from a state that an earlier pass may have left."""

    def __init__(
        self,
        train: Train,
        lr: float,
        parameters: Mapping[str, nn.Parameter],
        stored: Weights,
        paces: Mapping[str, float] | None = None,
    ) -> None:
        self._train, self._lr, self._parameters = train, lr, parameters
        self._state: Weights = {}
        self._by_rate: dict[float, list[str]] = {}
        for name in parameters:
            self._by_rate.setdefault(lr * (paces or {}).get(name, 1), []).append(name)
        slots = {"sgd": ["momentum"] if train.momentum else [], "adam": ["mean", "square", "step"]}
        for slot in slots[train.optimizer]:
            for name, parameter in parameters.items():
                # A fused kernel needs its state in the parameter's own memory layout.
                zeros = parameter.new_zeros(()) if slot == "step" else torch.zeros_like(parameter)
                key = f"{slot}:{name}"
                self._state[key] = zeros.copy_(stored[key]) if key in stored else zeros

    @property
    def plain_lr(self) -> float | None:
        """The rate η, if a step is exactly `p ← p − η·grad`."""
        paced = any(rate != self._lr for rate in self._by_rate)
        return None if self._state or self._train.weight_decay or paced else self._lr

    def state(self, device: torch.device | str = "cpu") -> Weights:
        """Return the optimiser's state on `device`."""
        return {key: tensor.to(device) for key, tensor in self._state.items()}

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients, and clear them."""
        for lr, names in self._by_rate.items():
            found = {n: grad for n in names if (grad := self._parameters[n].grad) is not None}
            if found:
                self._apply(found, lr)

    def _apply(self, gradients: Weights, lr: float) -> None:
        moving: list[Tensor] = [self._parameters[name] for name in gradients]

        def slot(kind: str) -> list:
            return [self._state.get(f"{kind}:{name}") for name in gradients]

        if self._train.optimizer == "sgd":
            sgd(
                moving,
                list(gradients.values()),
                slot("momentum"),
                fused=True,
                lr=lr,
                momentum=self._train.momentum,
                weight_decay=self._train.weight_decay,
                dampening=0,
                nesterov=False,
                maximize=False,
            )
        else:
            adam(
                moving,
                list(gradients.values()),
                slot("mean"),
                slot("square"),
                [],
                slot("step"),
                fused=True,
                lr=lr,
                weight_decay=self._train.weight_decay,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
        for parameter in moving:
            parameter.grad = None


def clip_gradients(
    parameters: Mapping[str, Tensor], limit: float | None, *, stacked: bool = False
) -> None:
    """Clip as `clip_grad_norm_` does, without the checks that cost more than a small model's step.

    If the parameters are `stacked`, each client's gradient is held to the limit by itself.
    """
    if not limit or not (gradients := [p.grad for p in parameters.values() if p.grad is not None]):
        return
    if not stacked:
        norm = vector_norm(torch.stack(torch._foreach_norm(gradients)))
        torch._foreach_mul_(gradients, (limit / norm).clamp_(max=1))
        return
    norms = torch.stack(
        [vector_norm(gradient, dim=tuple(range(1, gradient.dim()))) for gradient in gradients]
    )
    factors = (limit / vector_norm(norms, dim=0)).clamp_(max=1)
    for gradient in gradients:
        gradient.mul_(factors.view(-1, *[1] * (gradient.dim() - 1)))
