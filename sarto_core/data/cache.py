"""The cache of every source: parsed, decoded and encoded rows, in private files that can be mapped."""

import hashlib
import json
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from sarto_core import __version__
from sarto_core.data.staging import is_staged
from sarto_core.errors import UserError
from sarto_core.storage import FORMAT, cache_folder, flush

Arrays = Mapping[str, np.ndarray]
MOST_BYTES = 4 << 30
_KEPT_SECONDS = 7 * 24 * 3600
_SMALLEST_MAPPED = 1 << 22
"""A mapping holds a file open, and a process may serve thousands of clients."""


def cached(key: Any, make: Callable[[], Arrays], source: str | None = None) -> Arrays:
    """Return what `make` does. `key` is JSON, and holds all that the arrays depend on.

    This only saves time: if the cache cannot be read or written, the work is done again.
    Where `source`, the data's path, is a staged folder, the entry goes there and is removed with it.
    """
    entry = (Path(str(source)) if is_staged(source) else cache_folder()) / "arrays" / _name(key)
    with suppress(OSError, ValueError, EOFError):
        return _load(entry)
    arrays = make()
    with suppress(OSError, ValueError, EOFError):
        _store(arrays, entry)
        return _load(entry)
    return arrays


def release(array: np.ndarray) -> None:
    """Give back the memory of the file that `array` is mapped from, if any. It is read again if needed."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    if isinstance(array.base, mmap.mmap):
        array.base.madvise(mmap.MADV_DONTNEED)


@contextmanager
def cache_entry(kind: str, settings: str, files: list[str]) -> Iterator[Path]:
    """Yield a private, locked folder for what `settings` make of `files` as they are now.

    What the same settings made of their earlier state is deleted.
    """
    home = cache_folder() / kind / _name(settings)
    with writing_to(home):
        home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.mkdir(mode=0o700, exist_ok=True)
        with FileLock(home / ".lock"):
            entry = home / _name([*map(_state, files)])
            for other in set(home.glob("*/")) - {entry}:
                shutil.rmtree(other, ignore_errors=True)
            entry.mkdir(mode=0o700, exist_ok=True)
            yield entry


@contextmanager
def writing_to(folder: Path, variable: str = "SARTO_CACHE") -> Iterator[None]:
    """Turn a failure to write in `folder` into a `UserError`."""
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


def _name(key: Any) -> str:
    return hashlib.sha256(json.dumps([FORMAT, __version__, key]).encode()).hexdigest()[:32]


def _load(entry: Path) -> Arrays:
    os.utime(entry)
    return {
        name: np.load(file, mmap_mode="c" if file.stat().st_size >= _SMALLEST_MAPPED else None)
        for name in json.loads((entry / "arrays.json").read_bytes())
        for file in [entry / f"{name}.npy"]
    }


def _store(arrays: Arrays, entry: Path) -> None:
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.rmtree(entry, ignore_errors=True)
    _make_room(entry.parent, sum(array.nbytes for array in arrays.values()))
    with tempfile.TemporaryDirectory(dir=entry.parent, ignore_cleanup_errors=True) as partial:
        for name, array in arrays.items():
            path = Path(partial, f"{name}.npy")
            path.touch(mode=0o600)
            np.save(path, array)
            flush(path)
        listing = Path(partial, "arrays.json")
        listing.touch(mode=0o600)
        listing.write_text(json.dumps(list(arrays)))
        Path(partial).rename(entry)


def _make_room(folder: Path, needed: int) -> None:
    """Delete what was not used for a week, and the least recently used beyond the size limit."""
    entries = []
    for entry in folder.iterdir():
        with suppress(OSError):  # another process may be deleting it
            size = sum(file.stat().st_size for file in entry.iterdir())
            entries.append((entry.stat().st_mtime, size, entry))
    for used, size, entry in sorted(entries, reverse=True):
        needed += size
        if needed > MOST_BYTES or used < time.time() - _KEPT_SECONDS:
            shutil.rmtree(entry, ignore_errors=True)
