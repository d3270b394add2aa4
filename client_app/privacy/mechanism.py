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

        size = self.expected_batch_size or self.rate * rows
        counts = [parameter.numel() for parameter in parameters.values()]
        noise = torch.from_numpy(SecureRandom().normal(sum(counts), self.noise * self.clip / size))
        for (name, parameter), part in zip(parameters.items(), noise.split(counts), strict=True):
            # Independent draws can be read in any order, so they take the parameter's own.
            strides = torch.empty_like(parameter, device="meta").stride()
            noised = part.to(parameter.device).as_strided(parameter.shape, strides)
            if name in sums:
                noised.add_(sums[name], alpha=1 / size)
            parameter.grad = noised.to(parameter.dtype)
