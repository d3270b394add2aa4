"""Rows of one shape in a file, read only when they are asked for."""

import hashlib
import math
import os
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from sarto_core import __version__
from sarto_core.errors import UserError
from sarto_core.storage import FORMAT, cache_folder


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


@contextmanager
def cache_entry(kind: str, settings: str, files: list[str]) -> Iterator[Path]:
    """A private, locked folder for what `settings` make of `files` as they are now.

    What the same settings made of their earlier state is deleted.
    """
    home = cache_folder() / kind / _short(f"{FORMAT} {__version__} {settings}")
    with writing_to(home):
        home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.mkdir(mode=0o700, exist_ok=True)
        with FileLock(home / ".lock"):
            entry = home / _short("\n".join(map(_state, files)))
            for other in set(home.glob("*/")) - {entry}:
                shutil.rmtree(other, ignore_errors=True)
            entry.mkdir(mode=0o700, exist_ok=True)
            yield entry


@contextmanager
def writing_to(folder: Path, variable: str = "SARTO_CACHE") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot keep the decoded rows in {folder} ({error.strerror}). "
            f"Set {variable} to a folder with room, which you can write to."
        ) from error


def _state(file: str) -> str:
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return file  # reading it will say what is wrong
    return f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _short(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:24]
