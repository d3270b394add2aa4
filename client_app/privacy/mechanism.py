"""The sampling and the noise of a private release."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from client_app.privacy.randomness import SecureRandom
from sarto_core.bundle import Weights

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class Mechanism:
    """The noise, sampling rate and clipping norm of DP-SGD."""

    noise: float
    """The noise's standard deviation, in units of `clip`."""
    rate: float
    """The probability that a row is in a batch."""
    clip: float
    expected_batch_size: float | None = None
    """What the noised sum of gradients is divided by. By default `rate` × the exact row count."""

    def batches(self, rows: int, steps: int) -> Iterator[Tensor]:
        """Draw batches by Poisson sampling: each row by itself, so a batch may be empty."""
        import torch

        random = SecureRandom()
        return (torch.from_numpy(random.sample(rows, self.rate)) for _ in range(steps))

    def set_gradients(
        self, parameters: Mapping[str, nn.Parameter], sums: Weights, rows: int
    ) -> None:
        """Give each parameter its noised mean gradient, also one that no row has reached."""
        import torch

        random, size = SecureRandom(), self.expected_batch_size or self.rate * rows
        for name, parameter in parameters.items():
            noised = torch.from_numpy(random.normal(parameter.numel(), self.noise * self.clip))
            noised = noised.view(parameter.shape).to(parameter.device)
            if name in sums:
                noised += sums[name]
            parameter.grad = torch.div(noised, size, out=torch.empty_like(parameter))
