"""`sarto.compare`."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sarto.engines import cores
from sarto.experiments.sweeps import read_sweep
from sarto.experiments.trials import expand
from sarto.monitor.progress import show_notices
from sarto_core.errors import UserError, suggest
from sarto_core.storage import write_text

if TYPE_CHECKING:
    import pandas as pd

    from sarto.experiments.scheduler import Job
    from sarto.runs import Run


class Comparison:
    """The result of a sweep: its ranked rows, and its runs."""

    def __init__(self, path: Path, jobs: Sequence["Job"], against: str | None = None) -> None:
        from sarto.experiments.ranking import rank

        self.path = path
        self.rows = rank(jobs, against)
        self.failed = {str(job.cell): job.failure for job in jobs if job.failure}
        """Why each failed cell failed."""
        self._jobs = jobs

    def __str__(self) -> str:
        from sarto.experiments.tables import as_text

        return as_text(self.rows)

    @property
    def runs(self) -> dict[str, "Run"]:
        """The runs of all finished cells, also those whose setting was not picked."""
        from sarto.runs import Run

        return {str(job.cell): Run(job.folder) for job in self._jobs if job.finished}

    def table(self) -> "pd.DataFrame":
        """Return the ranked rows as a DataFrame."""
        import pandas as pd

        from sarto.experiments.tables import as_records

        return pd.DataFrame(as_records(self.rows))

    def write(self) -> None:
        """Write the table in each format, and the page, to the comparison's folder."""
        from sarto.experiments import page, ranking, tables

        files = {
            "table.txt": str(self),
            "table.csv": tables.as_csv(tables.as_records(self.rows)),
            "table.tex": tables.as_latex(self.rows),
            "cells.csv": tables.as_csv(ranking.cell_records(self._jobs)),
            "report.html": page.comparison_page(self.rows, self.failed),
        }
        for name, text in files.items():
            write_text(self.path / name, text)


def compare(
    *overrides: str,
    config: str | Path | None = None,
    jobs: int | None = None,
    tune: Collection[str] = (),
    show: Collection[str] = (),
    against: str | None = None,
    progress: bool = True,
    **values: Any,
) -> Comparison:
    """Run a sweep, such as `compare("algorithm=local,ditto", seed=[0, 1, 2])`, and rank it.

    Swept `algorithm.*`, `aggregator.*` and `train.*` keys are picked on validation rows, unless
    `show` names them; other keys get a block of rows for each value, unless `tune` names them.
    `against` is the method over which each row's lead is taken, seed by seed.
    """
    sweep = read_sweep(overrides, values, Path(config) if config else None)
    folders = [grid.pop("out", []) for grid in (sweep.common, sweep.given)]
    out, *others = folders[1] or folders[0] or ["runs/compare"]
    if others:
        raise UserError(
            "out names the one folder of a comparison. Put quotes around a comma in it."
        )
    if jobs is not None and jobs < 1:
        raise UserError(f"--jobs {jobs}: give at least 1.")
    cells = expand(sweep, tune, [*show, *sweep.show])
    against, methods = against or sweep.against, dict.fromkeys(cell.method for cell in cells)
    if against and against not in methods:
        raise UserError(f"against: {against} is not a row's method. {suggest(against, methods)}")
    engines = {cell.config.engine.name for cell in cells}
    if "deployment" in engines:
        raise UserError(
            "A comparison must read the data, to know that a finished cell still holds. Use "
            "engine=local, or start each run of the deployment with `sarto run`."
        )
    path = Path(out).expanduser().absolute()
    if path.exists() and not (path / "cells").is_dir() and (path.is_file() or any(path.iterdir())):
        raise UserError(
            f"out: {path} holds something other than a comparison. Choose another folder."
        )

    from sarto.experiments.scheduler import Scheduler, plan

    with show_notices(progress):
        planned = plan(cells, path)
        Scheduler(planned, jobs or (cores() if engines == {"local"} else 1)).run()
    comparison = Comparison(path, planned, against)
    comparison.write()
    return comparison
