"""The sections on test scores and calibration."""

from statistics import fmean

import numpy as np

from sarto_core.evaluation.results import MOST_BINS
from sarto_core.evaluation.summary import Conclusion, Scale, scored_rows
from sarto_core.report.charts import GREY, MOST_NAMED, Line, line_chart
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, folded, note, paragraph, side_by_side, table
from sarto_core.tasks import all_metrics

_ROLES = {"alone": "alone", "global": "shared", "federated": "own", "final": "final"}


def by_client(facts: Facts) -> Section | None:
    """Tabulate each client's test scores."""
    summary, scale = facts.summary, facts.summary.scale
    if not (roles := _roles(facts)):
        return None
    columns = {
        "Client": list(summary.clients),
        "Test rows": [f"{scored_rows(c, summary.folds):,}" for c in summary.clients.values()],
    }
    for role in roles:
        scores = [summary.score(name, role) for name in summary.clients]
        columns[_ROLES[role].capitalize()] = [scale.score(score) for score in scores]
    columns["Final is"] = [_ROLES.get(client["chosen"], "-") for client in summary.clients.values()]
    if summary.compared:
        gains = [
            None if outcome is Conclusion.KEPT else summary.gains.get(name)
            for name, outcome in summary.conclusions.items()
        ]
        columns["Gain"] = [scale.gain(gain.value) if gain else "-" for gain in gains]
        columns["95% interval"] = [(gain and scale.interval(gain)) or "-" for gain in gains]
        columns["Verdict"] = [outcome.value for outcome in summary.conclusions.values()]
    body = table(list(columns), zip(*columns.values(), strict=True))
    if len(summary.clients) > MOST_NAMED:
        body = folded(f"Show all {len(summary.clients):,} clients", body)
    body += note(
        "“Alone” is trained on the client's own rows only, “shared” is the one model of the whole "
        "federation, and “own” is the model that the federation made for this client. “Final” is "
        "the one to use. " + _how_scored(facts)
    )
    return Section("clients", f"Test {scale.name}" + " by client" * (not facts.client), body)


def by_model(facts: Facts) -> Section | None:
    """Tabulate each model's mean score in every metric."""
    if not (roles := _roles(facts)):
        return None
    clients, rows = facts.summary.clients.values(), []
    for metric in facts.schema.metrics:
        scale = Scale(metric)
        scores = [[c["test"].get(role, {}).get(metric) for c in clients] for role in roles]
        defined = [[score for score in by_metric if score is not None] for by_metric in scores]
        name = scale.name[0].upper() + scale.name[1:]
        meaning = all_metrics()[metric].meaning.format(*facts.schema.classes)
        means = (scale.score(fmean(score) if score else None) for score in defined)
        rows.append([f"{name} ({meaning})", *means])
    body = table(["Score", *(_ROLES[role].capitalize() for role in roles)], rows)
    if len(clients) > 1:
        body += note("Means over the clients whose test rows define the score.")
    return Section("scores", "All test scores", body)


def calibration(facts: Facts) -> Section | None:
    """Plot predicted probabilities against the shares that came true."""
    clients, classes = facts.summary.clients.values(), facts.schema.classes
    bins = [point for client in clients for point in client.get("calibration", [])]
    if not bins or not classes:
        return None
    bins.sort(key=lambda point: point["predicted"])
    rows, *shares = np.array([[b["rows"], b["predicted"], b["observed"]] for b in bins]).T
    group = ((np.cumsum(rows) - rows / 2) * MOST_BINS // rows.sum()).astype(int)
    predicted, observed = (
        [
            100 * float(np.average(share[group == g], weights=rows[group == g]))
            for g in np.unique(group)
        ]
        for share in shares
    )
    top = max(*predicted, *observed)
    lines = [
        Line(
            "final models" if len(clients) > 1 else "final model",
            [*zip(predicted, observed, strict=True)],
        ),
        Line("perfect", [(0, 0), (top, top)], GREY, dashed=True),
    ]
    event = f"“{classes[1]}”" if len(classes) == 2 else "the predicted class"
    text = paragraph(
        f"Test rows are grouped by the probability that they were given for {event}. On the dashed "
        "line, a probability of 20% comes true for 20% of rows. Below it, the model promises too much."
    )
    text += note(f"From {rows.sum():,.0f} test rows. Points of few rows scatter by chance.")
    if thresholds := [c["threshold"] for c in clients if c.get("threshold") is not None]:
        low, high = f"{min(thresholds):.1%}", f"{max(thresholds):.1%}"
        above = low if low == high else f"the client's own threshold, from {low} to {high}"
        text += paragraph(f"A row is predicted as {event} when its probability is above {above}.")
    chart = line_chart(lines, "Predicted probability, %", "Came true, %")
    return Section("calibration", "Can the probabilities be trusted?", side_by_side(chart, text))


def _how_scored(facts: Facts) -> str:
    if facts.schema.left_out:
        return (
            "All but “alone” were scored as they are for a client that they have never seen, and "
            "“alone” on folds of its own rows. The model that a client keeps has then adapted to it."
        )
    if (folds := facts.summary.folds) > 1:
        return (
            f"Each row was scored once, by models that were fitted on the other {folds - 1} of {folds} "
            "folds. The model that a client keeps has then used all its rows."
        )
    return "It was chosen on validation rows, so another may do better on test rows."


def _roles(facts: Facts) -> list[str]:
    clients = facts.summary.clients.values()
    return [role for role in _ROLES if any(role in client["test"] for client in clients)]
