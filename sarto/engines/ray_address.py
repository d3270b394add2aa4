"""Which Ray cluster a simulation joins, if any. Ray itself tries a wrong address for minutes."""

import logging
import os
import re
import socket

import psutil

from sarto_core.config.engines import Simulated
from sarto_core.errors import UserError

log = logging.getLogger("sarto")
_CONNECT_SECONDS = 5


def cluster_address(engine: Simulated) -> str | None:
    """HOST:PORT, `auto`, or None for a Ray of the run's own. Raises `UserError`."""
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
