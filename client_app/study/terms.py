"""A study: those settings of a run that decide which rows are used, and what leaves the site."""

from pathlib import Path
from typing import Any, Self

from pydantic import field_validator

from client_app.policy import Policy, known_as
from sarto_core.config import Config, from_stored
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.auto import automatic_choices
from sarto_core.config.data import NO_TARGET
from sarto_core.config.fields import StrictModel
from sarto_core.config.groups import choices, compose_groups
from sarto_core.config.mapping import rules_for

Terms = dict[str, Any]
"""Settings by their dotted keys."""
_PICK_ROWS = (
    "data.missing",
    "data.mapping",
    "data.min_rows",
    "data.key",
    "data.event",
    "data.exposure",
    "data.text",
)
_ADDED_TO = "ignore", "missing"


class Study(StrictModel):
    """A run's settings as the server asks for them. Only its terms need approval."""

    config: Config
    unmasked: bool
    """It shows single updates."""

    @field_validator("config", mode="before")
    @classmethod
    def _as_stored(cls, value: object) -> object:
        return from_stored(value) if isinstance(value, dict) else value

    @classmethod
    def of(cls, config: Config, *, unmasked: bool) -> Self:
        """Make the study of a run, without the server's folders."""
        places = {"out": None, "init": None, "engine": {"name": "deployment", "dir": "/"}}
        return cls(config=from_stored(config.model_dump() | places), unmasked=unmasked)

    @property
    def algorithm(self) -> str:
        """The algorithm's name, without its folder."""
        return known_as(self.config.algorithm.name)

    def target(self, policy: Policy) -> str | None:
        """Return the target that the server has named, if any."""
        target = getattr(self.config.for_client(policy.name).data, "target", None)
        return None if target == NO_TARGET else target

    def row_terms(self, policy: Policy) -> Terms:
        """Return how the file is read and split, but for what the site has said itself."""
        config = self.config.for_client(policy.name)
        data = config.data.model_dump(mode="json", exclude={"path", "family"})
        for key, local in policy.table.items():
            added = [item for item in data.get(key) or () if key in _ADDED_TO and item not in local]
            data[key] = added or None
        if (
            policy.holds_a_file and data.get("task") == policy.target.task
        ):  # the site has implied it
            data["task"] = "auto"
        if mapping := getattr(config.data, "mapping", None):
            rules = rules_for(mapping, policy.name).items()
            data["mapping"] = {n: r.model_dump(exclude_none=True) for n, r in rules} or None
        if data.get("embed"):  # a later revision of it is no new study
            data["embed"] = Path(data["embed"].partition("@")[0]).name
        if data.get("factory"):
            data["factory"] = known_as(data["factory"])
        data["target"] = policy.table.get("target", data.get("target"))
        split = config.split.model_dump(exclude={"cuts"})
        return {"seed": config.seed} | _dotted("data", data) | _dotted("split", split)

    def method_terms(self, policy: Policy) -> Terms:
        """Return what decides which figures leave, besides the algorithm's name."""
        config, batch = self.config, self.config.train.batch_size
        privacy = config.privacy.model_dump(include={"epsilon", "delta", "shared_by"})
        terms = {
            "aggregator": config.aggregator.name,
            "clients_per_round": config.clients_per_round,
            "algorithm.formula": config.algorithm.settings.get("formula"),
        }
        terms["train.batch_size"] = batch if batch < policy.min_rows and not privacy else None
        return terms | _dotted("privacy", privacy)

    def changes_from(self, approved: "Study", policy: Policy) -> list[str]:
        """List the terms that an `approved` study does not cover."""
        return self.row_changes(approved, policy) + self.method_changes(approved, policy)

    def row_changes(self, approved: "Study", policy: Policy) -> list[str]:
        """List those of them that are about the rows."""
        return _differing(self.row_terms(policy), approved.row_terms(policy))

    def method_changes(self, approved: "Study", policy: Policy) -> list[str]:
        """List the others."""
        ours, theirs = self.config.algorithm, approved.config.algorithm
        changes = _differing(self.method_terms(policy), approved.method_terms(policy))
        automatic = ours.auto and theirs.auto and ours.name in automatic_choices()
        if self.algorithm != approved.algorithm and not automatic:
            changes.append("algorithm")
        elif self.unmasked and self.algorithm == approved.algorithm:
            # Its settings can say what is sent, as with the noise on DAPA's sketch.
            built_in = ours.name in choices("algorithm")  # an older approval lacks newer settings
            usual = AlgorithmFile.named(ours.name).defaults if built_in else {}
            settings = (_dotted("algorithm", usual | one.settings) for one in (ours, theirs))
            changes += _differing(*settings)
        return changes + ["secure"] * (self.unmasked and not approved.unmasked)

    def unusual_terms(self, policy: Policy) -> list[str]:
        """List the terms in which it is not the ordinary study, which `data.target` approves."""
        rows, method = self.row_terms(policy), self.method_terms(policy)
        usual = compose_groups({"data": self.config.data.name})
        expected = _dotted("split", usual["split"]) | _dotted("data", usual["data"])
        fixed = [key for key in rows if key.startswith("split.") or key in _PICK_ROWS]
        found = [key for key in fixed if rows[key] != expected.get(key)]
        if policy.secret and "data.key" in found:
            found.remove("data.key")
        if "target" not in policy.table and (policy.kind == "table" or rows["data.target"]):
            found.insert(0, "data.target")
        narrowing = "clients_per_round", "train.batch_size", "algorithm.formula"
        found += [key for key in narrowing if method[key]]
        found += ["privacy.shared_by"] * bool(method.get("privacy.shared_by"))
        return found + ["secure"] * (self.unmasked and self.algorithm not in policy.allow_unmasked)


def _dotted(section: str, values: dict[str, Any]) -> Terms:
    return {f"{section}.{key}": value for key, value in values.items()}


def _differing(ours: Terms, theirs: Terms) -> list[str]:
    return [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
