"""Tensors that a pass trains beside the model's parameters."""

from collections.abc import Callable

import torch

from client_app.training.optimizers import clip_gradients
from sarto_core.bundle import Weights, is_finite


class SideTensors(dict[str, torch.Tensor]):
    """A pass's loss uses them, and as its `correct` they take a plain SGD step with each batch."""

    def __init__(
        self,
        start: Weights,
        device: torch.device,
        lr: float,
        *,
        max_grad_norm: float | None = None,
        within: tuple[float, float] | None = None,
    ) -> None:
        super().__init__({n: t.to(device, copy=True).requires_grad_() for n, t in start.items()})
        self._start, self._lr, self._max_grad_norm, self._within = start, lr, max_grad_norm, within

    def __call__(self, *_: object) -> Callable[[], None]:
        return self._step

    def result(self) -> Weights:
        """Return them as they are now or, if they have diverged, as they started."""
        now = {name: tensor.detach().cpu() for name, tensor in self.items()}
        return now if is_finite(now) else self._start

    @torch.no_grad()
    def _step(self) -> None:
        clip_gradients(self, self._max_grad_norm)
        for tensor in self.values():
            if tensor.grad is not None:
                tensor.sub_(tensor.grad, alpha=self._lr)
                tensor.grad = None
            if self._within:
                tensor.clamp_(*self._within)
