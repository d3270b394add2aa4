"""A pool of samples with their labels, whose inputs may stay in a file until they are asked for."""

import hashlib
import math
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from sarto_core.data.inputs import ArrayInputs, ImageInputs, TextInputs, TokenInputs
from sarto_core.data.pipeline.position_split import TEST, TRAIN, VAL

PoolInputs = ImageInputs | ArrayInputs | TokenInputs | TextInputs
SPLITS_BY_NAME = {"train": TRAIN, "val": VAL, "valid": VAL, "validation": VAL, "test": TEST}
"""How a data set may name the parts of its own split."""


class Stored(Protocol):
    """The pool's inputs, by their numbers."""

    def read(self, numbers: np.ndarray) -> np.ndarray:
        """Return the inputs of some rows."""

    def marks(self, numbers: np.ndarray) -> np.ndarray:
        """Return, for each row, a number that changes when the row does."""


@dataclass(frozen=True)
class Pool:
    """All the samples of a data set, before they are partitioned."""

    inputs: PoolInputs
    x: Stored
    y: np.ndarray
    """Places in `classes` or, if there are none, the values to predict."""
    classes: list[str]
    owners: np.ndarray | None = None
    """Each row's own client. A row whose owner is "" is left out of every partition."""
    groups: np.ndarray | None = None
    """Rows of one group stay on one side of a client's split."""
    dates: np.ndarray | None = None
    row_splits: np.ndarray | None = None
    """The split that the data comes with. `partition=natural` keeps it."""
    by_class: bool = False
    """New rows come at the end of their class, not of the pool, so each class is split apart."""
    warnings: list[str] = field(default_factory=list)

    @property
    def labelled(self) -> np.ndarray:
        """Which rows have a label. Only a site under privacy has others, as −1 or NaN."""
        return self.y >= 0 if self.classes else np.isfinite(self.y)


class RowFile:
    """The file stays open, so it may be deleted while it is in use."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: str) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self._descriptor)
        self._shape, self._dtype = shape, np.dtype(dtype)
        self._size = math.prod(shape) * self._dtype.itemsize

    def read(self, numbers: np.ndarray) -> np.ndarray:
        """Read some rows. One that was never written is zeros."""
        content = np.zeros((len(numbers), self._size), dtype=np.uint8)
        starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1).tolist()
        for start, end in zip(starts, [*starts[1:], len(numbers)], strict=False):
            run, place = content[start:end].reshape(-1).data, int(numbers[start]) * self._size
            while run and (count := os.preadv(self._descriptor, [run], place)):
                run, place = run[count:], place + count
        return content.view(self._dtype).reshape(len(numbers), *self._shape)

    def write(self, number: int, row: np.ndarray) -> None:
        """Write one row."""
        content, place = row.astype(self._dtype, copy=False).tobytes(), number * self._size
        while content:
            count = os.pwrite(self._descriptor, content, place)
            content, place = content[count:], place + count

    def flush(self) -> None:
        """Wait until the rows are on the disk."""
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
    """Return a hash of 64 bits that is never 0."""
    return int.from_bytes(hashlib.blake2b(row.tobytes(), digest_size=8).digest()) | 1
