"""`sarto check`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from sarto.cli.run import ConfigFile, Overrides

AsJson = Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")]
SchemaDraft = Annotated[
    Path | None,
    typer.Option("--write-schema", metavar="FILE", help="Write a draft of data.schema."),
]

commands = typer.Typer()


@commands.command()
def check(
    overrides: Overrides = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
    draft: SchemaDraft = None,
) -> None:
    """Read the data and train nothing: columns, classes, rows for each client, and warnings."""
    from sarto_core.config import compose, parse_overrides
    from sarto_core.config.settings import merge, read_settings

    checked = compose(
        merge(read_settings(config) if config else {}, parse_overrides(overrides or ()))
    )

    from rich.console import Console

    from sarto.check import check, print_report, write_draft
    from sarto.monitor.progress import show_notices
    from sarto_core.names import printable

    with show_notices(shown=True):
        report = check(checked)
    if draft:
        write_draft(report, draft)
    if as_json:
        print(json.dumps(report, indent=1))
    else:
        print_report(report, Console(highlight=False))
    for warning in report["warnings"]:
        print(f"Warning: {printable(warning)}", file=sys.stderr)
