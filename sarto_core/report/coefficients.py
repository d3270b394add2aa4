"""The section on a linear model's coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from sarto_core.evaluation.coefficients import FILE, INTERCEPT
from sarto_core.report.charts import PALETTE, Interval
from sarto_core.report.facts import Facts
from sarto_core.report.forest import forest_chart
from sarto_core.report.page import Section, folded, note, number, paragraph, table, with_interval
from sarto_core.tasks import task_of

_MOST_DRAWN, _MOST_LISTED = 50, 400
Row = Mapping[str, Any]


def coefficients(facts: Facts) -> Section | None:
    """Plot and list the coefficients."""
    if not (rows := facts.coefficients):
        return None
    ratio = task_of(facts.schema).family().ratio
    keys = ("ratio", "ratio_low", "ratio_high") if ratio else ("estimate", "low", "high")
    drawn = [row for row in rows if row["term"] != INTERCEPT and row[keys[0]] is not None]
    clearest = sorted(drawn, key=lambda row: -abs(row["estimate"] / (row["se"] or 1)))[:_MOST_DRAWN]
    body = paragraph(_introduction(facts, rows))
    if drawn:
        marks = [_mark(row, keys) for row in drawn if row in clearest]
        label = f"{(ratio or 'coefficient').capitalize()}, with its 95% interval"
        body += forest_chart(marks, label, 1 if ratio else 0, ratios=bool(ratio))
    remarks = [
        "A number's figure is for one unit of it, and a category's is against its reference.",
        f"The plot has the {_MOST_DRAWN} clearest of {len(drawn):,} terms."
        * (len(drawn) > _MOST_DRAWN),
        "A term without figures is a sum of earlier ones, or separates the outcomes."
        * any(r["estimate"] is None for r in rows),
        f"All are in {FILE}.",
    ]
    body += folded("Show the table", _table(rows, ratio)) + note(" ".join(filter(None, remarks)))
    return Section("coefficients", "Coefficients", body)


def _introduction(facts: Facts, rows: Sequence[Row]) -> str:
    whose = "this client's own" if facts.client else "the shared"
    alone = facts.algorithm and len(facts.algorithm.parts) == 1
    text = (
        f"These are {whose} coefficients of the {'model' if alone else 'linear part of the model'}."
    )
    if facts.config.private:
        return f"{text} They have privacy noise, and no intervals."
    if any(row["p"] is not None for row in rows):
        return text
    if all(row["se"] is None for row in rows):
        return f"{text} There are too many for standard errors."
    text += " They are shrunk, so the intervals are credible intervals and there are no p-values."
    return text + " For those, set algorithm=glm algorithm.penalty=0." * (not facts.client)


def _name(row: Row) -> str:
    return f"{row['outcome']}: {row['term']}" if row["outcome"] else row["term"]


def _mark(row: Row, keys: Sequence[str]) -> Interval:
    value, low, high = (row[key] for key in keys)
    low = None if high is None else low
    return Interval(_name(row), value, low, high, PALETTE[0], with_interval(value, low, high))


def _table(rows: Sequence[Row], ratio: str | None) -> Markup:
    rows = rows[:_MOST_LISTED]
    columns = {
        "Term": map(_name, rows),
        "Against": (row["reference"] or "" for row in rows),
        "Estimate (95% interval)": (
            with_interval(r["estimate"], r["low"], r["high"]) for r in rows
        ),
        "Standard error": (number(row["se"]) for row in rows),
    }
    if ratio:
        ratios = ((row["ratio"], row["ratio_low"], row["ratio_high"]) for row in rows)
        columns[ratio.capitalize()] = (with_interval(*three) for three in ratios)
    if any(row["p"] is not None for row in rows):
        columns["p"] = (_p_value(row["p"]) for row in rows)
    if any(row["spread"] is not None for row in rows):
        columns["Deviation between clients"] = (number(row["spread"]) for row in rows)
    return table(list(columns), zip(*columns.values(), strict=True))


def _p_value(p: float | None) -> str:
    return "-" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"
