"""`engine=simulation`: Flower's simulation runtime on Ray, through the real `flwr run`."""

import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from sarto.engines import Launch, count_workers, flower
from sarto.engines.submitted import recording, wait_for_end
from sarto_core.config import Config
from sarto_core.data.sources import open_source
from sarto_core.errors import RunError, UserError
from sarto_core.run_folder import RunFolder


def prepare(config: Config) -> Launch:
    if find_spec("ray") is None:
        raise UserError(
            "engine=simulation needs Ray. Install sarto with its `simulation` extra "
            "(in a clone: pip install '.[simulation]'), or use engine=local."
        )
    clients = len(open_source(config).names)
    workers = count_workers(config, clients)
    nodes = flower.simulated_nodes(clients, workers, _gpu_share(config, workers))
    return partial(_launch, nodes=nodes)


def _gpu_share(config: Config, workers: int) -> float:
    """Ray hides the GPUs from a worker that has not asked for a share of one."""
    if config.device not in ("auto", "cuda"):
        return 0.0
    import torch

    gpus = torch.cuda.device_count()
    return int(100 / -(-workers // gpus)) / 100 if gpus else 0.0


def _launch(folder: RunFolder, nodes: str) -> None:
    # Not the user's TMPDIR: Ray's socket paths under it must fit in 107 bytes.
    home = Path(tempfile.mkdtemp(prefix="sarto", dir="/tmp"))
    log = folder.path / "flower.log"
    with recording(folder), flower.simulation_superlink(home, log) as (control, superlink):

        def check() -> None:
            if superlink.poll() is not None:
                raise RunError(f"Flower's SuperLink stopped. See {log}.")

        wait_for_end(
            folder, control, control.submit({"resume": str(folder.path)}, nodes), check, log
        )
