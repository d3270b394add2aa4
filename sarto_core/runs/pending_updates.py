"""Offers that wait for absent clients. A federation's folder lists them, for `sarto serve`."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sarto_core.config.fields import StrictModel
from sarto_core.config.types import Deployed
from sarto_core.runs.folder import RunFolder
from sarto_core.storage import read_record, write_json

_FOLDER = "offers"


class Waiting(StrictModel):
    """The clients for which a run has model updates waiting."""

    run: str
    batches: int
    clients: list[str]


def pending_clients(results: Mapping[str, Any]) -> list[str]:
    """Return the clients that have yet to see a run's newest model update."""
    return results.get("details", {}).get("onboarding", {}).get("pending", [])


def note_pending_updates(folder: RunFolder) -> None:
    """Record in the deployment's folder whether a run has model updates waiting."""
    config = folder.config()
    if not isinstance(config.engine, Deployed) or not config.onboarding.batches:
        return
    name = hashlib.sha256(bytes(folder.path)).hexdigest()[:16]
    note = Path(config.engine.dir, _FOLDER, f"{name}.json")
    if clients := pending_clients(folder.results()):
        note.parent.mkdir(exist_ok=True)
        waiting = Waiting(run=str(folder.path), batches=config.batch_count, clients=clients)
        write_json(note, waiting.model_dump())
    else:
        note.unlink(missing_ok=True)


def pending_updates(federation: Path) -> list[Waiting]:
    """List the runs of a deployment that have model updates waiting."""
    found = []
    for note in sorted((federation / _FOLDER).glob("*.json")):
        with suppress(FileNotFoundError):  # just delivered
            found.append(read_record(note, Waiting))
    return found
