"""Turns an array into fewer bytes, and back. Every machine gets the same bits from the same bytes."""

import math
from collections.abc import Sequence

import numpy as np

from sarto_core.config.compression import Quantize, TopK

Codec = Quantize | TopK
_BLOCK = 256
"""So many neighbouring numbers share the step between their levels."""
_REFITS = 3
_KEPT = Quantize(bits=4)
"""For the numbers that `topk` keeps."""


@np.errstate(all="ignore")  # a number that is not finite stays so, and the server refuses it
def compress(array: np.ndarray, codec: Codec) -> np.ndarray:
    """Return the bytes that stand for an array of float32."""
    flat = array.reshape(-1)
    if isinstance(codec, Quantize):
        return np.concatenate(_quantized(flat, codec.bits))
    places = _largest(flat, _kept(len(flat), codec))
    return np.concatenate([compress(flat[places], _KEPT), *_packed_places(places, len(flat))])


@np.errstate(all="ignore")
def expand(data: np.ndarray, shape: Sequence[int], codec: Codec) -> np.ndarray:
    """Return the array that `data` stands for. Raises `ValueError` if `compress` cannot have made it."""
    size = math.prod(shape)
    fits = isinstance(data, np.ndarray) and data.shape == (_length(size, codec),)
    if not (fits and data.dtype == np.uint8):
        raise ValueError(f"compressed numbers that do not fit the shape {tuple(shape)}")
    if isinstance(codec, Quantize):
        return _from_levels(data, size, codec.bits).reshape(shape)
    count, flat = _kept(size, codec), np.zeros(size, np.float32)
    values, places = np.split(data, [_length(count, _KEPT)])
    flat[_unpacked_places(places, count, size)] = expand(values, [count], _KEPT)
    return flat.reshape(shape)


def _length(size: int, codec: Codec) -> int:
    if isinstance(codec, Quantize):
        return 4 * -(-size // _BLOCK) + codec.bits * -(-size // 8)
    low, marks = _layout(count := _kept(size, codec), size)
    return _length(count, _KEPT) + low * -(-count // 8) + -(-marks // 8)


def _quantized(flat: np.ndarray, bits: int) -> list[np.ndarray]:
    """Evenly spaced levels around 0. With a step fitted by least squares, the error is below the input."""
    blocks = np.pad(flat, (0, padding := -len(flat) % _BLOCK)).reshape(-1, _BLOCK)
    half, largest = 2 ** (bits - 1), np.abs(blocks).max(axis=1, keepdims=True)
    scaled = blocks / np.where(largest > 0, largest, np.float32(1))
    step = np.full_like(largest, 1 / half)
    for _ in range(_REFITS):
        levels = np.floor(scaled / np.where(step > 0, step, np.float32(1))).clip(-half, half - 1)
        levels += 0.5
        levels[-1, _BLOCK - padding :] = 0
        step[:, 0] = np.einsum("ij,ij->i", scaled, levels) / np.einsum("ij,ij->i", levels, levels)
    codes = (levels + (half - 0.5)).astype(np.uint8).reshape(-1)[: len(flat)]
    return [(step * largest).astype("<f4").reshape(-1).view(np.uint8), *_planes(codes, bits)]


def _from_levels(data: np.ndarray, size: int, bits: int) -> np.ndarray:
    steps, planes = np.split(data, [4 * -(-size // _BLOCK)])
    codes = _from_planes(planes, bits, np.zeros(size, np.uint8))
    levels = codes.astype(np.float32) - np.float32(2 ** (bits - 1) - 0.5)
    return levels * steps.view("<f4").repeat(_BLOCK)[:size]


def _kept(size: int, codec: TopK) -> int:
    return math.ceil(codec.share * size)


def _largest(flat: np.ndarray, count: int) -> np.ndarray:
    """Their places, in order. Ties go by place, so that every processor chooses the same."""
    sizes = np.nan_to_num(np.abs(flat), nan=np.inf, copy=False)
    least = np.partition(sizes, -count)[-count]
    chosen = sizes > least
    chosen[np.flatnonzero(sizes == least)[: count - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)


def _layout(count: int, size: int) -> tuple[int, int]:
    """Places are in Elias and Fano's code: so many low bits of each, and the rest among so many marks."""
    low = (size // count).bit_length() - 1
    return low, count + (size >> low)


def _packed_places(places: np.ndarray, size: int) -> list[np.ndarray]:
    low, length = _layout(len(places), size)
    marks = np.zeros(length, bool)
    marks[(places >> low) + np.arange(len(places))] = True
    return [*_planes(places, low), np.packbits(marks)]


def _unpacked_places(data: np.ndarray, count: int, size: int) -> np.ndarray:
    low, _ = _layout(count, size)
    planes, marks = np.split(data, [low * -(-count // 8)])
    if len(marked := np.flatnonzero(np.unpackbits(marks).view(bool))) == count:
        places = _from_planes(planes, low, (marked - np.arange(count)) << low)
        if places.max() < size:
            return places
    raise ValueError("compressed numbers whose places do not fit their tensor")


def _planes(codes: np.ndarray, bits: int) -> list[np.ndarray]:
    return [np.packbits((codes & (1 << bit)) > 0) for bit in range(bits)]


def _from_planes(data: np.ndarray, bits: int, codes: np.ndarray) -> np.ndarray:
    for bit, plane in enumerate(np.split(data, bits) if bits else ()):
        codes |= np.unpackbits(plane, count=len(codes)).astype(codes.dtype) << bit
    return codes
