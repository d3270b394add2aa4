"""Takes out of a client's summary what a few rows hold, and what only a masked sum may carry."""

import logging
from typing import Any

from sarto_core.data.descriptions import FEWEST_ROWS_NAMED
from sarto_core.data.merging.statistics import with_facts
from sarto_core.data.schema import RowCounts, Summary
from sarto_core.evaluation.results import Bin
from sarto_core.names import printable

log = logging.getLogger("sarto")


def without_small_cells(summary: Summary, name: str, min_rows: int, min_count: int) -> Summary:
    """Return what may leave unmasked. The rare values' names are already out: see `Describer`."""
    rows = summary.rows.train
    if rows < min_rows:
        return Summary(
            rows=RowCounts(train=0, val=0, test=0),
            fingerprint=summary.fingerprint,
            description={"kind": summary.description["kind"]},
            too_small=True,
        )

    def coarse(facts: dict[str, Any]) -> dict[str, Any]:
        kept = {key: value for key, value in facts.items() if key != "sparse"}
        if count := (facts.get("moments") or {}).get("count"):
            hidden = count < min_rows or facts.get("sparse")
            shown = facts["moments"] | {"count": rows if rows - count < min_count else count}
            kept["moments"] = {} if hidden else shown
        return _evened(kept, rows)

    summary = with_facts(summary, coarse)
    description, labels = dict(summary.description), summary.labels
    if description.get("unlabelled", 0) < min_count:
        description.pop("unlabelled", None)
    # With the row count, the other classes' counts would give a small one away.
    if labels and min(labels.values()) < min_count:
        labels = None
    for warning in summary.warnings:  # free text, which may quote a row
        log.warning("%s", printable(warning))
    warnings = [f"{name} has a warning about its data, in its own log."] * bool(summary.warnings)
    return summary.model_copy(
        update={"description": description, "labels": labels, "warnings": warnings}
    )


def without_statistics(summary: Summary) -> Summary:
    """Return the summary of a masked run: each column's type and values, and no figure of it."""

    def bare(facts: dict[str, Any]) -> dict[str, Any]:
        kept = {key: value for key, value in facts.items() if key != "sparse"}
        if "moments" in kept:  # that it has any says that it holds numbers
            kept["moments"] = {}
        return _evened(kept, summary.rows.train)

    return with_facts(summary, bare)


def merged_bins(bins: list[Bin], min_count: int) -> list[Bin]:
    """Join neighbouring bins of a calibration curve, until none has 1 to `min_count` − 1 of an outcome."""

    def is_small(one: Bin) -> bool:
        hits = round(one.rows * one.observed)
        return any(0 < count < min_count for count in (hits, one.rows - hits))

    merged: list[Bin] = []
    for one in bins:
        merged.append(one)
        while len(merged) > 1 and (
            is_small(merged[-2]) or (one is bins[-1] and is_small(merged[-1]))
        ):
            pair = merged.pop(), merged.pop()
            rows = sum(part.rows for part in pair)
            predicted = sum(part.rows * part.predicted for part in pair) / rows
            observed = sum(round(part.rows * part.observed) for part in pair) / rows
            merged.append(Bin(rows=rows, predicted=min(predicted, 1), observed=observed))
    return [] if any(map(is_small, merged)) else merged


def _evened(facts: dict[str, Any], rows: int) -> dict[str, Any]:
    """Categories keep their names, and all get one count: the rest of the rows may be a small cell."""
    if not (named := facts.get("categories")):
        return facts
    return facts | {"categories": dict.fromkeys(named, max(rows // len(named), FEWEST_ROWS_NAMED))}
