"""Recognises the temporary folder in which `sarto.run` puts data that it is given from Python."""

from pathlib import Path

from sarto_core.config import Config
from sarto_core.config.data import Natural, TableData
from sarto_core.errors import UserError
from sarto_core.storage import read_json

PREFIX = "sarto-staged-"
CLIENTS = "clients.json"


def is_staged(path: str | None) -> bool:
    """Say whether a path is a folder of data that came from Python."""
    return Path(path or "").name.startswith(PREFIX)


def require_staged_data(config: Config) -> None:
    """Raise `UserError` if the run's data came from Python, and is gone."""
    if is_staged(config.data.path) and not Path(str(config.data.path)).exists():
        raise UserError(
            "This run's data came from Python, and no copy of it was kept. Give it again, in "
            "Python: sarto.resume(RUN, data=...), or sarto.run(..., data=...) for a new run."
        )


def staged_tables(config: Config) -> dict[str, Path] | None:
    """Return each client's file, where several DataFrames were staged: a name need not suit a file."""
    data, partition = config.data, config.partition
    assert isinstance(data, TableData)
    if not is_staged(config.data.path) or data.client_column or not isinstance(partition, Natural):
        return None
    from sarto_core.data.pipeline.partitions import sample_clients

    folder = Path(str(data.path))
    files = read_json(folder / CLIENTS)["clients"]
    if len(files) == 1 and (partition.clients or 1) > 1:
        return None
    kept = sample_clients(list(files), partition.clients, config.seed)
    return {name: folder / files[name] for name in kept}
