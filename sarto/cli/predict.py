"""`sarto predict`, `evaluate`, `export` and `report`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from sarto_core.errors import UserError

AnyRun = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run folder, a client's folder or a site's folder.")
]
Client = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Whose model to use. Not needed where there is only one."),
]
Width = Annotated[
    float | None,
    typer.Option(metavar="P", help="Use this slice of a nested model, such as FjORD's."),
]
Rows = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", help="A table; an image, or a folder or manifest of them; a .npy or .npz."
    ),
]
Peers = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=FILE",
        help="After Cordial learning: a peer's side of the same rows. Repeatable.",
    ),
]

At = Annotated[
    float | None,
    typer.Option(metavar="TIME", help="For survival: the time by which to give a risk."),
]

commands = typer.Typer()


@commands.command()
def predict(
    run: AnyRun,
    file: Rows,
    client: Client = None,
    width: Width = None,
    peer: Peers = None,
    at: At = None,
) -> None:
    """Print a CSV row for each input row: the prediction, then each class's probability."""
    from sarto.runs import open_run

    predictions = open_run(run).predict(client, file, width=width, peers=_by_name(peer), at=at)
    from sarto.inference.predictions import write_csv

    write_csv(predictions, sys.stdout.buffer)


@commands.command()
def evaluate(
    run: AnyRun,
    file: Rows,
    client: Client = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
    width: Width = None,
    peer: Peers = None,
    at: At = None,
) -> None:
    """Score a client's final model on new labelled rows."""
    from sarto.runs import open_run

    scores = open_run(run).evaluate(client, file, width=width, peers=_by_name(peer), at=at)
    if as_json:
        print(json.dumps(scores))
        return
    from sarto_core.evaluation.summary import Scale

    for name, value in scores.items():
        print(f"{name:18} {value if name == 'rows' else Scale(name).plain(value)}")


@commands.command()
def export(
    run: AnyRun,
    to: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    client: Client = None,
    width: Width = None,
    at: At = None,
) -> None:
    """Write a client's final model, with its preprocessing, to run without sarto."""
    from sarto.runs import open_run

    folder = open_run(run).export(client, to, width=width, at=at)
    print(f"Exported to {folder}. Its README.md shows how to run it.")


@commands.command()
def report(run: AnyRun) -> None:
    """Write report.html again. At a site, also write privacy.html: all that has left it."""
    from sarto.runs import is_site, open_run, privacy_report, site_models

    if is_site(run) and not site_models(run):
        print(privacy_report(run))
        return
    print(open_run(run).report())
    if is_site(run):
        typer.echo(f"For the privacy officer: {privacy_report(run)}", err=True)


def _by_name(peers: list[str] | None) -> dict[str, str]:
    files: dict[str, str] = {}
    for peer in peers or ():
        name, _, file = peer.partition("=")
        if not file or name in files:
            raise UserError(f"--peer {peer}: give each peer once, as --peer NAME=FILE.")
        files[name] = file
    return files
