"""Makes a client's term of a sum over clients: its reply times its weight, as NumPy arrays."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from sarto_core.bundle import Bundle

Groups = Mapping[str, Mapping[str, Any]]
"""Tensors or arrays, by group and name."""


@np.errstate(over="raise", invalid="ignore")
def weigh(
    reply: Groups,
    sent: Groups,
    weights: Mapping[str, int],
    frozen: Collection[str],
    *,
    masked: bool = False,
) -> Bundle:
    """Multiply each group of `reply` by its weight.

    A new version of a tensor in `sent` travels as its update, unless it is frozen, when it is left
    out, or a counter, which stays as it is. Other booleans travel as bits, unless `masked`.
    """
    terms = Bundle()
    for group, tensors in reply.items():
        starts, weight = sent.get(group, {}), weights.get(group, 1)
        terms.tensors[group] = {
            name: _term(as_array(tensor), start_of(tensor, starts.get(name)), weight, masked)
            for name, tensor in tensors.items()
            if not (name in frozen and name in starts)
        }
    return terms


def start_of(tensor: Any, sent: Any) -> np.ndarray | None:
    """Return `sent` as an array if `tensor` is a new version of it, and otherwise `None`."""
    return as_array(sent) if sent is not None and sent.shape == tensor.shape else None


def as_array(tensor: Any) -> np.ndarray:
    """Return a tensor or an array as an array, with floats of at least 32 bits."""
    if isinstance(tensor, np.ndarray | np.generic):
        return np.asarray(tensor, np.float32 if tensor.dtype == np.float16 else None)
    narrow = tensor.itemsize < 4 and tensor.is_floating_point()
    return (tensor.float() if narrow else tensor).numpy(force=True)


def _term(array: np.ndarray, start: np.ndarray | None, weight: int, masked: bool) -> np.ndarray:
    if array.dtype.kind != "f":
        if start is not None:
            return array
        if array.dtype == bool:
            return array * np.float32(weight) if masked else np.packbits(array)
        return array.astype(np.int64) * weight
    try:
        return _weighted_update(array, start, weight)
    except FloatingPointError:  # a finite reply must give a finite term
        with np.errstate(over="ignore"):
            term = _weighted_update(array, start, weight)
        return np.where(np.isfinite(array), np.nan_to_num(term), array)


def _weighted_update(array: np.ndarray, start: np.ndarray | None, weight: int) -> np.ndarray:
    if start is None:
        return array * array.dtype.type(weight)
    update = np.subtract(array, start, dtype=array.dtype)
    update *= array.dtype.type(weight)
    return update
