"""Reads and writes the safetensors format, remembering each header.

A run sends thousands of files with one layout. For a small model the library's work on each costs
more than the training, so it is left only the types that NumPy lacks.
"""

import json
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch

_NAMES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}
_TYPES = {name: np.dtype(str(dtype).removeprefix("torch.")) for dtype, name in _NAMES.items()}
_LONGEST_REMEMBERED = 1 << 16
_LONGEST_HEADER = 100_000_000  # the format's own limit

Outline = tuple[tuple[str, torch.dtype, torch.Size], ...]


class _Layout(NamedTuple):
    metadata: dict[str, str]
    places: list[tuple[str, list[int], np.dtype, int]] | None
    """Each tensor's name, shape, type and offset, if NumPy has all the types."""
    size: int


def dump(tensors: Mapping[str, torch.Tensor], key: str, text: str) -> bytes:
    """`text` is stored as the metadata `key`."""
    if any(tensor.dtype not in _NAMES for tensor in tensors.values()):
        # Copies, as the library refuses two names for the same memory.
        own = {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}
        return safetensors.torch.save(own, {key: text})
    outline = tuple((name, tensor.dtype, tensor.shape) for name, tensor in tensors.items())
    write = _header if len(text) < _LONGEST_REMEMBERED else _header.__wrapped__
    header, order = write(outline, key, text)
    return b"".join([header, *(tensors[name].numpy(force=True).ravel().data for name in order)])


def load(data: bytes) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """The tensors, each in memory of its own, and the metadata."""
    length = int.from_bytes(data[:8], "little")
    if (start := 8 + length) > len(data) or length > _LONGEST_HEADER:
        raise ValueError("its header is cut short, or too long")
    read = _layout if length < _LONGEST_REMEMBERED else _layout.__wrapped__
    metadata, places, size = read(data[8:start])
    if places is None:
        return safetensors.torch.load(data), metadata
    if start + size != len(data):
        raise ValueError(f"it has {len(data)} bytes, and its header describes {start + size}")
    return {
        name: torch.from_numpy(np.ndarray(shape, dtype, data, start + offset).copy())
        for name, shape, dtype, offset in places
    }, metadata


@lru_cache(maxsize=32)
def _header(outline: Outline, key: str, text: str) -> tuple[bytes, list[str]]:
    """The widest types come first, so that every tensor is aligned."""
    entries, end = {}, 0
    for name, dtype, shape in sorted(outline, key=lambda entry: -entry[1].itemsize):
        start, end = end, end + shape.numel() * dtype.itemsize
        entries[name] = {"dtype": _NAMES[dtype], "shape": shape, "data_offsets": (start, end)}
    header = json.dumps({"__metadata__": {key: text}, **entries}, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header, list(entries)


@lru_cache(maxsize=32)
def _layout(header: bytes) -> _Layout:
    entries = dict(json.loads(header))
    metadata, places, end = entries.pop("__metadata__"), [], 0
    if any(entry["dtype"] not in _TYPES for entry in entries.values()):
        return _Layout(metadata, None, 0)
    # The tensors must tile the file: ones that overlap could claim any amount of memory.
    for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        shape, dtype, start = entry["shape"], _TYPES[entry["dtype"]], end
        if len(shape) > 64 or not all(type(size) is int and 0 <= size < 1 << 63 for size in shape):
            raise ValueError("a tensor has an impossible shape")
        end += math.prod(shape) * dtype.itemsize
        if entry["data_offsets"] != [start, end]:
            raise ValueError("its tensors overlap, or leave a gap")
        places.append((name, shape, dtype, start))
    return _Layout(metadata, places, end)
