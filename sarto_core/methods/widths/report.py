"""The report section on what each width of a nested model gives, and costs."""

from markupsafe import Markup

from sarto_core.evaluation.summary import Scale
from sarto_core.report.charts import Line, line_chart
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, note, side_by_side, table


def scores_by_width(facts: Facts) -> Section | None:
    """Plot the test score against the width, the number of parameters and the latency."""
    details = facts.details
    if not (scores := details.get("widths")):
        return None
    scale, seconds = Scale(facts.results["metric"]), facts.results["seconds"]["latency"]
    costs = {
        "Width": {p: float(p) for p in scores},
        "Parameters, thousands": {p: details["parameters"][p] / 1000 for p in scores},
        "Milliseconds for one row": {p: 1000 * seconds[p] for p in scores},
    }
    label = f"Test {scale.name}" + ", %" * scale.is_share
    heights = [scale.factor * score for score in scores.values()]
    charts: list[Markup] = []
    for name, cost in costs.items():
        points = sorted(zip(cost.values(), heights, strict=True))
        charts.append(line_chart([Line("a slice", points)], name, label, wide=not charts))
    rows = [
        [
            p,
            f"{height:.4g}",
            f"{details['parameters'][p]:,}",
            f"{1000 * seconds[p]:.2g}",
            len(details["tiers"][p]),
        ]
        for p, height in zip(scores, heights, strict=True)
    ]
    titles = ["Width", label, "Parameters", "Milliseconds for one row", "Clients of this width"]
    body = charts[0] + side_by_side(*charts[1:]) + table(titles, rows)
    body += note(
        "All widths are slices of one model, scored on the test rows of the clients that could run "
        "them all. Times are from the server's processor."
    )
    return Section("widths", "Each width", body)
