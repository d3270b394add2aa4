"""A comparison as one self-contained page: its table, and the learning curves."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from sarto.experiments.ranking import Row
from sarto.experiments.tables import TITLES, by_scenario, cells, columns
from sarto_core.evaluation.summary import Scale
from sarto_core.report.charts import PALETTE, Line, line_chart
from sarto_core.report.page import Section, note, page, table
from sarto_core.runs.folder import RunFolder

_HOW_TO_READ = (
    "Scores are means over honest clients, then mean ± standard deviation over seeds. Methods are "
    "ranked by their own model (federated); final is the model that each client chose, which may be "
    "the one it trained alone. Settings were picked on validation rows, for alone too. A lead is the "
    "mean difference from one method in the same seeds, ± its standard error."
)


def comparison_page(rows: Sequence[Row], failed: Mapping[str, str]) -> str:
    """Make a comparison's HTML page."""
    methods = dict.fromkeys(row.method for row in rows if row.runs)
    colours = {method: PALETTE[n % len(PALETTE)] for n, method in enumerate(methods)}
    sections, shown = [], columns(rows)
    for number, (heading, block) in enumerate(by_scenario(rows).items()):
        titles, *lines = ([texts[n] for n in shown] for texts in (TITLES, *map(cells, block)))
        body = table(titles, lines)
        curves = [
            Line(row.method, points, colours[row.method])
            for row in block
            if (points := _curve(row))
        ]
        if curves:
            label = f"Validation {block[0].metric.replace('_', ' ')} of the federated models"
            body += line_chart(curves, "Round", label, wide=True)
        sections.append(Section(f"scenario-{number}", heading[:1].upper() + heading[1:], body))
    if failed:
        listed = table(["Cell", "Why"], failed.items(), words=True)
        body = listed + note("Give the same command again to retry them.")
        sections.append(Section("failed", "Cells that failed", body))
    return page("Comparison", _HOW_TO_READ, sections)


def _curve(row: Row) -> list[tuple[float, float]]:
    """The mean over seeds."""
    factor = Scale(row.metric).factor if row.metric else 1
    by_round: dict[int, list[float]] = {}
    for path in row.runs:
        for record in RunFolder(path).history():
            if (score := record["val"].get("federated", {}).get(row.metric)) is not None:
                by_round.setdefault(record["round"], []).append(factor * score)
    return [(number, fmean(scores)) for number, scores in sorted(by_round.items())]
