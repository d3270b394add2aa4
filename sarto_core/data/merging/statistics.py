"""The schema's means and deviations, as a sum over clients.

At registration a client gives only rounded moments, which are enough to compare it with the others
and to draft the schema. The exact ones are then summed about the draft's means, which keeps a large
mean from swamping a small variance. In a masked run the rounded ones go to a referee, not the server.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.fields import StrictModel
from sarto_core.config.tables import ScaledFeature
from sarto_core.data.descriptions import Moments
from sarto_core.data.inputs import TableInputs
from sarto_core.data.merging.schemas import apart_in_target
from sarto_core.data.normalisation import column_key
from sarto_core.data.schema import Schema, Summary

Facts = dict[str, Any]
TERMS = 4
"""For each column: the rows, Σ(x − centre), Σ(x − centre)², and 1 unless all values are 0 or 1."""


class SummedColumn(StrictModel):
    """A column whose moments the server asks for."""

    name: str | None
    """`None` for the target."""
    centre: float
    without: list[str]
    """The clients that stand apart, and so do not count."""


def are_summed(config: Config) -> bool:
    """Say whether a run sums its statistics. Medians and a client's own schema need single ones."""
    return (
        config.aggregator.name == "mean" and not AlgorithmFile.named(config.algorithm.name).aligned
    )


def round_moments(moments: Moments) -> Moments:
    """Round moments to three digits of their deviation."""
    if not moments.std:
        return moments
    places = 2 - math.floor(math.log10(moments.std))
    coarse = {"mean": round(moments.mean, places), "std": round(moments.std, places)}
    return moments.model_copy(update=coarse)


def rounded(summary: Summary) -> Summary:
    """Return a summary whose moments are rounded."""

    def with_rounded(facts: Facts) -> Facts:
        if not facts.get("moments"):
            return facts
        return facts | {"moments": round_moments(Moments(**facts["moments"])).model_dump()}

    return with_facts(summary, with_rounded)


def with_facts(summary: Summary, change: Callable[[Facts], Facts]) -> Summary:
    """Return a summary in which `change` is applied to the facts of each column and of the target."""
    return with_named_facts(summary, lambda _, facts: change(facts))


def with_named_facts(summary: Summary, change: Callable[[str | None, Facts], Facts]) -> Summary:
    """The same, where `change` is also given the key that `facts_by_column` has."""
    description = dict(summary.description)
    if "target" in description:
        description["target"] = change(None, description["target"])
    else:
        description = change(None, description)
    if columns := description.get("columns"):
        description["columns"] = {n: change(column_key(n), facts) for n, facts in columns.items()}
    return summary.model_copy(update={"description": description})


def columns_to_sum(
    draft: Schema, summaries: Mapping[str, Summary], config: Config
) -> list[SummedColumn]:
    """List the columns whose scale in a new schema comes from the clients' rows."""
    if (
        not are_summed(config)
        or config.init
        or config.private
        or getattr(config.data, "declared", None)
    ):
        return []
    columns = []
    if isinstance(inputs := draft.inputs, TableInputs):
        for name, feature in inputs.features.items():
            if isinstance(feature, ScaledFeature):
                apart = [client for client, names in inputs.apart.items() if name in names]
                columns.append(SummedColumn(name=name, centre=feature.mean, without=apart))
    if not draft.classes and any(
        "moments" in facts_by_column(s).get(None, ()) for s in summaries.values()
    ):
        apart = apart_in_target(summaries, config)
        columns.append(SummedColumn(name=None, centre=draft.target_mean, without=apart))
    return columns


def terms_of(client: str, summary: Summary, columns: list[SummedColumn]) -> np.ndarray:
    """Return one client's term of the sum, with a row for each column."""
    terms, by_key = np.zeros((len(columns), TERMS)), facts_by_column(summary)
    for row, column in zip(terms, columns, strict=True):
        facts = by_key.get(None if column.name is None else column_key(column.name), {})
        moments = Moments(**facts.get("moments", {}))
        if moments.count and client not in column.without:
            count, gap = moments.count, moments.mean - column.centre
            row[:] = count, count * gap, count * (moments.std**2 + gap**2), not facts.get("binary")
    return terms


def with_totals(draft: Schema, columns: list[SummedColumn], totals: np.ndarray) -> Schema:
    """Return the schema with the means and deviations that the summed terms give."""
    features, changes = dict(getattr(draft.inputs, "features", {})), dict[str, Any]()
    for column, (count, gaps, squares, measured) in zip(columns, totals.tolist(), strict=True):
        if count < 1:
            continue
        mean, variance = (
            column.centre + gaps / count,
            squares / count - (gaps / count) * (gaps / count),
        )
        if not abs(mean) <= 1e100:
            continue
        std = math.sqrt(variance) if measured and variance > (1e-12 * mean) ** 2 else 1.0
        if column.name is None:
            changes = {"target_mean": mean, "target_std": std}
        else:
            features[column.name] = features[column.name].model_copy(
                update={"mean": mean, "std": std}
            )
    if features:
        changes["inputs"] = draft.inputs.model_copy(update={"features": features})
    return draft.model_copy(update=changes)


def facts_by_column(summary: Summary) -> dict[str | None, Facts]:
    """Return what a client says by each column's key, and under `None` for the target."""
    description = summary.description
    columns = ((column_key(name), facts) for name, facts in description.get("columns", {}).items())
    return dict([(None, description.get("target", description)), *columns])
