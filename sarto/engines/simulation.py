"""`engine=simulation`: Flower's simulation runtime on Ray, through the real `flwr run`."""

import subprocess
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from sarto.engines import Launch, count_workers, flower
from sarto_core.config import Config
from sarto_core.data.sources import open_source
from sarto_core.errors import RunError, UserError
from sarto_core.run_folder import RunFolder

_ASK_FLOWER_EVERY = 20.0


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
    folder.write_status({"status": "running"})
    try:
        with flower.simulation_superlink(home, log) as (control, superlink):
            run_id = control.submit({"resume": str(folder.path)}, nodes)
            _wait(folder, control, superlink, run_id)
    except KeyboardInterrupt:
        folder.write_status({"status": "interrupted"})
        raise
    except RunError as error:
        folder.write_failure({}, error)
        raise
    if failure := folder.results().get("error"):
        raise (UserError if failure["cause"] == "input" else RunError)(failure["message"])


def _wait(
    folder: RunFolder, control: flower.Control, superlink: subprocess.Popen[bytes], run_id: str
) -> None:
    """Until the ServerApp has written how it ended. Flower's word covers a ServerApp that cannot."""
    asked_at, see_log = time.monotonic(), f"See {folder.path / 'flower.log'}."
    while folder.results()["status"] == "running":
        if superlink.poll() is not None:
            raise RunError(f"Flower's SuperLink stopped. {see_log}")
        if time.monotonic() - asked_at > _ASK_FLOWER_EVERY:
            status, details = control.status(run_id)
            if status.startswith("finished") and folder.results()["status"] == "running":
                raise RunError(f"Flower ended the run as {status} ({details}). {see_log}")
            asked_at = time.monotonic()
        time.sleep(0.2)
