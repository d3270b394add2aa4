"""What a running `sarto serve` says of itself, in a file that other commands read."""

import time

from sarto_core.config.fields import Section
from sarto_core.errors import RunError, UserError
from sarto_core.runs.deployment import DeploymentFolder
from sarto_core.storage import read_json
from sarto_core.waiting import is_locked

_GRACE_SECONDS = 3
_START_UP_SECONDS = 180


class Status(Section):
    started: str
    """Differs each time that the server starts."""
    insecure: bool
    nodes: dict[str, bool]
    """For each public key that the SuperLink accepts, whether its node is online."""


def server_status(folder: DeploymentFolder) -> Status | None:
    """`None` unless the server is up."""
    try:
        stored = read_json(folder.status_file) if is_locked(folder.lock_file) else None
    except FileNotFoundError:
        return None
    return (
        Status.model_validate({key: stored[key] for key in Status.model_fields}) if stored else None
    )


def await_server(folder: DeploymentFolder) -> Status:
    """Allows for a server that was started a moment ago."""
    began = time.monotonic()
    while (status := server_status(folder)) is None:
        if time.monotonic() - began > (
            _START_UP_SECONDS if is_locked(folder.lock_file) else _GRACE_SECONDS
        ):
            raise UserError(
                f"No server is running for {folder.path}, whose address is "
                f"{folder.registry().address}. Start it on this machine: sarto serve {folder.path}"
            )
        time.sleep(0.1)
    return status


def await_registration(folder: DeploymentFolder) -> None:
    """Until a running server accepts the registered keys, and no others."""
    give_up = time.monotonic() + _START_UP_SECONDS
    while status := server_status(folder):
        if status.nodes.keys() == set(folder.registry().clients.values()):
            return
        if time.monotonic() > give_up:
            raise RunError(
                "The change is saved, but the running server has not taken it up. "
                f"Restart it: sarto serve {folder.path}"
            )
        time.sleep(0.05)
