"""A process that joins a Ray cluster before Flower does, checks its nodes, and ends if one dies.

It is a process because Ray takes over the signals and logging of whatever joins it, and cannot be
interrupted while it waits for a head that does not answer.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

from sarto.engines.cluster import Machine, Placement, place
from sarto_core.errors import RunError, UserError, WorkerLost
from sarto_core.runs.folder import RunFolder
from sarto_core.waiting import wait_until
from server_app.transport.ray_nodes import require_shared_files, working_nodes

_JOIN_SECONDS = 60
# The workers of a run that has just ended hold their CPUs for a moment longer.
_FREE_SECONDS = 30


@dataclass(frozen=True)
class Cluster:
    """A Ray cluster that has been checked, and is being watched."""

    address: str
    """HOST:PORT, also where `auto` was asked for."""
    placement: Placement
    _monitor: subprocess.Popen[str]

    def require_all_nodes(self) -> None:
        """Raise `WorkerLost` if a node has stopped.

        Flower would wait for ever for a worker whose node died before the worker had started.
        """
        if self._monitor.poll() is not None:
            nodes = _read(self._monitor).get("lost", "the head")
            raise WorkerLost(f"A Ray worker was lost: the node at {nodes} stopped.")


@contextmanager
def monitoring(address: str, folder: RunFolder, clients: int, log: Path) -> Iterator[Cluster]:
    """Check a cluster, and watch it while the block runs. Raises `UserError` if it is unfit."""
    with (
        log.open("ab") as output,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(folder.path), str(clients)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            env=os.environ | {"RAY_ADDRESS": address},
            text=True,
            start_new_session=True,
        ) as monitor,
    ):
        patience = threading.Timer(_JOIN_SECONDS, monitor.kill)
        try:
            patience.start()
            joined = _read(monitor)
            patience.cancel()
            if "address" not in joined:
                why = joined.get("refusal", f"no answer in {_JOIN_SECONDS} s")
                raise UserError(
                    f"Cannot join the Ray cluster at {address} ({why}). Give the address that "
                    "`ray start --head` printed, and run sarto on one of the cluster's nodes, "
                    "with the same versions of Ray and Python."
                )
            if not (found := _read(monitor)):
                raise RunError(f"The Ray cluster at {address} stopped answering. See {log}.")
            if "refusal" in found:
                raise UserError(found["refusal"])
            yield Cluster(joined["address"], Placement(**found), monitor)
        finally:
            patience.cancel()
            monitor.kill()


def _read(monitor: subprocess.Popen[str]) -> dict[str, Any]:
    """The scout's next report, which is empty if it has ended."""
    assert monitor.stdout is not None
    return json.loads(monitor.stdout.readline() or "{}")


def _monitor(folder: RunFolder, clients: int, reports: IO[str]) -> None:
    import ray

    def report(**values: Any) -> None:
        print(json.dumps(values), file=reports, flush=True)

    try:
        # Flower gives its workers the same path.
        variables = {"PYTHONPATH": os.pathsep.join(sys.path)}
        ray.init(runtime_env={"env_vars": variables}, log_to_driver=False)
    except Exception as error:
        report(refusal=" ".join(str(error).split())[:300].rstrip("."))
        return
    report(address=ray.get_runtime_context().gcs_address)
    try:
        require_shared_files(config := folder.config())
        nodes = working_nodes()
        sizes = [
            Machine(int(n["Resources"]["CPU"]), int(n["Resources"].get("GPU", 0))) for n in nodes
        ]
        _await_room(placement := place(config, clients, sizes))
    except UserError as error:
        report(refusal=str(error))
        return
    report(**asdict(placement))
    report(lost=", ".join(wait_until(lambda: _missing(nodes), every=1)))


def _await_room(placement: Placement) -> None:
    """Flower counts a cluster's resources whether or not they are free, and then waits for them."""
    import ray

    each = {"CPU": placement.cpus, "GPU": placement.gpu_share}

    def shortage() -> str | None:
        for kind, share in each.items():
            needed = round(share * placement.workers, 2)
            if (free := round(ray.available_resources().get(kind, 0), 2)) < needed:
                return f"The Ray cluster has {free:g} free {kind}s, and Flower will ask for {needed:g}."
        return None

    wait_until(lambda: not shortage(), _FREE_SECONDS, every=0.5)
    if lacking := shortage():
        raise UserError(
            f"{lacking} Wait for its other jobs to end; `ray status` shows what they hold."
        )


def _missing(nodes: list[dict[str, Any]]) -> list[str]:
    alive = {node["NodeID"] for node in working_nodes()}
    return [node["NodeManagerAddress"] for node in nodes if node["NodeID"] not in alive]


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Ray prints to standard output too, so that goes to the log.
    to_parent = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    _monitor(RunFolder(sys.argv[1]), int(sys.argv[2]), to_parent)
