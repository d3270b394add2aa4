"""`engine=simulation`: Flower's simulation runtime on Ray, through the real `flwr run`."""

import logging
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from sarto.engines import Launch, count_workers
from sarto.engines.cluster import cluster_address
from sarto.engines.cluster_monitor import monitoring
from sarto.engines.submitted import recording, wait_for_end
from sarto.flower import launch
from sarto_core.config import Config
from sarto_core.config.types import Simulated
from sarto_core.data.sources import open_dataset
from sarto_core.errors import RunError, UserError, WorkerLost
from sarto_core.runs.folder import RunFolder

log = logging.getLogger("sarto")
_LOG_FILE = "flower.log"
_LOSSES_IN_ONE_ROUND = 3


def prepare(config: Config) -> Launch:
    """Check Ray and the data, and return the function that runs a Flower simulation."""
    if find_spec("ray") is None:
        raise UserError(
            "engine=simulation needs Ray. Install sarto with its `simulation` extra "
            "(in a clone: pip install '.[simulation]'), or use engine=local."
        )
    assert isinstance(config.engine, Simulated)
    address = cluster_address(config.engine)
    clients = len(open_dataset(config).names)
    if address:
        return partial(_launch_on_a_cluster, address=address, clients=clients)
    workers = count_workers(config, clients)
    nodes = launch.simulated_nodes(clients, workers, _gpu_share(config, workers))
    return partial(_launch, nodes=nodes)


def _gpu_share(config: Config, workers: int) -> float:
    """Ray hides the GPUs from a worker that has not asked for a share of one."""
    if config.device not in ("auto", "cuda"):
        return 0.0
    import torch

    gpus = torch.cuda.device_count()
    return int(100 / -(-workers // gpus)) / 100 if gpus else 0.0


def _launch(folder: RunFolder, nodes: str, **run_config: str) -> None:
    with recording(folder):
        _simulate(folder, nodes, run_config)


def _launch_on_a_cluster(folder: RunFolder, address: str, clients: int, **run_config: str) -> None:
    """Flower never replaces a lost worker, so the run is resumed on the nodes that are left."""
    lost_in: list[int] = []
    while True:
        try:
            with recording(folder):
                _join(folder, address, clients, run_config, again=bool(lost_in))
            return
        except WorkerLost as error:
            lost_in.append(number := len(folder.history()))
            if lost_in.count(number) == _LOSSES_IN_ONE_ROUND:
                raise
            with folder.logged():
                log.warning("A Ray worker was lost after round %d. Starting Flower again.", number)
                log.debug("%s", error)


def _join(
    folder: RunFolder, address: str, clients: int, run_config: dict[str, str], *, again: bool
) -> None:
    try:
        with monitoring(address, folder, clients, folder.path / _LOG_FILE) as cluster:
            size = cluster.placement
            with folder.logged():
                log.info("Joined the Ray cluster at %s. Workers: %d", cluster.address, size.workers)
            nodes = launch.nodes_on_a_cluster(clients, size.cpus, size.gpu_share)
            _simulate(folder, nodes, run_config, cluster.address, cluster.require_all_nodes)
    except UserError as error:
        if again:  # the settings were right when the run began
            raise RunError(str(error)) from error
        raise


def _simulate(
    folder: RunFolder,
    nodes: str,
    run_config: dict[str, str],
    cluster: str | None = None,
    check_cluster: Callable[[], None] = lambda: None,
) -> None:
    # Not the user's TMPDIR: Ray's socket paths under it must fit in 107 bytes.
    home = Path(tempfile.mkdtemp(prefix="sarto", dir="/tmp"))
    output = folder.path / _LOG_FILE
    with launch.simulation_superlink(home, output, cluster) as (control, superlink):

        def check() -> None:
            if superlink.poll() is not None:
                raise RunError(f"Flower's SuperLink stopped. See {output}.")
            check_cluster()

        run_id = control.submit({"resume": str(folder.path)} | run_config, nodes)
        wait_for_end(folder, control, run_id, check, output)
