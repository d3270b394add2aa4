"""Runs a daemon so that it and all that it starts end with their owner, even after `kill -9`."""

import os
import shutil
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_MARK = "SARTO_SUPERVISOR"


@contextmanager
def supervised(
    command: Sequence[str], environment: Mapping[str, str], log: Path, scratch: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Yield the supervisor, which exits if the daemon does. It deletes `scratch` at the end."""
    with (
        log.open("ab") as output,
        subprocess.Popen(
            [sys.executable, "-P", __file__, str(scratch or ""), *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,
        ) as supervisor,
    ):
        try:
            yield supervisor
        finally:
            assert supervisor.stdin is not None
            supervisor.stdin.close()
            supervisor.wait()


def _supervise(scratch: str, command: Sequence[str]) -> None:
    mark = uuid.uuid4().hex
    daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=os.environ | {_MARK: mark})
    ended = threading.Event()

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        ended.set()

    for wait in (daemon.wait, lambda: os.read(sys.stdin.fileno(), 1)):
        threading.Thread(target=end_after, args=(wait,), daemon=True).start()
    ended.wait()
    status = daemon.returncode or 0
    while descendants := _started(mark):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(abs(status))


def _started(mark: str) -> set[psutil.Process]:
    """Those whose parent has died are no longer descendants, and are known by their environment."""
    found = set(psutil.Process().children(recursive=True))
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK) == mark:
                found |= {process, *process.children(recursive=True)}
    return found


if __name__ == "__main__":
    _supervise(sys.argv[1], sys.argv[2:])
