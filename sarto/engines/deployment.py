"""`engine=deployment`: submits the run to the SuperLink that `sarto serve` keeps up."""

import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from sarto.deploy.status import await_server, server_status
from sarto.engines import Launch
from sarto.engines.submitted import recording, wait_for_end
from sarto.flower import launch
from sarto_core.config import Config
from sarto_core.config.types import Deployed
from sarto_core.data.schema import Schema, Summary
from sarto_core.errors import RunError
from sarto_core.runs.deployment import DeploymentFolder, Submission, refuse_server_paths
from sarto_core.runs.folder import RunFolder
from sarto_core.waiting import is_locked, wait_until

_SECONDS_TO_STOP = 30
_SECONDS_TO_NOTICE = 3


def prepare(config: Config) -> Launch:
    """Check that the server is running, and return the function that submits a run to it."""
    return partial(_launch, served=_served(config))


def register_clients(config: Config) -> tuple[dict[str, Summary], Schema]:
    """Return what each site says of its rows, and the schema that they give. Nothing is trained."""
    answer = ask(config, check="data")
    summaries = {name: Summary.model_validate(said) for name, said in answer["summaries"].items()}
    return summaries, Schema.model_validate(answer["schema"])


def ask_sites(run: RunFolder, client: str, file: str) -> dict[str, Any]:
    """Return the client's outputs for its `file`, with the help of the peers that are online now."""
    config = run.config()
    impatient = config.model_copy(update={"engine": config.engine.model_copy(update={"wait": 0})})
    question = {"run": str(run.path), "client": client, "file": file}
    return ask(impatient, predict=json.dumps(question))


def ask(config: Config, **run_config: str) -> dict[str, Any]:
    """Return the ServerApp's answer to a question for which nothing is trained."""
    from sarto.monitor.progress import show_progress

    served = _served(config)
    with tempfile.TemporaryDirectory(prefix="ask", dir=served.flower_home) as scratch:
        folder = RunFolder(scratch)
        folder.write_config(config)
        with show_progress(folder, config.rounds, shown=True):
            _launch(folder, served, **run_config)
        return folder.results()


def _served(config: Config) -> DeploymentFolder:
    assert isinstance(config.engine, Deployed)
    refuse_server_paths(config)
    served = DeploymentFolder.open(config.engine.dir)
    await_server(served)
    return served


def _launch(folder: RunFolder, served: DeploymentFolder, **run_config: str) -> None:
    status = await_server(served)
    with (
        recording(folder),
        tempfile.TemporaryDirectory(prefix="run", dir=served.flower_home) as scratch,
    ):
        submission = Submission(scratch)
        control = launch.Control(Path(scratch), launch.served_environment(served))

        def serving() -> bool:
            now = server_status(served)
            return now is not None and now.started == status.started

        def require_server() -> None:
            if not serving():
                raise RunError(f"The server stopped. Start it again: sarto serve {served.path}")

        def submit() -> str:
            try:
                return control.submit(
                    {"resume": str(folder.path), "submission": scratch} | run_config
                )
            except RunError:
                wait_until(lambda: not serving(), _SECONDS_TO_NOTICE)
                require_server()
                raise

        def check() -> None:
            if died := submission.started.exists() and not is_locked(submission.app_lock):
                # It dies with the SuperLink too, a moment before the server notices.
                wait_until(
                    lambda: folder.results()["status"] != "running" or not serving(),
                    _SECONDS_TO_NOTICE,
                )
            require_server()
            if died:
                raise RunError(f"The ServerApp's process died. See {served.log_file}.")

        try:
            with FileLock(submission.caller_lock):
                wait_for_end(folder, control, submit(), check, served.log_file)
        finally:
            wait_until(lambda: not is_locked(submission.app_lock), _SECONDS_TO_STOP)
