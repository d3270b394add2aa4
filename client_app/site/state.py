"""A client's state on disk, in numbered versions, so that any round can be played again."""

from pathlib import Path

from sarto_core.bundle import Bundle
from sarto_core.errors import UserError
from sarto_core.protocol.messages import Request
from sarto_core.runs.folder import state_file


def load_state(folder: Path, request: Request) -> Bundle:
    """Read the version of a client's state that the server last accepted."""
    if not request.accepted:
        return Bundle()
    path = state_file(folder, request.accepted)
    try:
        return Bundle.load(path)
    except FileNotFoundError as error:
        raise UserError(f"{path} is missing. Restore the client's folder from a copy.") from error


def save_state(folder: Path, request: Request, state: Bundle, *, durable: bool) -> None:
    """Write this exchange's version, and delete those that the server can no longer ask for."""
    folder.mkdir(parents=True, exist_ok=True)
    state.save(state_file(folder, request.state_version), durable=durable)
    versions = request.state_version, request.accepted, request.settled, request.saved
    kept = {state_file(folder, version) for version in versions}
    for path in folder.iterdir():
        if path not in kept and (path.name.startswith("state-") or path.suffix == ".partial"):
            path.unlink(missing_ok=True)
