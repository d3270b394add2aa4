"""`engine=local`: the ServerApp in this process, and the ClientApp in long-lived workers."""

from contextlib import ExitStack
from functools import partial

from sarto.engines import Launch, cores, count_workers
from sarto.processes.workers import importing, start_workers
from sarto_core.config import Config
from sarto_core.data.sources import open_dataset
from sarto_core.runs.folder import RunFolder

# Processes take turns on a GPU. A few keep it fed, and more only make each other's stacks smaller.
_WORKERS_ON_A_GPU = 4


def prepare(config: Config) -> Launch:
    """Check the data, and return the function that runs a federation on this machine."""
    clients = len(open_dataset(config).names)
    return partial(_launch, config=config, clients=clients)


def _launch(folder: RunFolder, config: Config, clients: int, **run_config: str) -> None:
    workers = count_workers(config, clients)
    threads = max(1, cores() // workers)
    # The workers start first, so that they import torch while this process does.
    with ExitStack() as stack:
        started = start_workers(workers, threads, "sarto.flower.grid:answer_all")
        connections = stack.enter_context(started) if workers > 1 else []
        with importing():
            from flwr.app import Context, RecordDict

            from sarto.flower.grid import SERVER_NODE, LocalGrid
            from sarto_core.devices import computing
            from server_app.app import app

        if _shares_a_gpu(config):
            connections = connections[:_WORKERS_ON_A_GPU]
        run_config |= {"resume": str(folder.path)}
        with computing(1 if connections else threads):
            grid = LocalGrid(clients, connections)
            app(grid, Context(grid.run_id, SERVER_NODE, {}, RecordDict(), dict(run_config)))


def _shares_a_gpu(config: Config) -> bool:
    """Among as many workers as sarto sees fit. Only torch knows, so they have started by now."""
    import torch

    unset = getattr(config.engine, "workers", None) == "auto"
    return unset and config.device in ("auto", "cuda") and torch.cuda.is_available()
