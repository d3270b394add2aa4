"""The `sarto` command. A command imports what it needs when it is called, not before."""

import atexit
import gc
import pkgutil
import signal
import sys
from importlib import import_module

import click
import typer

from sarto_core import __version__
from sarto_core.errors import RunError, UserError

app = typer.Typer(
    help="Personalised federated learning: every client ends with a model of its own.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in pkgutil.iter_modules(__path__):
    app.add_typer(import_module(f"{__name__}.{module.name}").commands)


@app.callback(invoke_without_command=True)
def options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(f"sarto {__version__}")
        raise typer.Exit


def main() -> None:
    """Run the command. It exits with 0, or 2 for wrong input, 1 for a failed run, 130 if interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    atexit.register(gc.freeze)  # else Python spends over half a second on collecting torch
    command = typer.main.get_command(app)
    try:
        with command.make_context("sarto", sys.argv[1:]) as context:
            command.invoke(context)
    except click.exceptions.Exit as end:
        sys.exit(end.exit_code)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (UserError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except KeyboardInterrupt as interruption:
        print(f"Interrupted. {interruption}".strip(), file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:  # as in `sarto list | head`
        sys.stdout = None
        sys.exit(1)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
