"""What the ServerApp answers without training: `sarto check` and `sarto describe`."""

from collections.abc import Callable
from typing import Any

from flwr.serverapp import Grid

from sarto_core.config import Config
from sarto_core.config.types import Deployed
from sarto_core.data.alignment import earlier_schema
from sarto_core.runs.folder import RunFolder
from server_app.clients.admission import form_federation
from server_app.clients.registration import Clients
from server_app.clients.remote import RemoteClients
from server_app.clients.statistics import summed_schema, with_scales
from server_app.describing.study import describe

Ask = Callable[[Grid, Config], dict[str, Any]]


def leave_answer(ask: Ask, grid: Grid, folder: RunFolder) -> None:
    """Leave an answer as the results of a folder in which nothing trains. Sites keep nothing of it."""
    with folder.logged():
        try:
            answer = ask(grid, folder.config())
        except Exception as error:
            folder.write_failure({}, error)
            raise
    folder.write_results({"status": "finished", **answer})


def _clients(grid: Grid, config: Config) -> Clients:
    engine = config.engine
    return RemoteClients(grid, engine) if isinstance(engine, Deployed) else Clients(grid)


def _register(grid: Grid, config: Config) -> dict[str, Any]:
    clients = _clients(grid, config)
    found, setup = clients.register_first(clients.setup_for(config))
    found = with_scales(clients, setup, found, earlier_schema(config))
    schema = summed_schema(clients, setup, found, form_federation(found, setup.config))
    summaries = {name: summary.model_dump(mode="json") for name, summary in found.summaries.items()}
    return {"summaries": summaries, "schema": schema.model_dump(mode="json")}


QUESTIONS: dict[str, Ask] = {
    "data": _register,
    "describe": lambda grid, config: {"described": describe(_clients(grid, config), config)},
}
"""By the run config's `check`."""
