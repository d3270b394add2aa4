"""Hashes of 64 bits for whole arrays. They decide stored splits, so they must never change."""

import hashlib
from collections.abc import Iterable

import numpy as np


def mix(values: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64: every bit of a result depends on every bit of its value."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """A hash for each text."""
    encoded = (text.encode(errors="surrogatepass") for text in texts)
    digests = b"".join(hashlib.blake2b(own, digest_size=8).digest() for own in encoded)
    return np.frombuffer(digests, "<u8").astype(np.uint64)


def hash_numbers(values: np.ndarray) -> np.ndarray:
    """Equal for numbers that agree in single precision, and 0 for both 0 and NaN."""
    with np.errstate(over="ignore"):
        single = np.where(np.isnan(values), 0, values).astype(np.float32) + np.float32(0)
    return single.view(np.uint32).astype(np.uint64)
