"""Starting, resuming and opening runs. The commands call these too."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sarto.engines import Launch, engine_for
from sarto.in_memory import holds_rows, model_settings, remember, staging
from sarto.monitor.progress import show_notices, show_progress
from sarto.runs import Run, open_run
from sarto.staging_copy import StagingCopy
from sarto_core.config import Config, compose, flatten, parse_overrides, with_settings
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.compatibility import check_parts
from sarto_core.config.settings import merge, read_settings
from sarto_core.data.staging import is_staged, require_staged_data
from sarto_core.errors import RunError, UserError
from sarto_core.runs.folder import RunFolder
from sarto_core.runs.pending_updates import has_all_rounds, note_pending_updates, pending_clients

RESUME_KEYS = (
    "rounds",
    "quorum",
    "deadline",
    "eval_every",
    "device",
    "threads",
    "engine.workers",
    "engine.address",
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
    from `values` such as `rounds=5` or `train={"lr": 0.1}`. `data` may be the data itself: a
    DataFrame, a torch dataset, a pair of arrays, or a mapping of client names to those. `model` may
    be a function that builds one. Raises `UserError` for wrong settings or data, and `RunError`
    for a run that stopped and can be resumed.
    """
    rows, factory = _take(values, "data", holds_rows), _take(values, "model", callable)
    from_file = read_settings(Path(config)) if config else {}
    settings = merge(from_file, parse_overrides(overrides) | flatten(values))
    if factory is not None:
        settings = model_settings(factory, merge(settings, {"model": "custom"}))
    if rows is None:
        return _start(compose(settings), progress)
    with staging(rows) as stage:
        checked = compose(stage.settings(settings))
        stage.fill(checked)
        return _start(checked, progress)


def resume(path: str | Path, *overrides: str, progress: bool = True, **values: Any) -> Run:
    """Go on from the last checkpoint or, with more `rounds`, train a finished run further.

    A run that was given its `data` or its `model` from Python takes them again.
    """
    folder = RunFolder.open(path)
    rows, factory = _take(values, "data", holds_rows), _take(values, "model", callable)
    settings = parse_overrides(overrides) | flatten(values)
    config = with_settings(folder.config(), settings)
    if factory is not None:
        remember(factory, config)
    if fixed := [key for key in settings if key not in RESUME_KEYS]:
        raise UserError(
            f"{fixed[0]} cannot change in a run that has begun. Start a new run, or change only "
            f"{', '.join(RESUME_KEYS)}."
        )
    if algorithm := AlgorithmFile.of_finished_run(config.algorithm.name):
        check_parts(config, algorithm)
    results = folder.results()
    if config.onboarding.batches:
        if config.rounds != folder.config().rounds:
            raise UserError(
                "rounds cannot change in a run with batches, whose clients train once. "
                f"Add clients with `sarto onboard {folder.path}`, or start a new run."
            )
    elif config.rounds < (done := len(folder.history())):
        raise UserError(f"rounds={config.rounds}: the run has trained {done}. Give at least that.")
    complete = has_all_rounds(results, config)
    if results["status"] == "finished" and complete and not pending_clients(results):
        if settings and results.get("converged"):
            logging.getLogger("sarto").warning("%s has converged, and needs no more rounds.", path)
        elif settings.keys() - {"rounds"}:
            raise UserError(f"{folder.path} is finished. Add rounds=N to train it further.")
        elif settings:
            logging.getLogger("sarto").warning(
                "%s has trained its %d rounds already. To go on, give more.", path, config.rounds
            )
        return Run(folder)
    if rows is None:
        require_staged_data(config)
        return _go_on(folder, config, progress)
    with staging(rows) as stage:
        config = stage.in_place_of(config)
        stage.fill(config)
        return _go_on(folder, config, progress)


def onboard(path: str | Path, *overrides: str, progress: bool = True, **values: Any) -> Run:
    """Admit the clients that a finished run does not have yet, as one batch or several.

    The run changes only once that has succeeded. `data` and `model` are as for `resume`.
    """
    folder = RunFolder.open(path)
    rows, factory = _take(values, "data", holds_rows), _take(values, "model", callable)
    settings = parse_overrides(overrides) | flatten(values)
    with folder.locked(), ExitStack() as stack:
        staging_copy = StagingCopy(folder, settings, RESUME_KEYS)
        config = staging_copy.config
        if factory is not None:
            remember(factory, config)
        if rows is None:
            require_staged_data(config)
        else:
            stage = stack.enter_context(staging(rows))
            config = stage.in_place_of(config)
            stage.fill(config)
        with show_notices(progress):
            launch = engine_for(config)
        way_on = f"{folder.path} is as it was. To go on, repeat the command."
        with staging_copy.opened(config) as copy:
            _follow(copy, launch, staging_copy.last_round, progress, way_on)
    note_pending_updates(folder)
    return Run(folder)


def load(path: str | Path, *, model: Callable[..., Any] | None = None) -> Run:
    """Open a run. `model` is the factory that the run was given, if no file holds it."""
    opened = open_run(path)
    if model is not None:
        remember(model, opened.config)
    return opened


def _take(values: dict[str, Any], key: str, is_object: Callable[[Any], bool]) -> Any:
    """Remove a value that is not a setting."""
    return values.pop(key) if is_object(values.get(key)) else None


def _start(checked: Config, progress: bool) -> Run:
    with show_notices(progress):
        launch = engine_for(checked)
    folder = RunFolder.create(checked)
    try:
        return _finish(folder, checked, launch, progress)
    except UserError:
        folder.discard_if_untrained()
        raise


def _go_on(folder: RunFolder, config: Config, progress: bool) -> Run:
    with show_notices(progress):
        launch = engine_for(config)
    with folder.locked():
        before, results = folder.config(), folder.results()
        folder.write_config(config)
    try:
        return _finish(folder, config, launch, progress)
    except UserError:
        folder.write_config(before)
        folder.write_results(results)
        raise


def _finish(folder: RunFolder, config: Config, launch: Launch, progress: bool) -> Run:
    way_on = f"To go on: sarto resume {folder.path}"
    if is_staged(config.data.path):
        way_on = f"To go on: sarto.resume({str(folder.path)!r}, data=...)"
    _follow(folder, launch, config.rounds * config.batch_count, progress, way_on)
    note_pending_updates(folder)
    return Run(folder)


def _follow(folder: RunFolder, launch: Launch, rounds: int, progress: bool, way_on: str) -> None:
    try:
        with show_progress(folder, rounds, progress):
            launch(folder)
    except RunError as error:
        raise RunError(f"{error}\n{way_on}") from error
    except KeyboardInterrupt:
        raise KeyboardInterrupt(way_on) from None
