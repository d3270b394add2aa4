"""Rows of one shape in a file, read only when they are asked for."""

import hashlib
import math
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np


class RowFile:
    """The file stays open, so it may be deleted while it is in use."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: str) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self._descriptor)
        self._shape, self._dtype = shape, np.dtype(dtype)
        self._size = math.prod(shape) * self._dtype.itemsize

    def read(self, numbers: np.ndarray) -> np.ndarray:
        """A row that was never written is zeros."""
        content = np.zeros((len(numbers), self._size), dtype=np.uint8)
        starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1).tolist()
        for start, end in zip(starts, [*starts[1:], len(numbers)], strict=False):
            run, place = content[start:end].reshape(-1).data, int(numbers[start]) * self._size
            while run and (count := os.preadv(self._descriptor, [run], place)):
                run, place = run[count:], place + count
        return content.view(self._dtype).reshape(len(numbers), *self._shape)

    def write(self, number: int, row: np.ndarray) -> None:
        content, place = row.astype(self._dtype, copy=False).tobytes(), number * self._size
        while content:
            count = os.pwrite(self._descriptor, content, place)
            content, place = content[count:], place + count

    def flush(self) -> None:
        os.fsync(self._descriptor)


@dataclass(frozen=True)
class RowView:
    """Stands in for an array that need not fit in memory."""

    read: Callable[[np.ndarray], np.ndarray]
    numbers: np.ndarray
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, places: np.ndarray | slice) -> np.ndarray:
        return self.read(self.numbers[places])


def mark_of(row: np.ndarray) -> int:
    """A hash of 64 bits that is never 0."""
    return int.from_bytes(hashlib.blake2b(row.tobytes(), digest_size=8).digest()) | 1
