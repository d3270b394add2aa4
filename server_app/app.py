"""The ServerApp. Its run config has `overrides` for a new run, or `resume` for a run folder."""

import os
import shlex

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from sarto_core.config import compose, parse_overrides, with_settings
from sarto_core.config.data import BenchmarkData, Natural
from sarto_core.errors import UserError
from sarto_core.runs.deployment import SERVED
from sarto_core.runs.folder import RunFolder
from server_app.clients.registration import Clients
from server_app.questions import QUESTIONS, leave_answer
from server_app.run import run_server
from server_app.served import serve_run

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run or resume the federation that Flower's run config describes."""
    overrides, resume = (str(context.run_config.get(key, "")) for key in ("overrides", "resume"))
    if overrides and resume:
        raise UserError("The run config has both overrides and resume. Give one of them.")
    if served := os.environ.get(SERVED):
        serve_run(grid, served, {key: str(value) for key, value in context.run_config.items()})
        return
    nodes = (clients := Clients(grid)).count()
    if check := context.run_config.get("check"):
        leave_answer(QUESTIONS[str(check)], grid, RunFolder.open(resume))
        return
    if resume:
        run_server(grid, RunFolder.open(resume), clients.exchanges)
        return
    folder = _new_run(overrides, nodes)
    print(f"Training {nodes} clients in {folder.path}", flush=True)
    run_server(grid, folder, clients.exchanges)
    print(f"Finished: {folder.results_file}", flush=True)


def _new_run(overrides: str, nodes: int) -> RunFolder:
    settings = parse_overrides(shlex.split(overrides))
    by_flags = settings.keys() & {"engine.workers", "engine.address"}
    if settings.setdefault("engine", "simulation") != "simulation" or by_flags:
        raise UserError("Under `flwr run`, Flower's own flags set the engine. Leave engine out.")
    config = compose(settings)
    if "partition.clients" not in settings:
        # A user's own clients are never sampled down to Flower's default number of nodes.
        if isinstance(config.data, BenchmarkData) or not isinstance(config.partition, Natural):
            config = with_settings(config, {"partition.clients": nodes})
    elif config.partition.clients != nodes:
        raise UserError(
            f"partition.clients={config.partition.clients}, but Flower started {nodes} nodes. "
            f"Leave it out, or pass --federation-config 'num-supernodes={config.partition.clients}'."
        )
    return RunFolder.create(config)
