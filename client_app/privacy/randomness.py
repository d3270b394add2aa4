"""The cryptographic generator behind all private noise and sampling: AES-256 in counter mode.

Its key comes from the operating system and is never stored. The server knows the run's seed, and
the state of an ordinary generator can be worked out from its output, so neither would hide noise.
"""

import math
import os

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from torch import Tensor

_PAIRS_AT_ONCE = 1 << 15
"""So few numbers stay in the processor's cache."""
_ZEROS = memoryview(bytes(8 * _PAIRS_AT_ONCE))


class SecureRandom:
    """Draws Gaussian noise and Poisson samples that nobody can predict or repeat."""

    def __init__(self) -> None:
        self._cipher = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16))).encryptor()

    def normal(self, count: int, std: float = 1.0) -> Tensor:
        """Make `count` independent draws from N(0, std²), by the Box-Muller transform."""
        pairs = torch.empty(2, -(-count // 2))
        for part in pairs.split(_PAIRS_AT_ONCE, dim=1):
            size = part.shape[1]
            # 63 bits for the radius, so that the tails reach 9.3 standard deviations.
            radius = self._uniform(size, torch.float32).log_().mul_(-2).sqrt_().mul_(std)
            angle = self._integers(size, np.int32).float().mul_(math.pi / 2**31)
            torch.cos(angle, out=part[0])
            torch.sin(angle, out=part[1])
            part.mul_(radius)
        return pairs.flatten()[:count]

    def noised(self, exact: Tensor, std: float) -> Tensor:
        """Return `exact` with independent noise from N(0, std²) on each number."""
        noised = exact + self.normal(exact.numel(), std).view(exact.shape).to(exact.device)
        if exact.dtype != torch.float64:
            return noised
        # The noise is in single precision, and would leave the last digits of a double as they are.
        grid = 2.0 ** (math.floor(math.log2(std)) - 10)
        return (noised / grid).round() * grid

    def sample(self, rows: int, rate: float) -> Tensor:
        """Return the numbers of the rows that are drawn, each by itself with probability `rate`."""
        if rate >= 1:
            return torch.arange(rows)
        # The gaps between drawn rows are geometric, so the work follows the size of the batch.
        size = min(int(1.25 * rows * rate) + 16, _PAIRS_AT_ONCE)
        drawn = torch.tensor([-1.0], dtype=torch.float64)
        while drawn[-1] < rows:
            gaps = (self._uniform(size, torch.float64).log_() / math.log1p(-rate)).floor_() + 1
            drawn = torch.cat([drawn, drawn[-1] + gaps.cumsum(0)])
        return drawn[drawn < rows][1:].long()

    def _uniform(self, count: int, dtype: torch.dtype) -> Tensor:
        """In (0, 1]."""
        return self._integers(count, np.int64).bitwise_or_(1).to(dtype).abs_().mul_(2.0**-63)

    def _integers(self, count: int, dtype: type[np.signedinteger]) -> Tensor:
        size = count * np.dtype(dtype).itemsize
        stream = np.empty(size + 16, np.uint8)  # the cipher asks for a block to spare
        self._cipher.update_into(_ZEROS[:size], stream.data)
        return torch.from_numpy(stream[:size].view(dtype))


def secret_seed() -> int:
    """Return a seed for dropout and augmentation in a private pass. The guarantee does not rest on it."""
    return int.from_bytes(os.urandom(8), "big") >> 2
