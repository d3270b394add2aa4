"""`sarto approve`: at a site, shows the study that is waiting, and approves it."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from sarto_core.errors import UserError

commands = typer.Typer()


@commands.command()
def approve(
    folder: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="The --dir of `sarto join`.")
    ] = Path("site"),
    yes: Annotated[bool, typer.Option("--yes", help="Approve it without asking.")] = False,
    no: Annotated[bool, typer.Option("--no", help="Decline it without asking.")] = False,
) -> None:
    """At a site: show the study that the server asks for, and approve or decline it."""
    from client_app.study.wording import as_text
    from sarto.deploy import approval

    if yes and no:
        raise UserError("--yes and --no are two answers. Give one.")
    answers = []

    def ask(words: Mapping[str, str]) -> bool:
        print(as_text(words))
        if not (yes or no):
            print("Approve this study? [yes/no] ", end="", flush=True)
        answer = "yes" if yes else "no" if no else sys.stdin.readline().strip().lower()
        if answer not in ("y", "yes", "n", "no"):
            raise UserError("The study still waits. Answer yes or no, or give --yes or --no.")
        answers.append(answer[0] == "y")
        return answers[0]

    if approval.approve(folder, ask) is None:
        print(f"No study is waiting at {folder}.")
    else:
        print("Approved." if answers[0] else "Declined. Run this again to change your answer.")
