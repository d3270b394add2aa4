"""Follows a run whose ServerApp is in a process of Flower's, by reading the run's folder."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sarto.flower.launch import Control
from sarto_core.errors import RunError
from sarto_core.runs.folder import RunFolder

_ASK_FLOWER_EVERY = 20.0


@contextmanager
def recording(folder: RunFolder) -> Iterator[None]:
    """Write the ends that the ServerApp cannot write, and raise the failure that it has written."""
    folder.write_status({"status": "running"})
    try:
        yield
    except KeyboardInterrupt:
        folder.write_status({"status": "interrupted"})
        raise
    except RunError as error:
        folder.write_failure({}, error)
        raise
    folder.raise_failure()


def wait_for_end(
    folder: RunFolder, control: Control, run_id: str, check: Callable[[], None], log: Path
) -> None:
    """Wait until the ServerApp has written how it ended. `check` raises once it never will."""
    asked_at = time.monotonic()
    while folder.results()["status"] == "running":
        try:
            check()
            if time.monotonic() - asked_at > _ASK_FLOWER_EVERY:
                status, details = control.status(run_id)
                if status.startswith("finished"):
                    raise RunError(f"Flower ended the run as {status} ({details}). See {log}.")
                asked_at = time.monotonic()
        except RunError:
            if folder.results()["status"] == "running":
                raise
        time.sleep(0.1)
