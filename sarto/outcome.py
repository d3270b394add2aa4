"""The table and the sentence with which a run ends."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sarto_core.metrics import LOWER_IS_BETTER, goodness
from sarto_core.names import printable

_COLUMNS = {"alone": "alone", "global": "shared", "federated": "own", "final": "final"}
_MOST_ROWS = 300


def print_outcome(results: Mapping[str, Any], console: Console) -> None:
    metric, clients, summary = results["metric"], results["clients"], results["summary"]
    roles = [role for role in _COLUMNS if role in summary]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("client", overflow="fold")
    for title in ("rows", *(_COLUMNS[role] for role in roles)):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("final is", no_wrap=True)
    for name, client in list(clients.items())[:_MOST_ROWS]:
        scores = [client["test"].get(role, {}).get(metric) for role in roles]
        table.add_row(
            Text(printable(name)),
            f"{sum(client['rows'].values()):,}",
            *(_number(metric, score) for score in scores),
            _COLUMNS[client["chosen"]],
        )
    if len(clients) > _MOST_ROWS:
        table.add_row(f"{len(clients) - _MOST_ROWS:,} more in results.json")
    table.add_section()
    for label, key in (("mean", "mean"), ("worst tenth", "worst_decile")):
        table.add_row(label, "", *(_number(metric, summary[role][metric][key]) for role in roles))
    title = f"Test {metric.replace('_', ' ')} after {results['rounds']} rounds of "
    console.print(Text(title + printable(results["algorithm"])), table, sep="\n")
    console.print(Text(f"\n{who_gained(results)}"), soft_wrap=True)


def who_gained(results: Mapping[str, Any]) -> str:
    metric = results["metric"]
    if "alone" not in results["summary"]:
        return "No client was trained alone (baseline=false), so there is no gain to report."
    scores = [
        (client["test"]["final"][metric], client["test"].get("alone", {}).get(metric))
        for client in results["clients"].values()
        if client["honest"]
    ]
    pairs = [pair for pair in scores if None not in pair]
    if not pairs:
        return f"No client has test rows on which {metric} is defined, so no gain can be shown."
    gains = [goodness(metric, final) - goodness(metric, alone) for final, alone in pairs]
    better, worse = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    final, alone = (_number(metric, fmean(column)) for column in zip(*pairs, strict=True))
    return (
        f"{better} of {len(pairs)} clients scored better with their final model than alone, "
        f"{len(pairs) - better - worse} the same and {worse} worse; "
        f"the mean {metric.replace('_', ' ')} went from {alone} to {final}."
    )


def _number(metric: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if metric in LOWER_IS_BETTER and abs(value) < 1e4 else f"{value:,.3f}"
