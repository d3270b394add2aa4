"""The ways to run the one ServerApp and ClientApp. Each engine is a module named as its config."""

import os
from importlib import import_module
from typing import Protocol

from sarto_core.config import Config
from sarto_core.runs.folder import RunFolder


class Launch(Protocol):
    """Takes a run folder to its results, or raises. `run_config` goes to the ServerApp."""

    def __call__(self, folder: RunFolder, **run_config: str) -> None: ...


def engine_for(config: Config) -> Launch:
    """Check what the engine needs, before there is a run folder to leave behind."""
    return import_module(f"sarto.engines.{config.engine.name}").prepare(config)


def cores() -> int:
    """Count the processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_workers(config: Config, clients: int) -> int:
    """Return `engine.workers`, or one for each core, but never more than a round has clients."""
    wanted = getattr(config.engine, "workers", "auto")
    if not isinstance(wanted, int):
        threads = config.threads if isinstance(config.threads, int) else 1
        wanted = max(1, cores() // threads)
    return min(wanted, config.clients_per_round or clients, clients)
