"""Opens the data that a configuration names. For the client side and the front door only."""

from pathlib import Path

from sarto_core.config import Config
from sarto_core.config.data import TableData
from sarto_core.data.benchmarks.source import BenchmarkSource
from sarto_core.data.rows import Source
from sarto_core.errors import UserError


def open_source(config: Config) -> Source:
    if isinstance(config.data, TableData):
        from sarto_core.data.tables.source import TableSource

        return TableSource(config)
    return BenchmarkSource(config)


def open_site_source(config: Config, name: str, path: str | Path) -> Source:
    """The one client `name`, whose rows are at `path`. `config.data.path` is never opened."""
    if isinstance(config.data, TableData):
        from sarto_core.data.tables.source import SiteSource

        return SiteSource(config, name, Path(path))
    raise UserError(f"data={config.data.name} is not a site's own data. Choose data=table.")
