"""`sarto describe`: Table 1 of a study, on any engine."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sarto.engines import engine_for
from sarto.in_memory import holds_rows, staging
from sarto.monitor.progress import show_notices
from sarto_core.config import Config, compose, flatten, parse_overrides
from sarto_core.config.data import NO_TARGET
from sarto_core.config.settings import merge, read_settings
from sarto_core.errors import UserError
from sarto_core.names import name_some
from sarto_core.runs.folder import RunFolder
from sarto_core.storage import FORMAT, write_text

CSV, PAGE = "describe.csv", "describe.html"
_OF_TRAINING = Config.model_fields.keys() - {
    *("data", "partition", "split", "seed", "init", "clients", "out", "format"),
    *("engine", "secure", "privacy", "quorum", "deadline", "threads"),
}


def describe(*overrides: str, config: str | Path | None = None, **values: Any) -> dict[str, Any]:
    """Describe each column of a table: for all clients together, and for each that allows it.

    It takes the settings and the `data` of `sarto.run`, and returns what `sarto describe --json`
    prints. With `out`, it writes `describe.csv` and `describe.html` there.
    """
    rows = values.pop("data") if holds_rows(values.get("data")) else None
    given = parse_overrides(overrides) | flatten(values)
    settings = {"data": "table"} | merge(read_settings(Path(config)) if config else {}, given)
    with ExitStack() as stack:
        stage = None if rows is None else stack.enter_context(staging(rows))
        if settings["data"] != "table" or (stage and stage.kind != "table"):
            raise UserError("Only a table can be described. Give data=table, or DataFrames.")
        if settings.get("privacy", "none") != "none":
            raise UserError(
                "A description has no noise, so ε would not cover it. Leave privacy out."
            )
        if not settings.get("data.target") and not settings.get("init"):
            settings["data.target"] = NO_TARGET
        checked = compose(stage.settings(settings) if stage else settings)
        if stage:
            stage.fill(checked)
        if checked.out:
            _make_folder(Path(checked.out))
        with show_notices(shown=True):
            described: dict[str, Any] = {"format": FORMAT} | _ask(checked)
    if unused := [key for key in settings if key.partition(".")[0] in _OF_TRAINING]:
        described["warnings"].append(f"A description has no use for {name_some(unused)}.")
    if checked.out:
        from sarto_core.evaluation.coefficients import write_csv
        from sarto_core.report.table_one import csv_rows, describe_page

        write_csv(Path(checked.out, CSV), csv_rows(described))
        write_text(Path(checked.out, PAGE), describe_page(described))
    return described


def _make_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"out: cannot make the folder {out} ({error.strerror}). Name another."
        ) from error


def _ask(config: Config) -> dict[str, Any]:
    if config.engine.name == "deployment":
        from sarto.engines.deployment import ask

        return ask(config, check="describe")["described"]
    launch = engine_for(config)
    # The workers of a cluster see `out` and the working directory, and not this machine's TMPDIR.
    shared = (config.out or ".") if getattr(config.engine, "address", None) else None
    with tempfile.TemporaryDirectory(prefix=".describe", dir=shared) as scratch:
        folder = RunFolder(scratch)
        folder.write_config(config)
        launch(folder, check="describe")
        return folder.results()["described"]
