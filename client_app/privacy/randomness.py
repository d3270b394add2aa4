"""The cryptographic generator behind all private noise and sampling: AES-256 in counter mode.

Its key comes from the operating system and is never stored. The server knows the run's seed, and
the state of an ordinary generator can be worked out from its output, so neither would hide noise.
"""

import math
import os

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_PAIRS_AT_ONCE = 1 << 15
"""So few numbers stay in the processor's cache."""
_ZEROS = memoryview(bytes(8 * _PAIRS_AT_ONCE))


class SecureRandom:
    """Draws Gaussian noise and Poisson samples that nobody can predict or repeat."""

    def __init__(self) -> None:
        self._cipher = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16))).encryptor()

    def normal(self, count: int, std: float = 1.0) -> np.ndarray:
        """Make `count` independent draws from N(0, std²), by the Box-Muller transform."""
        pairs = np.empty((2, -(-count // 2)), np.float32)
        for start in range(0, pairs.shape[1], _PAIRS_AT_ONCE):
            part = pairs[:, start : start + _PAIRS_AT_ONCE]
            # 63 bits for the radius, so that the tails reach 9.3 standard deviations.
            radius = np.sqrt(-2 * np.log(self._uniform(part.shape[1], np.float32))) * float(std)
            angle = self._integers(part.shape[1], np.int32).astype(np.float32) * (math.pi / 2**31)
            np.multiply(np.cos(angle), radius, out=part[0])
            np.multiply(np.sin(angle), radius, out=part[1])
        return pairs.reshape(-1)[:count]

    def noised(self, exact: np.ndarray, std: float) -> np.ndarray:
        """Return `exact` with independent noise from N(0, std²) on each number."""
        noised = exact + self.normal(exact.size, std).reshape(exact.shape)
        if exact.dtype != np.float64:
            return noised
        # The noise is in single precision, and would leave the last digits of a double as they are.
        grid = 2.0 ** (math.floor(math.log2(std)) - 10)
        return (noised / grid).round() * grid

    def sample(self, rows: int, rate: float) -> np.ndarray:
        """Return the numbers of the rows that are drawn, each by itself with probability `rate`."""
        if rate >= 1:
            return np.arange(rows)
        # The gaps between drawn rows are geometric, so the work follows the size of the batch.
        size, drawn = min(int(1.25 * rows * rate) + 16, _PAIRS_AT_ONCE), np.array([-1.0])
        while drawn[-1] < rows:
            gaps = np.floor(np.log(self._uniform(size, np.float64)) / math.log1p(-rate)) + 1
            drawn = np.append(drawn, drawn[-1] + gaps.cumsum())
        return drawn[drawn < rows][1:].astype(np.int64)

    def _uniform(self, count: int, dtype: type[np.floating]) -> np.ndarray:
        """In (0, 1]."""
        return np.abs((self._integers(count, np.int64) | 1).astype(dtype)) * 2.0**-63

    def _integers(self, count: int, dtype: type[np.signedinteger]) -> np.ndarray:
        size = count * np.dtype(dtype).itemsize
        stream = np.empty(size + 16, np.uint8)  # the cipher asks for a block to spare
        self._cipher.update_into(_ZEROS[:size], stream.data)
        return stream[:size].view(dtype)


def secret_seed() -> int:
    """Return a seed for dropout and augmentation in a private pass. The guarantee does not rest on it."""
    return int.from_bytes(os.urandom(8), "big") >> 2
