"""Lays a client's terms out as the two vectors that are masked, and reads their sum back."""

from enum import StrEnum, auto

import numpy as np

from sarto_core.bundle import Bundle
from sarto_core.masking.ring import FixedPoint


class Precision(StrEnum):
    """How wide a sum's numbers are."""

    USUAL = auto()
    WIDE = auto()
    """For terms that have proved too large."""
    ANY_UNIT = auto()
    """For statistics of columns that are not yet scaled."""


_FORMATS = {
    Precision.USUAL: (FixedPoint(1, 40), FixedPoint(2, 64)),
    Precision.WIDE: (FixedPoint(2, 56), FixedPoint(4, 96)),
    Precision.ANY_UNIT: (FixedPoint(24, 704), FixedPoint(24, 704)),
}
"""For float32, and for all other types. With 40 bits, a float32 above 2⁻¹⁶ is held exactly."""
GROUP = "masked"
_VECTORS = "single", "double"


def to_vectors(terms: Bundle, precision: Precision, clients: int) -> list[np.ndarray] | None:
    """Encode one of `clients` terms, or return `None` if their sum could overflow.

    Each vector ends with a 1, so that a sum whose masks have not cancelled is known.
    """
    vectors = []
    for fixed, arrays in zip(_FORMATS[precision], _by_type(terms), strict=True):
        values = np.concatenate([*(array.ravel() for array in arrays.values()), [1.0]], dtype=float)
        if not fixed.holds(values, clients):
            return None
        vectors.append(fixed.encode(values))
    return vectors


def zero_vectors(example: Bundle, precision: Precision) -> list[np.ndarray]:
    """Return the sum of no terms like `example`."""
    return [
        np.zeros((fixed.words, 1 + sum(array.size for array in arrays.values())), np.uint64)
        for fixed, arrays in zip(_FORMATS[precision], _by_type(example), strict=True)
    ]


def from_vectors(
    vectors: list[np.ndarray], example: Bundle, precision: Precision, clients: int
) -> Bundle | None:
    """Decode the sum of `clients` terms as float64, or return `None` if it is still masked."""
    total = Bundle({group: dict.fromkeys(arrays) for group, arrays in example.tensors.items()})
    for fixed, arrays, vector in zip(_FORMATS[precision], _by_type(example), vectors, strict=True):
        values, start = fixed.decode(vector), 0
        if values[-1] != clients:
            return None
        for (group, name), like in arrays.items():
            total.tensors[group][name] = values[start : start + like.size].reshape(like.shape)
            start += like.size
    return total


def as_payload(vectors: list[np.ndarray]) -> Bundle:
    """Return the vectors as they travel."""
    return Bundle({GROUP: dict(zip(_VECTORS, vectors, strict=True))})


def _by_type(terms: Bundle) -> list[dict[tuple[str, str], np.ndarray]]:
    flat = {(g, name): array for g, group in terms.tensors.items() for name, array in group.items()}
    return [
        {key: flat[key] for key in sorted(flat) if (flat[key].dtype == np.float32) == single}
        for single in (True, False)
    ]
