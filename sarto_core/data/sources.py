"""Opens the data that a configuration names. For the client side and the front door only."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sarto_core.config import Config
from sarto_core.config.data import (
    BenchmarkData,
    DigitViews,
    LinearViews,
    Natural,
    ShakespeareData,
    TableData,
)
from sarto_core.config.own_data import CustomData, ImagesData, LeafData
from sarto_core.data.benchmarks.source import BenchmarkSource
from sarto_core.data.benchmarks.views import DigitSource, LinearSource
from sarto_core.data.pools.source import PoolSource
from sarto_core.data.rows import Source, Splits
from sarto_core.data.schema import Schema, Summary
from sarto_core.data.staged import require_staged_data, staged_tables
from sarto_core.errors import UserError


def open_source(config: Config) -> Source:
    require_staged_data(config)
    if isinstance(config.data, TableData):
        from sarto_core.data.tables.source import TableSource

        return TableSource(config, staged_tables(config))
    if isinstance(config.data, LinearViews):
        return LinearSource(config, config.data)
    if isinstance(config.data, DigitViews):
        return DigitSource(config, config.data)
    return _open_pool(config)


def open_site_source(
    config: Config,
    name: str,
    path: str | Path,
    secret: str | None = None,
    own: Mapping[str, Any] | None = None,
) -> Source:
    """The one client `name`, whose rows are at `path`. `config.data.path` is never opened.

    `secret` is the file of `sarto join --secret`, and `own` has that command's `data.*` settings.
    """
    if isinstance(config.data, TableData):
        from sarto_core.data.tables.site import PrivateSiteSource, SiteSource

        source = PrivateSiteSource if config.private else SiteSource
        return source(config, name, Path(path), secret, own)
    if isinstance(config.data, BenchmarkData):
        raise UserError(
            f"data={config.data.name} is not a site's own data. Choose data=table or images."
        )
    if not isinstance(config.partition, Natural):
        raise UserError("A site's rows are its own, and cannot be dealt. Leave partition out.")
    if config.data.limit:
        raise UserError("data.limit samples all clients' rows together. Leave it out.")
    data = config.data.model_copy(update={"path": str(path)})
    return _SitePool(config.model_copy(update={"data": data}), name)


def _open_pool(config: Config, site: str | None = None) -> PoolSource:
    match config.data:
        case ImagesData():
            from sarto_core.data.image_files.source import ImageSource

            return ImageSource(config, site)
        case ShakespeareData():
            from sarto_core.data.benchmarks.shakespeare import ShakespeareSource

            return ShakespeareSource(config, config.data)
        case LeafData():
            from sarto_core.data.samples.leaf import leaf_pool

            return PoolSource(config, leaf_pool(config.data), site)
        case CustomData():
            from sarto_core.data.samples.custom import custom_pool

            return PoolSource(config, custom_pool(config.data, site), site)
    return BenchmarkSource(config)


class _SitePool:
    """Its errors go to a server, and a file's name may be a patient's. So the cause stays here."""

    def __init__(self, config: Config, name: str) -> None:
        self.names, self._kind = [name], config.data.name
        with self._discreetly():
            self._source = _open_pool(config, name)

    def summary(self, client: str) -> Summary:
        with self._discreetly():
            return self._source.summary(client)

    def rows(self, client: str, schema: Schema) -> Splits:
        with self._discreetly():
            return self._source.rows(client, schema)

    @contextmanager
    def _discreetly(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(
                f"This site cannot use its data as this run's data={self._kind}. Its own log says why."
            ) from error
