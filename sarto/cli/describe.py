"""`sarto describe`."""

import json
import sys

import typer

from sarto.cli.check import AsJson
from sarto.cli.run import ConfigFile, Overrides

commands = typer.Typer()


@commands.command()
def describe(
    overrides: Overrides = None, config: ConfigFile = None, as_json: AsJson = False
) -> None:
    """Table 1: each column, for all clients together and side by side. out=DIR writes CSV and a page."""
    from sarto import description
    from sarto_core.names import printable

    described = description.describe(*overrides or (), config=config)
    if as_json:
        print(json.dumps(described, indent=1))
    else:
        from rich import box
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        from sarto_core.report.table_one import LEGEND, overview

        console = Console(highlight=False)
        console.width = console.width if console.is_terminal else 250
        for titles, *rows in overview(described):
            table = Table(box=box.SIMPLE_HEAD, show_edge=False)
            for number, title in enumerate(titles):
                table.add_column(Text(printable(title)), justify="right" if number else "left")
            for row in rows:
                table.add_row(*(Text(printable(cell)) for cell in row))
            console.print(table, "")
        console.print(Text(LEGEND), soft_wrap=True)
    for warning in described["warnings"]:
        print(f"Warning: {printable(warning)}", file=sys.stderr)
