"""Starting, resuming and opening runs. The commands call these too."""

from pathlib import Path
from typing import Any

from sarto.engines import Launch, engine_for
from sarto.progress import announcing, following
from sarto.runs import Run, open_run
from sarto_core.config import Config, compose, flatten, parse_overrides, with_settings
from sarto_core.config.settings import merge, read_settings
from sarto_core.errors import RunError, UserError
from sarto_core.run_folder import RunFolder

RESUME_KEYS = (
    "rounds",
    "quorum",
    "deadline",
    "eval_every",
    "device",
    "threads",
    "engine.workers",
    "engine.dir",
    "engine.wait",
    "train.lr",
    "data.path",
    "partition.path",
)


def run(
    *overrides: str, config: str | Path | None = None, progress: bool = True, **values: Any
) -> Run:
    """Train one federation.

    Settings come from the YAML file `config`, then from `overrides` such as `"train.lr=0.1"`, then
    from `values` such as `rounds=5` or `train={"lr": 0.1}`. Raises `UserError` for wrong settings
    or data, and `RunError` for a run that stopped and can be resumed.
    """
    from_file = read_settings(Path(config)) if config else {}
    checked = compose(merge(from_file, parse_overrides(overrides) | flatten(values)))
    with announcing(progress):
        launch = engine_for(checked)
    folder = RunFolder.create(checked)
    try:
        return _finish(folder, checked, launch, progress)
    except UserError:
        folder.discard_if_untrained()
        raise


def resume(path: str | Path, *overrides: str, progress: bool = True, **values: Any) -> Run:
    """Go on from the last checkpoint or, with more `rounds`, train a finished run further."""
    folder = RunFolder.open(path)
    settings = parse_overrides(overrides) | flatten(values)
    config = with_settings(folder.config(), settings)
    if fixed := [key for key in settings if key not in RESUME_KEYS]:
        raise UserError(
            f"{fixed[0]} cannot change in a run that has begun. Start a new run, or change only "
            f"{', '.join(RESUME_KEYS)}."
        )
    if config.rounds < (done := len(folder.history())):
        raise UserError(f"rounds={config.rounds}: the run has trained {done}. Give at least that.")
    results = folder.results()
    if results["status"] == "finished" and results["rounds"] == config.rounds:
        if settings.keys() - {"rounds"}:
            raise UserError(f"{folder.path} is finished. Add rounds=N to train it further.")
        return Run(folder)
    with announcing(progress):
        launch = engine_for(config)
    with folder.locked():
        before = folder.config()
        folder.write_config(config)
    try:
        return _finish(folder, config, launch, progress)
    except UserError:
        folder.write_config(before)
        folder.write_results(results)
        raise


def load(path: str | Path) -> Run:
    return open_run(path)


def _finish(folder: RunFolder, config: Config, launch: Launch, progress: bool) -> Run:
    way_on = f"To go on: sarto resume {folder.path}"
    try:
        with following(folder, config.rounds, progress):
            launch(folder)
    except RunError as error:
        raise RunError(f"{error}\n{way_on}") from error
    except KeyboardInterrupt:
        raise KeyboardInterrupt(way_on) from None
    return Run(folder)
