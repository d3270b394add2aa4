"""Who is timed, and the ways in which each can use the cores."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from environments import PINS, python_of, run_offline

from sarto.engines import cores
from sarto.flower.launch import LOOPBACK, free_port

ALGORITHMS = {
    "floor": ("fedavg", "ditto"),
    "sarto": ("fedavg", "ditto"),
    "pfl": ("fedavg",),
    "fluke": ("fedavg", "ditto"),
    "flower": ("fedavg",),
}
PROCESSES, THREADS, ONE_THREAD = "a process a core", "a thread a core", "one thread"
# Only the first, which is the fastest on two cores, is run by default.
WAYS = {
    "pfl": {"cnn": (PROCESSES, THREADS), "mlp": (PROCESSES, ONE_THREAD, THREADS)},
    "fluke": {"cnn": (THREADS, ONE_THREAD), "mlp": (THREADS, ONE_THREAD)},
    "flower": {"cnn": (PROCESSES, THREADS), "mlp": (PROCESSES, THREADS)},
}
_HERE = Path(__file__).resolve().parent


class Failed(Exception):
    """Holds the end of the program's output."""


@dataclass(frozen=True)
class Cell:
    system: str
    algorithm: str
    way: str
    """A peer's use of the cores, or the settings added for sarto."""


def cells(model: str, extra: Sequence[str], *, every_way: bool) -> Iterator[Cell]:
    for system, algorithms in ALGORITHMS.items():
        if system in WAYS:
            ways = WAYS[system][model][: None if every_way else 1]
        else:
            ways = [" ".join(extra) if system == "sarto" else PROCESSES]
        yield from (Cell(system, algorithm, way) for algorithm in algorithms for way in ways)


def export(folder: Path, settings: Sequence[str]) -> None:
    _run(Path(sys.executable), [_HERE / "export.py", folder, *settings], {}, folder)


def measure(cell: Cell, folder: Path, settings: Sequence[str]) -> dict:
    """The seconds of each round and the last round's score, from a new process."""
    threads = cores() if cell.way == THREADS else 1
    script = _HERE / ("floor.py" if cell.system == "floor" else f"with_{cell.system}.py")
    arguments = {
        "floor": [script, folder, cell.algorithm, cores()],
        "sarto": [script, folder, cell.algorithm, *settings],
        "pfl": [*(_torchrun() if cell.way == PROCESSES else []), script, folder],
        "fluke": [script, folder, cell.algorithm],
        "flower": [script, folder, free_port(), cores(), threads],
    }[cell.system]
    result = folder / "result.json"
    result.unlink(missing_ok=True)
    if cell.system in PINS:
        _run(python_of(cell.system), arguments, {"OMP_NUM_THREADS": str(threads)}, folder)
    else:
        _run(Path(sys.executable), arguments, {}, folder)
    # `flwr run` exits with 0 when its app has failed.
    if not result.exists():
        raise Failed(_last_lines(folder))
    return json.loads(result.read_text())


def _torchrun() -> list[str]:
    return [
        *("-m", "torch.distributed.run", f"--nproc-per-node={cores()}"),
        *(f"--master-addr={LOOPBACK}", f"--master-port={free_port()}"),
    ]


def _run(python: Path, arguments: Sequence[object], extra: dict[str, str], folder: Path) -> None:
    log = folder / "output.log"
    log.unlink(missing_ok=True)
    if run_offline(python, [str(argument) for argument in arguments], extra, log):
        raise Failed(_last_lines(folder))


def _last_lines(folder: Path) -> str:
    return "\n".join((folder / "output.log").read_text(errors="replace").splitlines()[-40:])
