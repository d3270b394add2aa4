"""The sections that reviewers ask for: validation with intervals, columns that matter, and survival."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from markupsafe import Markup

from sarto_core.evaluation.summary import Scale
from sarto_core.evaluation.validation import MEASURES, combine
from sarto_core.report.charts import GREY, MOST_NAMED, PALETTE, Interval
from sarto_core.report.facts import Facts
from sarto_core.report.forest import forest_chart
from sarto_core.report.page import (
    Section,
    folded,
    note,
    paragraph,
    side_by_side,
    table,
    with_interval,
)
from sarto_core.report.small_charts import bar_chart, survival_chart
from sarto_core.tasks import task_of
from sarto_core.tasks.measures import FEWEST_EVENTS, SLOPE

_MOST_COLUMNS, _INK = 15, "#1c2530"
Estimates = Mapping[str, Mapping[str, Any]]


def validation(facts: Facts) -> Section | None:
    """Show discrimination and calibration by client, and combined."""
    clients = {name: client.get("estimates", {}) for name, client in facts.summary.clients.items()}
    if not (names := [n for n in MEASURES if any(n in found for found in clients.values())]):
        return None
    combined, labels = (
        combine(facts.results["clients"].values()),
        [MEASURES[n].label for n in names],
    )
    body = paragraph(_what_was_tested(facts))
    if combined:
        body += table(["", *labels], _combined_rows([combined.get(name) for name in names]))
        plotted = (name for name in dict.fromkeys((names[0], SLOPE)) if name in combined)
        body += side_by_side(*(_forest(name, clients, combined[name]) for name in plotted))
    rows = [
        [client, *(_cell(found.get(name), "value", "low", "high") for name in names)]
        for client, found in clients.items()
    ]
    by_client = table(["Client", *labels], rows)
    body += folded(f"Show all {len(rows):,} clients", by_client) if combined else by_client
    remarks = [
        "Brackets hold 95% intervals. A perfect calibration has a slope of 1 and an intercept of 0; a "
        "slope under 1 means that predictions are too extreme.",
        f"A client needs {2 * FEWEST_EVENTS} test rows, and {FEWEST_EVENTS} of each outcome.",
        "“At a further client” is a 95% prediction interval." * bool(combined),
        _horizon(facts),
    ]
    return Section("validation", "Validation", body + note(" ".join(filter(None, remarks))))


def by_target(facts: Facts) -> Section | None:
    """Tabulate the scores of each of several targets."""
    reports = [client.get("targets", {}) for client in facts.summary.clients.values()]
    if not (facts.schema.target and any(reports)):
        return None
    scales, rows = [Scale(metric) for metric in ("auroc", "auprc", "log_loss")], []
    for target in facts.schema.target.labels:
        scores = [report[target] for report in reports if target in report]
        defined = (
            [one[s.metric] for one in scores if one.get(s.metric) is not None] for s in scales
        )
        means = (s.score(fmean(v) if v else None) for s, v in zip(scales, defined, strict=True))
        rows.append([target, f"{len(scores):,}", *means])
    body = table(["Target", "Clients", *(scale.name for scale in scales)], rows)
    return Section("targets", "Scores by target", body + note("Means of the final models' scores."))


def importance(facts: Facts) -> Section | None:
    """Show the columns that move the final models' predictions most."""
    reports = [c["importance"] for c in facts.summary.clients.values() if c.get("importance")]
    if not reports:
        return None
    shares: Counter[str] = Counter()
    for report in reports:
        shares.update({name: share / len(reports) for name, share in report.items()})
    text = paragraph(
        "Each column was shuffled among a client's rows, and its bar is its share of how far the final "
        "model's predictions then moved" + ", as a mean over the clients" * (len(reports) > 1) + "."
    )
    text += note(
        "It shows what the model uses, and not what causes the outcome. Alike columns share a bar."
    )
    chart = bar_chart(dict(shares.most_common(_MOST_COLUMNS)), "Which columns matter")
    return Section("importance", "Which columns matter", side_by_side(chart, text))


def survival(facts: Facts) -> Section | None:
    """Plot the Kaplan–Meier curves."""
    return survival_section(
        facts.details.get("survival"), getattr(facts.config.data, "target", None)
    )


def survival_section(curves: Mapping[str, Any] | None, time: str | None) -> Section | None:
    """Plot the curves of all rows and of the clients, with the rows at risk."""
    if not (curves and curves["all"]):
        return None
    points = curves["all"][:: 1 + len(curves["all"]) // 9]
    rows = [
        ["Free of the event", *(f"{point['survival']:.1%}" for point in points)],
        ["At risk, rounded", *(f"{point['at_risk']:,}" for point in points)],
    ]
    body = survival_chart(curves["all"], curves["clients"], time or "Time")
    body += table([time or "Time", *(f"{point['time']:,g}" for point in points)], rows)
    body += note(
        "Kaplan–Meier estimates on a grid that all clients share, with a 95% band for all rows. A curve "
        "has a point only after five more events. A client is drawn if it allows that."
    )
    return Section("survival", "Survival", body)


def _what_was_tested(facts: Facts) -> str:
    if facts.schema.left_out:
        return (
            "Each client's rows were predicted by a model that was fitted without that client, before "
            "any adapting. This shows how well the model travels."
        )
    whose = "The final model was" if facts.client else "Each client's final model was"
    return f"{whose} tested on rows of that client which it had not been fitted on."


def _horizon(facts: Facts) -> str:
    horizon = getattr(task_of(facts.schema), "horizon", None)
    return f"The Brier score is of the risk by the time {horizon:,g}." if horizon else ""


def _cell(estimate: Mapping[str, Any] | None, *keys: str) -> str:
    return with_interval(*(estimate[key] for key in keys)) if estimate else "-"


def _combined_rows(combined: Sequence[Mapping[str, Any] | None]) -> list[list[str]]:
    def further(one: Mapping[str, Any] | None) -> str:
        shown = one and one["new_low"] is not None and _cell(one, "value", "new_low", "new_high")
        return shown.partition(" (")[2].rstrip(")") if shown else "-"

    return [
        ["Combined by random effects", *(_cell(one, "value", "low", "high") for one in combined)],
        ["At a further client", *map(further, combined)],
        ["Variation beyond chance, I²", *(f"{one['i2']:.0%}" if one else "-" for one in combined)],
        ["Clients", *(f"{one['clients']:,}" if one else "-" for one in combined)],
    ]


def _forest(name: str, clients: Mapping[str, Estimates], combined: Mapping[str, Any]) -> Markup:
    def mark(label: str, one: Mapping[str, Any], colour: str, ends: str = "") -> Interval:
        three = one["value"], one[f"{ends}low"], one[f"{ends}high"]
        return Interval(label, *three, colour, with_interval(*three))

    rows = [
        mark(client, found[name], PALETTE[0]) for client, found in clients.items() if name in found
    ]
    if len(rows) > MOST_NAMED:
        rows.sort(key=lambda row: -(row.value or 0))
    summary = [mark("Combined", combined, _INK)]
    summary += [mark("A further one", combined, GREY, "new_")] * (combined["new_low"] is not None)
    measure = MEASURES[name]
    return forest_chart(rows, measure.label, measure.ideal, wide=False, summary=summary)
