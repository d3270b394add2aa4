"""Waiting for other processes: polling, and file locks that a killed process cannot keep."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from sarto_core.errors import UserError

T = TypeVar("T")


def wait_until(condition: Callable[[], T], seconds: float = math.inf, every: float = 0.1) -> T:
    """Call `condition` until its result is true or `seconds` have passed, and return the last one."""
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(every)
    return result


@contextmanager
def exclusive(lock_file: Path, busy: str) -> Iterator[None]:
    """Hold a file lock, or raise `UserError(busy)` if another process keeps it for 3 seconds."""
    from filelock import FileLock, Timeout

    try:
        held = FileLock(lock_file).acquire(timeout=3)
    except Timeout as error:
        raise UserError(busy) from error
    with held:
        yield


def is_locked(lock_file: Path) -> bool:
    """Return whether a living process holds a `FileLock` on the file, without making the file."""
    import fcntl  # not on Windows, where only a deployment would miss it

    try:
        with lock_file.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
