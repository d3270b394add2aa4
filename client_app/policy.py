"""What a site's operator allows: the flags of `sarto join`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError

from sarto_core.config.data import TableData
from sarto_core.config.fields import Count, Positive, StrictModel
from sarto_core.config.mapping import (
    Rules,
)
from sarto_core.config.secure import FEWEST_CLIENTS
from sarto_core.errors import UserError, first_problem
from sarto_core.names import file_name
from sarto_core.storage import read_record, write_json

FILE = "site.json"
AUDIT_LOG = "sent.jsonl"
SITE_TABLE_KEYS = (
    *("target", "event", "exposure", "ignore", "columns", "path_column", "sheet", "key"),
    *("missing", "decimal", "dates", "encoding", "mapping"),
)
"""The `data.*` settings that a site may give for its own file."""


class Policy(StrictModel):
    """The flags of `sarto join`."""

    name: str
    data: str
    """The absolute path of the site's own file or folder, or the name of a public data set."""
    kind: Literal["table", "images", "leaf", "sent140", "custom"] = "table"
    """What is at that path. The server cannot have a table read as, say, a list of images."""
    part: str | None = None
    """Of a public data set, the client of the run's partition that the site stands for."""
    table: dict[str, str | list[str]] = Field(default_factory=dict)
    """Those of `SITE_TABLE_KEYS` that the operator gave, but for the mapping."""
    rules: Rules = Field(default_factory=dict)
    """The site's own part of `data.mapping`."""
    device: Literal["auto", "cpu", "cuda", "mps"] | None = None
    threads: Count | None = None
    max_width: Annotated[float, Field(gt=0, le=1)] = 1.0
    share_labels: bool = True
    keep_scores: bool = False
    share_scores: bool = False
    """Scores and choices leave in a private run too, outside its ε."""
    share_description: bool = False
    """The site has a column of its own in Table 1."""
    allow: list[str] = Field(default_factory=list)
    """The algorithm files and model factories that a run may ask for. Paths are absolute."""
    allow_backbone: list[str] = Field(default_factory=list)
    allow_attacks: bool = False
    weights: str | None = None
    max_epsilon: Positive | None = None
    allow_unmasked: list[str] = Field(default_factory=list)
    """The algorithms that may show this site's update by itself, without `sarto approve`."""
    peers: dict[str, str] | None = None
    """If there are any, the only clients that it masks with, each with its fingerprint."""
    min_clients: Annotated[int, Field(ge=FEWEST_CLIENTS)] = FEWEST_CLIENTS
    min_rows: Annotated[int, Field(ge=10)] = 10
    min_count: Annotated[int, Field(ge=5)] = 5
    rows_per_parameter: Annotated[float, Field(ge=3)] = 3
    secret: str | None = None
    """The file under whose content keys are hashed."""
    new_rows: str | None = None
    """The folder whose tables the server may ask about."""

    @classmethod
    def from_flags(cls, **flags: Any) -> Self:
        """Make a policy from the command's flags, or raise `UserError` that names the wrong one."""
        if flags.get("share_scores") and (flags.get("keep_scores") or flags.get("max_epsilon")):
            raise UserError(
                "--share-scores sends scores that no ε covers, which --keep-scores and "
                "--max-epsilon both forbid. Leave one out."
            )
        if flags.get("share_description") and (
            flags.get("max_epsilon") or flags.get("share_labels") is False
        ):
            raise UserError(
                "--share-description sends counts without noise, which --no-share-labels and "
                "--max-epsilon both forbid. Leave one out."
            )
        try:
            return cls(**flags)
        except ValidationError as error:
            key, reason, value = first_problem(error)
            raise UserError(f"--{key.replace('_', '-')} {value}: {reason}.") from error

    @property
    def holds_a_file(self) -> bool:
        """Whether the site has data of its own, and not a part of a public data set."""
        return Path(self.data).is_absolute()

    @property
    def target(self) -> TableData:
        """The settings with which the operator has named a table's target."""
        return TableData.model_validate(
            {k: self.table.get(k) for k in ("target", "event", "exposure")}
        )

    @property
    def local_data(self) -> dict[str, Any]:
        """The `data.*` settings that the operator gave."""
        return self.table | ({"mapping": {self.name: self.rules}} if self.rules else {})

    def save(self, site: Path) -> None:
        """Store the policy in a site's folder."""
        write_json(site / FILE, self.model_dump(mode="json"))

    @classmethod
    def load(cls, site: Path) -> Self:
        """Read the policy in a site's folder."""
        return read_record(site / FILE, cls)


def run_folder(site: Path, run: str) -> Path:
    """Return the folder in which a site keeps one run."""
    return site / "runs" / file_name(run)


def known_as(code: str) -> str:
    """Drop a reference's folder and extension: `/a/net.py:build` becomes `net:build`."""
    return re.sub(r"\.ya?ml$|\.py(?=:\w+$)", "", Path(code).name)


SIMULATED = Policy(name="", data="", share_scores=True, share_description=True, allow_attacks=True)
"""The policy of a simulated client, whose rows are the researcher's own."""
