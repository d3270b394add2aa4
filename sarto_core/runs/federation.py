"""A run's clients and schema, and the name by which its sites know it."""

import re
import secrets
import time
from typing import Self

from pydantic import Field

from sarto_core.config.fields import StoredModel, stored_as
from sarto_core.data.schema import RowCounts, Schema
from sarto_core.runs.folder import RunFolder
from sarto_core.storage import read_json, read_record, write_json


class Member(StoredModel):
    """What the server keeps about one client."""

    rows: RowCounts
    fingerprint: str
    labels: dict[str, int] | None = None
    max_width: float = 1.0
    joined: int = 0
    """How many rounds had been played when the client came."""
    wave: int = stored_as("batch", default=0)
    data_schema: Schema | None = stored_as("encoding", default=None)
    """Its own, where clients differ in their columns and targets."""


class Federation(StoredModel):
    """A run's clients and schema, as stored in `federation.json`."""

    data_schema: Schema = stored_as("encoding")
    clients: dict[str, Member]
    skipped: dict[str, str]
    """Clients that answered but cannot train, each with the reason."""
    warnings: list[str]
    differences: list[str] = Field(default_factory=list)
    """Those of the warnings that say how the clients' tables disagree."""
    cuts: str | None = None
    """What `split.cuts` is for every client."""

    def schema_of(self, client: str) -> Schema:
        """Return a client's own schema, or else the common one."""
        return self.clients[client].data_schema or self.data_schema

    @property
    def waves(self) -> list[list[str]]:
        """The names of the clients in each onboarding wave."""
        count = 1 + max(member.wave for member in self.clients.values())
        return [[n for n, m in self.clients.items() if m.wave == wave] for wave in range(count)]

    def save(self, folder: RunFolder) -> None:
        """Write `federation.json`."""
        write_json(folder.federation_file, self.model_dump(mode="json"))

    @classmethod
    def load(cls, folder: RunFolder) -> Self:
        """Read `federation.json`."""
        return read_record(folder.federation_file, cls)


FILE = "sites.json"


def name_at_sites(folder: RunFolder) -> str:
    """Return the name by which sites know a run, which the first call makes. Names sort by time."""
    if not (folder.path / FILE).exists():
        label = re.sub(r"^\d{8}-\d{6}-", "", folder.path.name.lower())
        label = re.sub(r"[^a-z0-9]+", "-", label)[:32].strip("-")
        parts = time.strftime("%Y%m%d-%H%M%S"), label, secrets.token_hex(4)
        write_json(folder.path / FILE, {"run": "-".join(filter(None, parts))})
    return read_json(folder.path / FILE)["run"]


def named_before(run: str | None) -> str | None:
    """Return the sites' name for an earlier run, or `None` if it was not trained at sites."""
    if run is None or not (RunFolder(run).path / FILE).exists():
        return None
    return name_at_sites(RunFolder(run))
