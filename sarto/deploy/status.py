"""What a running `sarto serve` says of itself, in a file that other commands read."""

from sarto_core.config.fields import StrictModel
from sarto_core.errors import RunError, UserError
from sarto_core.runs.deployment import DeploymentFolder
from sarto_core.storage import read_json
from sarto_core.waiting import is_locked, wait_until

_GRACE_SECONDS = 3
_START_UP_SECONDS = 180


class Status(StrictModel):
    """The state of a running server and of its nodes."""

    started: str
    """Differs each time that the server starts."""
    insecure: bool
    nodes: dict[str, bool]
    """For each public key that the SuperLink accepts, whether its node is online."""


def server_status(folder: DeploymentFolder) -> Status | None:
    """Return the server's status, or `None` unless it is up."""
    try:
        stored = read_json(folder.status_file) if is_locked(folder.lock_file) else None
    except FileNotFoundError:
        return None
    return (
        Status.model_validate({key: stored[key] for key in Status.model_fields}) if stored else None
    )


def await_server(folder: DeploymentFolder) -> Status:
    """Return the server's status, and wait for one that was started a moment ago."""
    status = wait_until(lambda: server_status(folder), _GRACE_SECONDS)
    if status is None:
        wait_until(
            lambda: server_status(folder) or not is_locked(folder.lock_file), _START_UP_SECONDS
        )
    if (status := status or server_status(folder)) is None:
        raise UserError(
            f"No server is running for {folder.path}, whose address is "
            f"{folder.registry().address}. Start it on this machine: sarto serve {folder.path}"
        )
    return status


def await_registration(folder: DeploymentFolder) -> None:
    """Wait until a running server accepts the registered keys, and no others."""

    def in_step() -> bool:
        status = server_status(folder)
        return not status or status.nodes.keys() == set(folder.registry().clients.values())

    if not wait_until(in_step, _START_UP_SECONDS):
        raise RunError(
            "The change is saved, but the running server has not taken it up. "
            f"Restart it: sarto serve {folder.path}"
        )
