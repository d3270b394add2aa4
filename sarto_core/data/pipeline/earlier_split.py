"""How the run that `init` names split each client's rows, as that client stored it."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from sarto_core.config import Config
from sarto_core.config.mapping import ColumnRule, Rules
from sarto_core.data.normalisation import column_key, label_key
from sarto_core.data.pipeline.content_split import SplitRule
from sarto_core.data.pipeline.position_split import SPLIT_NAMES
from sarto_core.errors import UserError
from sarto_core.names import printable
from sarto_core.runs.folder import RunFolder
from sarto_core.storage import read_json


class EarlierRows(NamedTuple):
    """What is known of a client's rows in the earlier run."""

    fingerprint: str
    counts: list[int]
    """Of training, validation and test rows, or empty if they were not kept."""


class EarlierSplit:
    """Reads the splits of `init`: a run's folder or, at a real site, the site's folder of that run."""

    def __init__(self, config: Config) -> None:
        self._folder = RunFolder(config.init) if config.init else None

    def rule(self, client: str) -> SplitRule | None:
        """Return a client's earlier rule, or `None` if it was not there."""
        stored = self._own(client, "verdict.json").get("split")
        return SplitRule.model_validate(stored) if stored else None

    @cached_property
    def any_rule(self) -> SplitRule | None:
        """The rule of any client, for those that share a table and so what was decided of its columns."""
        return next(filter(None, map(self.rule, self._members)), None)

    def rows(self, client: str) -> EarlierRows | None:
        """Return what is known of the rows that the client had."""
        record = self._members.get(client) or (
            self._own(client, "verdict.json") | self._own(client, "roll_call.json")
        )
        if "fingerprint" not in record:
            return None
        counts = [record["rows"][side] for side in SPLIT_NAMES] if "rows" in record else []
        return EarlierRows(record["fingerprint"], counts)

    def check_mapping(self, client: str, rules: Rules) -> None:
        """Refuse rules that change the cells by which the client's earlier rows were split."""
        stored = self._own(client, "verdict.json")
        inputs = stored.get("encoding", {}).get("inputs", {})
        before, features = (
            {column_key(name): entry for name, entry in inputs.get(part, {}).items()}
            for part in ("rules", "features")
        )
        now = {column_key(name): rule for name, rule in rules.items()}
        split = stored.get("split") or {}
        for name in () if split.get("until") else split.get("columns") or ():
            key = column_key(name)
            old, new = ColumnRule(**before.get(key, {})), now.get(key, ColumnRule())
            renamed = (old.values or {}).items() ^ (new.values or {}).items()
            # New words for the same categories leave the earlier rows as they were.
            feature = features.get(key, {})
            words = [*feature.get("categories", ()), *feature.get("aliases", ())]
            held = {label_key(word) for word in (*words, *(old.values or ()))}
            if ((old.multiply or 1, old.add or 0) != (new.multiply or 1, new.add or 0)) or any(
                not words or label_key(word) in held for word, _ in renamed
            ):
                raise UserError(
                    printable(
                        f"init: data.mapping changes the values of {name} at {client}, so rows "
                        "that the earlier run trained on would become test rows. Start without init."
                    )
                )

    @cached_property
    def _members(self) -> dict[str, Any]:
        return _stored(self._folder.federation_file).get("clients", {}) if self._folder else {}

    def _own(self, client: str, file: str) -> dict[str, Any]:
        if self._folder is None:
            return {}
        return _stored((self._folder.client(client) if self._members else self._folder.path) / file)


def _stored(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}
