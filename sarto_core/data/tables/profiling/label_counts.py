"""Keeps the sizes of a site's classes out of its summary, for `sarto join --no-share-labels`.

A server chooses the target unless the operator has `pinned` it. Then any column of few values may
be the real label, and is treated as one.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sarto_core.data.descriptions import (
    FEWEST_ROWS_NAMED,
    MOST_NUMBERED_CLASSES,
    Anomalies,
    Moments,
)
from sarto_core.data.schema import Summary
from sarto_core.data.tables.cells.columns import Column, is_filled
from sarto_core.data.tables.table import Table
from sarto_core.errors import UserError
from sarto_core.names import printable

_WITHOUT_COUNTS = (
    "kind",
    "gaps",
    "binary",
    "timed",
    "warning_kind",
    "partial",
    "leak",
    *Anomalies.model_fields,
)


def without_label_counts(summary: Summary, table: Table, *, pinned: bool) -> Summary:
    """Describe each column that could be the label as if its values were equally common."""
    description, rows = dict(summary.description), summary.rows.train
    if target := description.get("target"):
        kept = {
            key: target[key]
            for key in ("name", "values", "partial", *Anomalies.model_fields)
            if key in target
        }
        if target.get("moments") is not None and target.get("values"):
            description["target"] = kept | {"moments": {}}
        elif target.get("moments") is not None and _has_few_values(column := table.roles["target"]):
            description["target"] = kept | {"moments": even_moments(column.floats("number"), rows)}
    if columns := description.get("columns"):
        description["columns"] = {
            name: _evened(facts, table.features[name], rows)
            if name in table.features
            and (not pinned or _follows_the_target(table.features[name], table))
            else facts
            for name, facts in columns.items()
        }
    return summary.model_copy(update={"labels": None, "description": description})


def even_moments(values: Iterable[float], rows: int) -> dict[str, Any]:
    """Return the moments of `rows` rows in which each of the distinct `values` is equally common."""
    distinct = np.unique([value for value in values if np.isfinite(value)])
    if not len(distinct):
        return {}
    return Moments(count=rows, mean=distinct.mean(), std=distinct.std()).model_dump()


def refuse_dropped_labels(target: Column, written: Column) -> None:
    """Refuse a run that leaves out the rows of a class. `written` is the target as the file has it."""
    if _could_be_labels(target) and is_filled(target).sum() < is_filled(written).sum():
        raise UserError(
            f"This run takes a value of {printable(target.name)} for missing, and the rows left "
            "would give its count, which this site keeps (--no-share-labels). If it does mean "
            "missing, the site can say so: sarto join data.missing=VALUE"
        )


def refuse_split_by_labels(table: Table, *, pinned: bool) -> None:
    """Refuse a split that could put each class on a side of its own."""
    for role, key in (("moment", "split.by"), ("group", "split.group")):
        column = table.roles.get(role)
        if (
            column
            and _has_few_values(column)
            and (not pinned or _follows_the_target(column, table))
        ):
            raise UserError(
                f"{key}={printable(column.name)}: the sides' sizes could give the sizes of the "
                "classes, which this site keeps (--no-share-labels). Split by another column"
                + (
                    "."
                    if pinned
                    else ", or have the site name its target: sarto join data.target=COLUMN"
                )
            )


def _evened(facts: Mapping[str, Any], column: Column, rows: int) -> Mapping[str, Any]:
    if not _could_be_labels(column):
        return facts
    evened = {key: facts[key] for key in _WITHOUT_COUNTS if key in facts}
    if facts.get("categories") is not None:
        evened["categories"] = dict.fromkeys(sorted(facts["categories"]), FEWEST_ROWS_NAMED)
    if "moments" in facts:
        evened["moments"] = even_moments(column.floats(column.kind), rows)
    return evened


def _could_be_labels(column: Column) -> bool:
    return column.kind == "category" or _has_few_values(column)


def _has_few_values(column: Column) -> bool:
    return sum(map(bool, column.labels[0])) <= MOST_NUMBERED_CLASSES


def _follows_the_target(column: Column, table: Table) -> bool:
    return any(_follows(column, outcome) for outcome in table.outcomes if is_filled(outcome).any())


def _follows(column: Column, target: Column) -> bool:
    """Whether each value of the column goes with one class only, as in a copy of the target."""
    known = is_filled(target)
    values, classes = column.labels[1][known], target.labels[1][known]
    pairs = np.unique(values * len(target.labels[0]) + classes)
    return len(pairs) == len(np.unique(values))
