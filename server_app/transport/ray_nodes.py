"""What a simulation needs of Ray's nodes: the run's files on each, and no worker lost."""

import glob
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sarto_core import __version__
from sarto_core.config import Config
from sarto_core.errors import UserError, WorkerLost
from sarto_core.names import name_some
from sarto_core.waiting import wait_until

# Flower names an exception's class. A client's own exception arrives as a RayTaskError.
_RAYS_OWN_ERROR = re.compile(r"<class 'ray\.exceptions\.(?!RayTaskError)(\w+)")
# Longer than Ray takes to declare a silent node dead.
_ANSWER_SECONDS = 120


def stop_at_a_lost_worker(reasons: Iterable[str | None]) -> None:
    """Raise `WorkerLost` if any of these errors is Ray's own.

    Flower returns a dead worker to its pool, where it fails most later messages at once.
    """
    for reason in reasons:
        if found := _RAYS_OWN_ERROR.match(reason or ""):
            raise WorkerLost(
                f"A Ray worker was lost ({found[1]}): its node stopped, or it ran out of memory. "
                "If memory is short, lower engine.workers."
            )


def spans_machines(config: Config) -> bool:
    """Say whether the run is a simulation on a Ray cluster.

    Flower runs a simulation's ServerApp in the process that is connected to Ray.
    """
    ray = sys.modules.get("ray") if config.engine.name == "simulation" else None
    return ray is not None and ray.is_initialized() and len(ray.nodes()) > 1


def working_nodes() -> list[dict[str, Any]]:
    """Return Ray's records of the nodes on which clients can run."""
    import ray

    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def require_shared_files(config: Config) -> None:
    """Raise `UserError` unless each working node has sarto, the run folder and the run's inputs."""
    # Only a new file tells the folder from a copy of it at the same path.
    with tempfile.NamedTemporaryFile(dir=config.out, prefix=".shared-") as token:
        faults = _ask_each_node(token.name, sorted(set(_inputs(config.model_dump(mode="json")))))
    if faults:
        fault = next(iter(faults.values()))
        nodes = [node for node, why in faults.items() if why == fault]
        raise UserError(f"The Ray node at {name_some(nodes)} {fault}")


def _inputs(value: Any) -> Iterator[str]:
    """The files that settings name, all of which are absolute. A pattern gives its first match."""
    if isinstance(value, dict):
        for inner in value.values():
            yield from _inputs(inner)
    elif isinstance(value, str) and value.startswith("/"):
        path = re.sub(r"(?<=\.py):\w+$", "", value)
        yield from [path] if Path(path).exists() else sorted(glob.glob(path))[:1]  # noqa: PTH207


def _ask_each_node(token: str, inputs: list[str]) -> dict[str, str]:
    import ray
    from ray.exceptions import RayError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    version = __version__

    # Nested, so that Ray sends its code: the node may have no sarto to import it from.
    def find_fault() -> str | None:
        import os

        folder = Path(token).parent
        if not os.access(token, os.F_OK):
            return (
                f"does not see the run folder {folder}, where clients keep their state. "
                "Put the run (out=) on a file system that every node mounts at the same path."
            )
        if not os.access(folder, os.W_OK):
            return f"cannot write to {folder}. Start Ray there as the user who runs sarto."
        if missing := [path for path in inputs if not os.access(path, os.R_OK)]:
            return f"cannot read {missing[0]}. Put it at that path on every node."
        try:
            from sarto_core import __version__ as found
        except ImportError:
            found = ""
        if found != version:
            return (
                f"has {f'sarto {found}' if found else 'no sarto'}, and this machine has {version}. "
                "Start Ray on every node from the same environment, at the same path."
            )
        return None

    task = ray.remote(num_cpus=0, max_retries=0)(find_fault)
    asked = {
        task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(): node
        for node in working_nodes()
    }
    ray.wait(list(asked), num_returns=len(asked), timeout=_ANSWER_SECONDS)
    faults = {}
    for answer, node in asked.items():
        try:
            fault = ray.get(answer, timeout=1)
        except RayError as error:
            if not _outlives(node["NodeID"]):
                continue
            fault = f"cannot run a task ({type(error).__name__}). Start Ray there again."
        if fault:
            faults[node["NodeManagerAddress"]] = fault
    return faults


def _outlives(node_id: str) -> bool:
    """Whether a node that has failed a task stays listed. Ray is slow to strike off a dead one."""

    def is_gone() -> bool:
        return all(node["NodeID"] != node_id for node in working_nodes())

    return not wait_until(is_gone, _ANSWER_SECONDS, every=0.5)
