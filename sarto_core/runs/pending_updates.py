"""Models that wait for absent clients. A federation's folder lists them, for `sarto serve`."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sarto_core.config import Config
from sarto_core.config.fields import StrictModel
from sarto_core.config.types import Deployed
from sarto_core.errors import UserError
from sarto_core.runs.folder import RunFolder
from sarto_core.storage import read_record, write_json

_FOLDER = "offers"


class Waiting(StrictModel):
    """The clients for which a run has model updates waiting."""

    run: str
    batches: int
    clients: list[str]


def pending_clients(results: Mapping[str, Any]) -> list[str]:
    """Return the clients that have yet to see a run's final model, or its newest update."""
    details = results.get("details", {})
    late = details.get("undelivered", {}).get("clients", [])
    return late or details.get("onboarding", {}).get("pending", [])


def has_all_rounds(results: Mapping[str, Any], config: Config) -> bool:
    """Say whether the results are those of a run that has no rounds left under `config`."""
    return "summary" in results and (results.get("converged") or results["rounds"] == config.rounds)


def note_pending_updates(folder: RunFolder) -> None:
    """Record in the deployment's folder whether a run has model updates waiting."""
    config = folder.config()
    if not isinstance(config.engine, Deployed):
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
    """List the runs of a deployment that have models waiting, and are not being trained further."""
    found = []
    for note in sorted((federation / _FOLDER).glob("*.json")):
        with suppress(FileNotFoundError, UserError):  # just delivered, or its run is gone
            folder = RunFolder.open((waiting := read_record(note, Waiting)).run)
            if has_all_rounds(folder.results(), folder.config()):
                found.append(waiting)
    return found
