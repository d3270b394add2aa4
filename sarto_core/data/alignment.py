"""What registration decides where rows have keys: one split, and a schema for each client."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.data import TableData
from sarto_core.data.merging.differences import Difference
from sarto_core.data.merging.schemas import merge_summaries
from sarto_core.data.schema import Schema, Summary
from sarto_core.errors import UserError, suggest
from sarto_core.names import name_some, printable
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from sarto_core.tasks import task_for

MOST_PEERS = 100


def common_cuts(summaries: Mapping[str, Summary], config: Config) -> str | None:
    """Return the cuts of the client with the most rows or, with `init`, those of the earlier run."""
    marks: dict[str, list[str]] = {}
    for name, summary in summaries.items():
        if summary.key_mark:
            marks.setdefault(summary.key_mark, []).append(name)
    if len(marks) > 1:
        one, other, *_ = map(name_some, marks.values())
        raise UserError(
            f"The secret of {one} is not that of {other}, so no key would match. "
            "Give each site the same file for --secret."
        )
    if config.init and (cuts := _earlier(config.init).cuts):
        return cuts
    offers = [(sum(s.rows.model_dump().values()), s.cuts) for s in summaries.values() if s.cuts]
    return max(offers, key=lambda offer: offer[0])[1] if offers else None


class Agreement(NamedTuple):
    """The schema of each client, and what the user should know about their data."""

    schemas: dict[str, Schema]
    """Unless the algorithm aligns rows, all clients have the same."""
    warnings: list[str]
    differences: list[Difference]
    """Their texts are also the first warnings."""


def agree_schemas(summaries: Mapping[str, Summary], config: Config) -> Agreement:
    """Make the schema of each client that has training rows. Raises `UserError` for unfit data."""
    able = {name: summary for name, summary in summaries.items() if summary.rows.train}
    small = [name for name, summary in summaries.items() if summary.too_small]
    if small and not able:
        raise UserError(
            "Every site has too few training rows to send anything. Add a site with more rows."
        )
    if not able:
        raise UserError("No client has a training row. Check the data and the split settings.")
    agreement = _agree(able, config)
    if small and not (common := next(iter(agreement.schemas.values()))).per_client:
        agreement.schemas.update(dict.fromkeys(small, common))
        agreement.warnings.append(
            f"Too small to send anything, even a row count: {name_some(small)}. Each gets a model."
        )
    if skipped := [name for name in summaries if name not in agreement.schemas]:
        agreement.warnings.append(f"Skipped for having no training rows: {name_some(skipped)}.")
    return agreement


def _agree(summaries: Mapping[str, Summary], config: Config) -> Agreement:
    if not AlgorithmFile.named(config.algorithm.name).aligned:
        if (before := earlier_schema(config)) and before.peers:
            raise UserError("init: the earlier run's models need their peers. Keep its algorithm.")
        schema, warnings, differences = merge_summaries(summaries, config, before)
        return _agreement(dict.fromkeys(summaries, schema), warnings, differences)
    earlier = _earlier(config.init) if config.init else None
    _check_alignable(summaries, config, earlier)
    schemas, warnings, differences = {}, [], []
    for name, summary in summaries.items():
        as_read = _as_read(config, name, summary)
        before = earlier.schema_of(name) if earlier else None
        try:
            merged = merge_summaries({name: summary}, as_read, before)
        except UserError as error:
            raise UserError(f"Client {printable(name)}: {error}") from error
        schemas[name] = merged.schema
        differences += merged.differences
        warnings += [
            text if name in text else f"{printable(name)}: {text}" for text in merged.warnings
        ]
    return _agreement(_with_peers(schemas, config), warnings, differences)


def _with_peers(schemas: Mapping[str, Schema], config: Config) -> dict[str, Schema]:
    """A client without labels has as many outputs as the label holder, which is its only peer."""
    labelled = {n: s for n, s in schemas.items() if not config.algorithm.lacks_labels(n)}
    metric, held = _common_metric(labelled), {n: s.outputs for n, s in labelled.items()}
    sizes = {name: held.get(name, sum(held.values())) for name in schemas}
    found = {}
    for name, schema in schemas.items():
        peers = {peer: size for peer, size in sizes.items() if peer != name}
        changes: dict[str, Any] = {"metric": metric, "peers": peers}
        if name not in labelled:
            task = {"task": task_for("auto", classes=False).name, "values": sizes[name]}
            changes |= task | {"classes": [], "class_weights": None, "peers": held}
        found[name] = schema.model_copy(update=changes)
    return found


def earlier_schema(config: Config) -> Schema | None:
    """Return the schema of the run that `init` names, if any."""
    return _earlier(config.init).data_schema if config.init else None


def _agreement(
    schemas: dict[str, Schema], warnings: list[str], found: list[Difference]
) -> Agreement:
    return Agreement(
        schemas, [*(printable(difference.text) for difference in found), *warnings], found
    )


def _earlier(path: str) -> Federation:
    folder = RunFolder.open(path)
    if "clients" not in folder.results():
        raise UserError(f"init: {folder.path} is not finished. Run: sarto resume {folder.path}")
    return Federation.load(folder)


def _check_alignable(
    summaries: Mapping[str, Summary], config: Config, earlier: Federation | None
) -> None:
    algorithm = f"algorithm={config.algorithm.name}"
    if keyless := [name for name, summary in summaries.items() if not summary.key_mark]:
        raise UserError(
            f"{algorithm} must know which rows of {name_some(keyless)} are those of the others. "
            "Name the columns that say so, as in data.key=timestamp."
        )
    if all(map(config.algorithm.lacks_labels, summaries)):
        hint = suggest(holder := config.algorithm.settings["labels_at"], summaries)
        raise UserError(printable(f"algorithm.labels_at={holder} is not a client. {hint}"))
    if not 2 <= len(summaries) <= MOST_PEERS:
        raise UserError(
            f"{algorithm} takes 2 to {MOST_PEERS} clients, and there are {len(summaries):,} with "
            "training rows. Check data.path and partition.clients."
        )
    if earlier and not (earlier.data_schema.peers and earlier.clients.keys() == summaries.keys()):
        raise UserError(
            f"init: with {algorithm}, the earlier run must have had it too, and the same clients. "
            "Start without init."
        )


def _as_read(run: Config, client: str, summary: Summary) -> Config:
    """A real site may have named its target itself, and what concerns labels is not for one without."""
    config, described = run.for_client(client), summary.description.get("target")
    if not isinstance(data := config.data, TableData):
        return config
    if run.algorithm.lacks_labels(client):
        ignore = [name for name in data.ignore or () if name not in run.held_labels]
        data = data.model_copy(update={"ignore": ignore or None})
        train = config.train.model_copy(update={"class_weight": "auto"})
        config = config.model_copy(update={"metric": "auto", "train": train})
    elif not data.target:
        name = str(described.get("name")) if isinstance(described, dict) else "target"
        data = data.model_copy(update={"target": name})
    return config.model_copy(update={"data": data})


def _common_metric(schemas: Mapping[str, Schema]) -> str:
    if len(metrics := {schema.metric for schema in schemas.values()}) == 1:
        return metrics.pop()
    return "balanced_accuracy" if all(schema.classes for schema in schemas.values()) else "loss"
