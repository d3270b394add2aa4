"""Turns an array into fewer bytes, and back. Every machine gets the same bits from the same bytes."""

import math
from collections.abc import Sequence

import numpy as np

from sarto_core.config.compression import Quantize, TopK

Codec = Quantize | TopK
_BLOCK = 256
"""So many neighbouring numbers share the step between their levels."""
_REFITS = 3
_BYTES_KEPT = 6
"""For a number that `topk` keeps: 4 for its place, and the upper 2 of its float."""


def compress(array: np.ndarray, codec: Codec) -> np.ndarray:
    """Return the bytes that stand for an array of float32."""
    flat = array.reshape(-1)
    parts = _quantized(flat, codec.bits) if isinstance(codec, Quantize) else _largest(flat, codec)
    return np.concatenate([part.reshape(-1).view(np.uint8) for part in parts])


def expand(data: np.ndarray, shape: Sequence[int], codec: Codec) -> np.ndarray:
    """Return the array that `data` stands for. Raises `ValueError` if `compress` cannot have made it."""
    size = math.prod(shape)
    if not isinstance(data, np.ndarray) or (data.dtype, data.shape) != (
        np.uint8,
        (_length(size, codec),),
    ):
        raise ValueError(f"compressed numbers that do not fit the shape {tuple(shape)}")
    if isinstance(codec, Quantize):
        return _from_levels(data, size, codec.bits).reshape(shape)
    count = len(data) // _BYTES_KEPT
    places, values = data[: 4 * count].view("<u4"), data[4 * count :].view("<u2")
    if places.max() >= size:
        raise ValueError("a compressed number whose place is outside its tensor")
    flat = np.zeros(size, np.float32)
    flat[places] = (values.astype(np.uint32) << 16).view(np.float32)
    return flat.reshape(shape)


def _length(size: int, codec: Codec) -> int:
    if isinstance(codec, Quantize):
        return -(-size // _BLOCK) * (4 + _BLOCK * codec.bits // 8)
    return _BYTES_KEPT * math.ceil(codec.share * size)


@np.errstate(all="ignore")  # a number that is not finite stays so, and the server refuses it
def _quantized(flat: np.ndarray, bits: int) -> list[np.ndarray]:
    """Evenly spaced levels around 0. With a step fitted by least squares, the error is below the input."""
    blocks = np.pad(flat, (0, -len(flat) % _BLOCK)).reshape(-1, _BLOCK)
    half, largest = 2 ** (bits - 1), np.abs(blocks).max(axis=1, keepdims=True)
    scaled = blocks / np.where(largest > 0, largest, np.float32(1))
    step = np.full_like(largest, 1 / half)
    for _ in range(_REFITS):
        levels = np.floor(scaled / np.where(step > 0, step, np.float32(1))).clip(-half, half - 1)
        levels += 0.5
        step = (np.einsum("ij,ij->i", scaled, levels) / np.einsum("ij,ij->i", levels, levels))[
            :, None
        ]
    codes = (levels + (half - 0.5)).astype(np.uint8)
    planes = [np.packbits(codes & (1 << bit)) for bit in range(bits)]
    return [(step * largest).astype("<f4"), *planes]


@np.errstate(all="ignore")
def _from_levels(data: np.ndarray, size: int, bits: int) -> np.ndarray:
    count = -(-size // _BLOCK)
    step, codes = data[: 4 * count].view("<f4"), np.zeros(count * _BLOCK, np.uint8)
    for bit, plane in enumerate(data[4 * count :].reshape(bits, -1)):
        codes |= np.unpackbits(plane) << bit
    levels = codes.astype(np.float32).reshape(count, _BLOCK) - np.float32(2 ** (bits - 1) - 0.5)
    return (levels * step[:, None]).reshape(-1)[:size]


def _largest(flat: np.ndarray, codec: TopK) -> list[np.ndarray]:
    count, sizes = math.ceil(codec.share * len(flat)), np.abs(flat)
    sizes[np.isnan(sizes)] = np.inf
    # Ties go by place, so that the choice is the same on every processor.
    least = np.partition(sizes, -count)[-count]
    above = np.flatnonzero(sizes > least)
    places = np.concatenate([above, np.flatnonzero(sizes == least)[: count - len(above)]])
    return [places.astype("<u4"), (flat[places].view(np.uint32) >> 16).astype("<u2")]
