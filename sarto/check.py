"""What a run would make of the data, without training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sarto_core.config import Config, with_settings
from sarto_core.config.data import NO_TARGET
from sarto_core.config.tables import DeclaredSchema
from sarto_core.data.alignment import agree_schemas, common_cuts
from sarto_core.data.merging.differences import draft_mapping
from sarto_core.data.merging.schemas import class_counts, lone_texts
from sarto_core.data.schema import Schema, Summary
from sarto_core.data.sources import open_dataset
from sarto_core.errors import UserError
from sarto_core.names import name_some, printable
from sarto_core.storage import FORMAT, write_text

_MOST_LINES = 100
_DRAFT_HEADING = """\
# A draft of data.schema. Its means, deviations, categories and shares come from the training rows:
# replace them with figures that may be public before you rely on it for privacy, and delete from_rows.
"""


def check(config: Config) -> dict[str, Any]:
    """Make the report on a deployment's sites, or on data that this process can read."""
    if config.engine.name == "deployment":
        from sarto.engines.deployment import register_clients

        summaries, schema = register_clients(config)
        texts = list(getattr(schema.inputs, "texts", ()))
        return review(summaries, _reading(config, texts), schema)
    if texts := lone_texts(summaries := summarise(config), config):
        summaries = summarise(config := _reading(config, texts))
    return review(summaries, config)


def _reading(config: Config, texts: list[str]) -> Config:
    return with_settings(config, {"data.text": texts}) if texts else config


def summarise(config: Config) -> dict[str, Summary]:
    """Summarise each simulated client's rows."""
    source = open_dataset(config)
    summaries = {name: source.summary(name) for name in source.names}
    if not config.split.cuts and (cuts := common_cuts(summaries, config)):
        return summarise(config.with_cuts(cuts))
    return summaries


def review(
    summaries: Mapping[str, Summary], config: Config, summed: Schema | None = None
) -> dict[str, Any]:
    """Return the report that `sarto check --json` prints. Raises what a run would raise."""
    schemas, warnings, differences = agree_schemas(summaries, config)
    schema = summed or next(iter(schemas.values()))
    features = getattr(schema.inputs, "features", {})
    return {
        "format": FORMAT,
        "task": schema.task,
        "classes": schema.classes,
        "features": {
            name: {"boolean": "category", "date": "number"}.get(feature.type, feature.type)
            for name, feature in features.items()
        },
        "clients": {
            name: _client(summary, schemas.get(name, schema)) for name, summary in summaries.items()
        },
        "warnings": warnings,
        "mapping": draft_mapping(differences),
        "metric": schema.metric,
        "encoding": schema.model_dump(mode="json"),
    }


def write_draft(report: Mapping[str, Any], path: Path) -> None:
    """Write a file for `data.schema` that encodes rows exactly as the report's run would."""
    schema = Schema.model_validate(report["encoding"])
    if schema.target is None:
        raise UserError("--write-schema is for data=table. Leave it out.")
    if schema.per_client:
        raise UserError(
            "--write-schema drafts one schema for all clients. Choose another algorithm."
        )
    if path.exists():
        raise UserError(f"--write-schema: {path} exists and is never overwritten. Name a new file.")
    counts = [client["labels"] or {} for client in report["clients"].values()]
    sizes = [sum(labels.get(name, 0) for labels in counts) for name in schema.classes]
    draft = DeclaredSchema(
        task=schema.task,
        classes=schema.classes,
        class_shares=[size / sum(sizes) for size in sizes] if any(sizes) else [],
        target_mean=schema.target_mean,
        target_std=schema.target_std,
        features=report["encoding"]["inputs"]["features"],
        from_rows=True,
    )
    unused = {"target_mean", "target_std"} if schema.classes else {"classes", "class_shares"}
    content = draft.model_dump(exclude=unused)
    for name, feature in content["features"].items():
        said = {k: v for k, v in feature.items() if v or k not in ("exact", "aliases")}
        content["features"][name] = {"type": feature["type"]} | said
    text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None)
    try:
        write_text(path, _DRAFT_HEADING + text)
    except OSError as error:
        raise UserError(f"--write-schema: cannot write {path} ({error.strerror}).") from error


def print_report(report: Mapping[str, Any], console: Console) -> None:
    """Print all of a report but its warnings, which belong on standard error."""
    encodings = {
        name: client["encoding"]
        for name, client in report["clients"].items()
        if "encoding" in client
    }
    for name, encoding in encodings.items():
        console.print(Text(f"\nClient {printable(name)}"))
        _print_encoding(encoding, console)
    if not encodings:
        _print_encoding(report["encoding"], console)
    rows_of = [
        (
            name,
            *(f"{client[key]:,}" for key in ("rows", "train", "val", "test")),
            _mix(client["labels"]),
        )
        for name, client in report["clients"].items()
    ]
    labelled = any(row[-1] for row in rows_of)
    titles = ("client", "rows", "train", "val", "test", "training labels" if labelled else "")
    _print_table(titles, rows_of, console)
    if report["mapping"]:
        heading = "A draft of data.mapping, for those of the warnings that are no true differences:"
        console.print(Text(f"\n{heading}\n{report['mapping']}"), soft_wrap=True)


def _print_encoding(encoding: Mapping[str, Any], console: Console) -> None:
    classes = encoding["classes"]
    inputs, target = encoding["inputs"], encoding["target"]
    task = f"{len(classes)} classes ({name_some(classes, 12)})" if classes else "a number"
    if target and target["labels"]:
        task = "yes or no, for each"
    elif target and target["event"]:
        task = f"the time to the event {printable(target['event'])}"
    elif target and target["exposure"]:
        task = f"a count over {printable(target['exposure'])}"
    subject = f"{printable(target['column'])}: " if target else ""
    lines = [f"To predict: {subject}{task}", f"Scored by: {encoding['metric']}"]
    if target and target["column"] == NO_TARGET:
        lines = ["To predict: nothing. Its columns help the client that has the labels"]
    if len(classes) == 2:
        lines.append(f"Positive class: {printable(classes[1])}")
    if encoding["cross_validated"]:
        lines.append(
            f"Tested on: every row, over {encoding['folds']} folds. The training rows below only "
            "describe the columns"
        )
    if "features" not in inputs:
        shape = Schema.model_validate(encoding).inputs.shape
        lines.append(f"Inputs: {inputs['kind']}, {' x '.join(map(str, shape))}")
    console.print(Text("\n".join(lines)), soft_wrap=True)
    if features := inputs.get("features"):
        rows = [(name, feature["type"], _about(feature)) for name, feature in features.items()]
        _print_table(("column", "type", "values"), rows, console)


def _client(summary: Summary, schema: Schema) -> dict[str, Any]:
    rows = summary.rows.model_dump()
    extra = {"encoding": schema.model_dump(mode="json")} if schema.per_client else {}
    return {"rows": sum(rows.values()), **rows, "labels": class_counts(summary, schema), **extra}


def _about(feature: Mapping[str, Any]) -> str:
    if feature["type"] == "category":
        return name_some(feature["categories"])
    if ends := feature.get("range"):
        return f"declared from {ends[0]:g} to {ends[1]:g}"
    if feature["type"] == "text":
        return "free text"
    about = {
        "number": f"mean {feature['mean']:.5g}, scale {feature['std']:.4g}",
        "boolean": f"{feature['mean']:.0%} yes" if feature["mean"] else "yes or no",
        "date": f"around the year {1970 + feature['mean'] // 365.25:.0f}",
    }
    return about[feature["type"]] + ("; some missing" if feature["flag_missing"] else "")


def _mix(labels: Mapping[str, int] | None) -> str:
    commonest = sorted((labels or {}).items(), key=lambda pair: -pair[1])
    return name_some((f"{name}: {count:,}" for name, count in commonest), 4)


def _print_table(titles: tuple[str, ...], rows: list[Any], console: Console) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in titles:
        counted = title in ("rows", "train", "val", "test")
        table.add_column(title, justify="right" if counted else "left", overflow="fold")
    for row in rows[:_MOST_LINES]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    if len(rows) > _MOST_LINES:
        table.add_row(f"{len(rows) - _MOST_LINES:,} more with --json")
    console.print("", table)
