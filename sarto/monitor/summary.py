"""The table and the sentence with which a run ends."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sarto_core.evaluation.summary import ResultSummary, Scale
from sarto_core.names import printable
from sarto_core.privacy import coverage
from sarto_core.report.defences import at_most
from sarto_core.report.onboarding import gains_of_batches
from sarto_core.runs.folder import rounds_played

_COLUMNS = {"alone": "alone", "global": "shared", "federated": "own", "final": "final"}
_MOST_ROWS = 300


def print_results(results: Mapping[str, Any], console: Console) -> None:
    """Print the table of scores, and the sentences that sum it up."""
    metric, clients, summary = results["metric"], results["clients"], results["summary"]
    overview, scale = ResultSummary(results), Scale(metric)
    outcomes = {
        name: conclusion.value
        for name, conclusion in overview.conclusions.items()
        if overview.compared
    }
    roles = [role for role in _COLUMNS if role in summary]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("client", overflow="fold")
    for title in ("rows", *(_COLUMNS[role] for role in roles)):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("final is", no_wrap=True)
    table.add_column("against alone" if overview.compared else "", no_wrap=True)
    for name, client in list(clients.items())[:_MOST_ROWS]:
        scores = [client["test"].get(role, {}).get(metric) for role in roles]
        table.add_row(
            Text(printable(name)),
            f"{sum(client['rows'].values()):,}",
            *(scale.plain(score) for score in scores),
            _COLUMNS.get(client["chosen"], "not told"),
            outcomes.get(name, "").removesuffix(" to tell") if client["honest"] else "attacker",
        )
    if len(clients) > _MOST_ROWS:
        table.add_row(f"{len(clients) - _MOST_ROWS:,} more in results.json")
    table.add_section()
    for label, key in (("mean", "mean"), ("worst tenth", "worst_decile")) if roles else ():
        table.add_row(label, "", *(scale.plain(summary[role][metric][key]) for role in roles))
    title = f"Test {metric.replace('_', ' ')} after {rounds_played(results)} rounds of "
    folds = f", over {overview.folds} folds" * (overview.folds > 1)
    if not console.is_terminal:
        console.width = 200  # a file or a pipe has no edge to fold names at
    if results.get("models", True):
        console.print(Text(title + printable(results["algorithm"]) + folds), table, sep="\n")
    console.print(Text(f"\n{overview.headline} {overview.average}".rstrip()), soft_wrap=True)
    if onboarding := results["details"].get("onboarding"):
        console.print(Text(printable(gains_of_batches(onboarding, scale))), soft_wrap=True)
    if (privacy := results["details"].get("privacy")) and privacy["epsilon"] is not None:
        spent = (
            f"Privacy: ε = {at_most(privacy['epsilon'])} at most, with δ = {privacy['delta']:g}."
        )
        if alone := privacy.get("epsilon_colluding"):
            spent += f" If all other clients collude with the server, ε = {at_most(alone)}."
        console.print(Text(f"{spent} {coverage(clients.values())}"), soft_wrap=True)
