"""The ServerApp under `sarto serve`, whether `sarto run`, `sarto check` or `flwr run` started it."""

import json
import shlex
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock
from flwr.serverapp import Grid

from sarto_core.config import Config, compose, parse_overrides
from sarto_core.config.types import Deployed
from sarto_core.errors import RunError, UserError
from sarto_core.runs.deployment import Submission, refuse_server_paths
from sarto_core.runs.folder import RunFolder
from sarto_core.runs.pending_updates import note_pending_updates
from sarto_core.waiting import is_locked
from server_app.predicting import ask_sites
from server_app.questions import QUESTIONS, leave_answer
from server_app.run import run_server
from server_app.transport.remote_grid import RemoteGrid


def serve_run(grid: Grid, served: str, run_config: Mapping[str, str]) -> None:
    """Run, check or predict with the real clients of the deployment in `served`."""
    if resume := run_config.get("resume"):
        folder = RunFolder.open(resume)
    else:
        folder = _new_run(run_config.get("overrides", ""), served)
        print(f"Training in {folder.path}", flush=True)
    work: Callable[[Grid, RunFolder], object] = run_server
    if check := run_config.get("check"):
        work = partial(leave_answer, QUESTIONS[check])
    elif question := run_config.get("predict"):
        work = partial(leave_answer, partial(_predict, **json.loads(question)))
    if not run_config.get("submission"):
        work(_remote(grid, folder, served, lambda: True), folder)
        note_pending_updates(folder)
        print(f"Finished: {folder.results_file}", flush=True)
        return
    # The run ends with the command that started it, however that ends.
    submission = Submission(run_config["submission"])
    if not is_locked(submission.caller_lock):
        return
    with FileLock(submission.app_lock):
        submission.started.touch()
        try:
            work(_remote(grid, folder, served, lambda: is_locked(submission.caller_lock)), folder)
        except KeyboardInterrupt:
            raise RunError("The command that started the run has ended.") from None


def _new_run(overrides: str, served: str) -> RunFolder:
    settings = parse_overrides(shlex.split(overrides))
    if settings.setdefault("engine", "deployment") != "deployment":
        raise UserError("This SuperLink has real clients. Leave engine out.")
    settings.setdefault("engine.dir", served)
    config = compose(settings)
    refuse_server_paths(config)
    return RunFolder.create(config)


def _remote(grid: Grid, folder: RunFolder, served: str, wanted: Callable[[], bool]) -> RemoteGrid:
    config = folder.config()
    if not isinstance(config.engine, Deployed) or not Path(served).samefile(config.engine.dir):
        raise UserError(f"{folder.path} is not a run of the federation in {served}.")
    return RemoteGrid(grid, config.quorum, config.engine.wait, wanted)


def _predict(grid: Grid, config: Config, run: str, client: str, file: str) -> dict[str, Any]:
    return ask_sites(grid, RunFolder.open(run), client, file)
