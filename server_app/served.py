"""The ServerApp under `sarto serve`, whether `sarto run`, `sarto check` or `flwr run` started it."""

import shlex
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

from filelock import FileLock
from flwr.serverapp import Grid

from sarto_core.config import compose, parse_overrides
from sarto_core.config.engines import Deployed
from sarto_core.deployment import Submission, is_locked, refuse_server_paths
from sarto_core.errors import RunError, UserError
from sarto_core.messages import Setup
from sarto_core.offers import note_offers
from sarto_core.run_folder import RunFolder
from server_app.attendance import Attendance
from server_app.driver import drive
from server_app.remote import RemoteGrid


def serve_run(grid: Grid, served: str, run_config: Mapping[str, str]) -> None:
    if resume := run_config.get("resume"):
        folder = RunFolder.open(resume)
    else:
        folder = _new_run(run_config.get("overrides", ""), served)
        print(f"Training in {folder.path}", flush=True)
    work = _call_roll_only if run_config.get("check") else drive
    if not run_config.get("submission"):
        work(_remote(grid, folder, served, lambda: True), folder)
        note_offers(folder)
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


def _call_roll_only(grid: Grid, folder: RunFolder) -> None:
    """Leaves the clients' summaries as the folder's results. Sites keep nothing of it."""
    config = folder.config()
    assert isinstance(config.engine, Deployed)
    with folder.logged():
        try:
            setup = Setup(start=uuid.uuid4().hex, config=config)
            roll = Attendance(grid, config.engine).call_roll(setup)
        except Exception as error:
            folder.write_failure({}, error)
            raise
    summaries = {name: own.model_dump(mode="json") for name, own in roll.summaries.items()}
    folder.write_results({"status": "finished", "summaries": summaries})
