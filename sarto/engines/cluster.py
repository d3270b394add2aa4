"""The size of a worker on a Ray cluster. Flower fills every node, so the size sets their number."""

import logging
import os
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import psutil

from sarto.flower.launch import messages_at_once
from sarto_core.config import Config
from sarto_core.config.types import Simulated
from sarto_core.errors import UserError


@dataclass(frozen=True)
class Machine:
    """The resources of one of a cluster's nodes."""

    cpus: int
    gpus: int = 0


@dataclass(frozen=True)
class Placement:
    """How many workers a cluster gets, and their size."""

    workers: int
    cpus: int
    """Of each worker."""
    gpu_share: float


def place(config: Config, clients: int, nodes: Sequence[Machine]) -> Placement:
    """Size the workers: at most `engine.workers` or, under `auto`, as many as a round keeps busy."""
    with_gpus = [node for node in nodes if node.gpus and config.device in ("auto", "cuda")]
    if config.device == "cuda" and not with_gpus:
        raise UserError(
            "device=cuda: no node of the Ray cluster has a GPU. Set device=auto or cpu."
        )
    nodes = with_gpus or nodes
    threads = config.threads if isinstance(config.threads, int) else 1
    if not nodes:
        raise UserError(
            "The Ray cluster has no node with CPUs. Add one: ray start --address HOST:PORT"
        )
    if (largest := max(node.cpus for node in nodes)) < threads:
        raise UserError(
            f"threads={threads}, but the Ray cluster's largest node has {largest} CPUs. "
            "Lower threads."
        )
    # Of sizes that give as many workers, the smallest, which holds the fewest CPUs.
    sizes = {sum(n.cpus // cpus for n in nodes): cpus for cpus in range(largest, threads - 1, -1)}
    if isinstance(limit := getattr(config.engine, "workers", "auto"), int):
        if limit < min(sizes):
            raise UserError(
                f"engine.workers={limit}, but Flower starts at least {min(sizes)} on this Ray "
                "cluster. Set engine.workers=auto."
            )
        workers = max(count for count in sizes if count <= limit)
    else:
        busy = min(config.clients_per_round or clients, clients, messages_at_once())
        workers = min((count for count in sizes if count >= busy), default=max(sizes))
    cpus = sizes[workers]
    on_one_gpu = max((ceil(node.cpus // cpus / node.gpus) for node in with_gpus), default=0)
    return Placement(workers, cpus, max(1, 100 // on_one_gpu) / 100 if on_one_gpu else 0.0)


log = logging.getLogger("sarto")
_CONNECT_SECONDS = 5


def cluster_address(engine: Simulated) -> str | None:
    """Return HOST:PORT, `auto`, or `None` for a Ray of the run's own. Raises `UserError`."""
    key, address = "engine.address", engine.address
    # As in Ray, the variable also says which cluster `auto` is.
    if address in (None, "auto") and (inherited := os.environ.get("RAY_ADDRESS")):
        key, address = "RAY_ADDRESS", inherited
    if address is None or address == "local":
        return None
    if key == "RAY_ADDRESS":
        log.info("Using RAY_ADDRESS=%s. Unset it to run on this machine alone.", address)
    if address != "auto":
        _require_listener(key, address)
    if not any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):
        raise UserError(
            f"{key}={address}: no Ray node runs on this machine, and Flower needs one. Run sarto "
            "on the cluster's head, or join first: ray start --address HOST:PORT --num-cpus 0"
        )
    return address


def _require_listener(key: str, address: str) -> None:
    found = re.fullmatch(r"(?:([\w.-]+)|\[([\da-fA-F:]+)]):(\d{1,5})", address)
    if not found or not 0 < int(found[3]) < 2**16:
        raise UserError(
            f"{key}={address} is not allowed: it should be auto, or the HOST:PORT that "
            "`ray start --head` printed, such as 10.0.0.1:6379, with no ray:// or http://."
        )
    try:
        socket.create_connection((found[1] or found[2], int(found[3])), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"{key}={address}: nothing answers there ({getattr(error, 'strerror', None) or error}). "
            "Start the cluster with `ray start --head`, and give the address that it prints."
        ) from error
