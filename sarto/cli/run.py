"""`sarto run`, `sarto resume` and `sarto onboard`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from sarto.runs import Run

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as algorithm=fedavg rounds=10."),
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="A YAML file of settings.")
]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]

commands = typer.Typer()


@commands.command()
def run(overrides: Overrides = None, config: ConfigFile = None) -> None:
    """Train one federation, and show each client whether it gained."""
    from sarto import api

    _show(api.run(*overrides or (), config=config))


@commands.command()
def resume(folder: RunPath, overrides: Overrides = None) -> None:
    """Go on from the last checkpoint; with rounds=N, train a finished run further."""
    from sarto import api

    _show(api.resume(folder, *overrides or ()))


@commands.command()
def onboard(folder: RunPath, overrides: Overrides = None) -> None:
    """Admit new clients to a finished run. Its earlier clients train no more."""
    from sarto import api

    _show(api.onboard(folder, *overrides or ()))


def _show(finished: "Run") -> None:
    from rich.console import Console

    from sarto.monitor.summary import print_results

    print_results(finished.results, Console(highlight=False))
    if (report := finished.path / "report.html").exists():
        print(f"Report: {report}")
    print(f"Run folder: {finished.path}")
