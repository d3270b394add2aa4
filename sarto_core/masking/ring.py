"""Fixed-point numbers modulo a power of 2⁶⁴, in which masks are added and cancel exactly.

A vector is an array of words × numbers, in two's complement, with the lowest word first.
"""

import math
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_WORDS_AT_ONCE = 1 << 13
"""So few stay in the processor's cache."""
_ZEROS = memoryview(bytes(8 * _WORDS_AT_ONCE))


class FixedPoint(NamedTuple):
    """A width in 64-bit words, and how many of its bits come after the point."""

    words: int
    fraction: int

    def holds(self, values: np.ndarray, terms: int) -> bool:
        """Say whether a sum of `terms` numbers as large as these stays in range."""
        bits = 64 * self.words - 2 - self.fraction - terms.bit_length()
        return bool(np.abs(values).max(initial=0) < math.ldexp(1, bits))

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Turn floats into a vector, to within one unit of the last place."""
        if self.words == 1:
            return np.rint(values * 2.0**self.fraction).astype(np.int64).view(np.uint64)[None]
        rest, vector = np.abs(values), np.empty((self.words, len(values)), np.uint64)
        for word in reversed(range(self.words)):
            digit = np.floor(np.ldexp(rest, self.fraction - 64 * word))
            vector[word] = digit
            rest -= np.ldexp(digit, 64 * word - self.fraction)
        return np.where(values < 0, negated(vector), vector)

    def decode(self, vector: np.ndarray) -> np.ndarray:
        """Turn a vector into floats."""
        if self.words == 1:
            return vector[0].view(np.int64) / 2.0**self.fraction
        negative = vector[-1].view(np.int64) < 0
        digits = np.where(negative, negated(vector), vector).astype(float)
        size = sum(np.ldexp(digit, 64 * word - self.fraction) for word, digit in enumerate(digits))
        return np.where(negative, -size, size)


def add(total: np.ndarray, vector: np.ndarray) -> None:
    """Add `vector` to `total`, in place."""
    total += vector
    carry = np.zeros(1, dtype=bool)
    for word in range(1, len(total)):
        below, added = total[word - 1], vector[word - 1]
        carry = (below < added) | (carry & (below == added))
        total[word] += carry


def negated(vector: np.ndarray) -> np.ndarray:
    """Return −`vector`."""
    opposite = ~vector
    opposite[0] += np.uint64(1)
    for word in range(1, len(vector)):
        opposite[word] += ~vector[:word].any(axis=0)
    return opposite


def add_mask(vectors: list[np.ndarray], seed: bytes, *, subtract: bool = False) -> None:
    """Add the uniform mask that a 256-bit seed gives, in place. It is AES in counter mode."""
    cipher = Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor()
    for vector in vectors:
        step = _WORDS_AT_ONCE // len(vector)
        for start in range(0, vector.shape[1], step):
            part = vector[:, start : start + step]
            mask = np.frombuffer(cipher.update(_ZEROS[: part.nbytes]), "<u8").reshape(part.shape)
            if subtract and len(part) == 1:
                part -= mask
            else:
                add(part, negated(mask) if subtract else mask)
