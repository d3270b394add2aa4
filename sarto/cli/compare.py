"""`sarto compare`, `sarto partition` and `sarto tensorboard`."""

from pathlib import Path
from typing import Annotated

import typer

from sarto.cli.run import RunPath
from sarto_core.errors import RunError

commands = typer.Typer()


@commands.command()
def compare(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=V1,V2]...", help="Such as algorithm=local,ditto seed=0,1,2."),
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A comparison file.")] = None,
    jobs: Annotated[
        int | None, typer.Option(help="Cells at a time; one a core by default.")
    ] = None,
    tune: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Pick this key on validation rows.")
    ] = None,
    show: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Give each value of this key a row.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="METHOD", help="Show each row's paired lead over this.")
    ] = None,
) -> None:
    """Run methods over settings and seeds, and rank them in one table."""
    from sarto.experiments import comparison

    try:
        done = comparison.compare(
            *overrides or (),
            config=config,
            jobs=jobs,
            tune=tune or (),
            show=show or (),
            against=against,
        )
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Give the same command again to go on.") from None
    print(f"{done}\nThe table as CSV, LaTeX and a page: {done.path}")
    if done.failed:
        cell, why = next(iter(done.failed.items()))
        raise RunError(
            f"{len(done.failed)} of the cells failed (see cells.csv). The first, {cell}: {why}"
        )


@commands.command()
def partition(
    folder: RunPath,
    to: Annotated[Path, typer.Option(metavar="FILE", help="A new .csv or .csv.gz.")],
) -> None:
    """Write which rows each client had, as a CSV for partition=file."""
    from sarto.experiments.partitions import write_partition

    print(f"Wrote {write_partition(folder, to):,} rows to {to}")


@commands.command()
def tensorboard(
    folder: Annotated[
        Path, typer.Argument(metavar="RUN", help="A run's or a comparison's folder.")
    ],
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the runs end.")] = False,
) -> None:
    """Write the history as TensorBoard events."""
    from sarto.monitor.tensorboard import write_events

    print(f"To see it: tensorboard --logdir {write_events(folder, follow=follow)}")
