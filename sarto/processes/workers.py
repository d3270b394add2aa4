"""Long-lived worker processes. They end when their parent does, however it ends.

They are new interpreters, not forks of the caller, which may hold threads or a GPU, and they never
import the caller's script, which may have no `__main__` guard.
"""

import gc
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from multiprocessing.connection import Connection

_BUFFER_BYTES = 2 << 20


@contextmanager
def start_workers(count: int, threads: int, function: str) -> Iterator[list[Connection]]:
    """Send a worker the arguments of `function` (`module:name`), and it sends back the result."""
    pairs = [socket.socketpair() for _ in range(count)]
    for end in chain(*pairs):  # so that a sender need not wait while a model is read
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
    theirs = [far.fileno() for _, far in pairs]
    # On Linux one process imports torch and forks the rest, which then share its memory.
    families = [theirs] if sys.platform == "linux" else [[descriptor] for descriptor in theirs]
    environment = os.environ | {
        "OMP_NUM_THREADS": str(threads),
        "PYTHONPATH": os.pathsep.join(entry or os.getcwd() for entry in sys.path),  # noqa: PTH109
    }
    with ExitStack() as stack:
        for family in families:
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "sarto.processes.workers",
                    function,
                    *map(str, family),
                ],
                stdin=subprocess.PIPE,
                pass_fds=family,
                env=environment,
                start_new_session=True,  # Ctrl-C is for the parent alone
            )
            stack.enter_context(process)
            stack.callback(_end_family, process.pid)
        for _, far in pairs:
            far.close()
        yield [stack.enter_context(Connection(near.detach())) for near, _ in pairs]


@contextmanager
def importing() -> Iterator[None]:
    """Pause the garbage collector, which would walk torch's new objects again and again."""
    if "torch" in sys.modules:
        yield
        return
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # makes them old at once, without a look at each
            gc.freeze()
            gc.unfreeze()
        if enabled:
            gc.enable()


def _end_family(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end closes
    os._exit(1)


def _serve(function: str, descriptors: list[int]) -> None:
    with importing():
        answer = pkgutil.resolve_name(function)
    gc.freeze()  # else each full collection walks all that torch made, and copies its shared pages
    channel = descriptors[0]
    for descriptor in descriptors[1:]:
        if os.fork() == 0:
            channel = descriptor
            break
    for descriptor in descriptors:
        if descriptor != channel:
            os.close(descriptor)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError), Connection(channel) as connection:
        while True:
            connection.send(answer(*connection.recv()))


if __name__ == "__main__":
    _serve(sys.argv[1], [int(argument) for argument in sys.argv[2:]])
