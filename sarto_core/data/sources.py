"""Opens the data that a configuration names. For the client side and the front door only."""

from collections.abc import Mapping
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
from sarto_core.config.user_data import CustomData, ImagesData, LeafData
from sarto_core.data.datasets.source import BenchmarkSource
from sarto_core.data.datasets.views import DigitSource, LinearSource
from sarto_core.data.rows import FederatedDataset
from sarto_core.data.samples.site import SitePool
from sarto_core.data.samples.source import PoolSource
from sarto_core.data.staging import require_staged_data, staged_tables
from sarto_core.errors import UserError


def open_dataset(config: Config) -> FederatedDataset:
    """Open the data of all the clients of a simulation."""
    require_staged_data(config)
    if isinstance(config.data, TableData):
        from sarto_core.data.tables.source import TableSource

        return TableSource(config, staged_tables(config))
    if isinstance(config.data, LinearViews):
        return LinearSource(config, config.data)
    if isinstance(config.data, DigitViews):
        return DigitSource(config, config.data)
    return _open_pool(config)


def open_site_dataset(
    config: Config,
    name: str,
    path: str | Path,
    secret: str | None = None,
    local: Mapping[str, Any] | None = None,
    share_labels: bool = True,
    fewest: int = 1,
) -> FederatedDataset:
    """Open the one client `name`, whose rows are at `path`. `config.data.path` is never opened.

    `secret` is the file of `sarto join --secret`, and `local` has that command's `data.*` settings.
    No value is named that under `fewest` rows hold.
    """
    if isinstance(config.data, TableData):
        from sarto_core.data.tables.site import PrivateSiteSource, SiteSource

        source = PrivateSiteSource if config.private else SiteSource
        return source(
            config, name, Path(path), secret, local, share_labels=share_labels, fewest=fewest
        )
    if isinstance(config.data, BenchmarkData):
        raise UserError(
            f"data={config.data.name} is not a site's own data. Choose data=table or images."
        )
    if not isinstance(config.partition, Natural):
        raise UserError(
            "A site's rows are its own, and cannot be partitioned. Leave partition out."
        )
    data = config.data.model_copy(update={"path": str(path)})
    own_config = config.model_copy(update={"data": data})
    return SitePool(own_config, name, _open_pool, share_labels=share_labels, fewest=fewest)


def _open_pool(config: Config, site: str | None = None) -> PoolSource:
    rowwise = site is not None and config.private
    match config.data:
        case ImagesData():
            from sarto_core.data.images.source import ImageSource

            return ImageSource(config, site)
        case ShakespeareData():
            from sarto_core.data.datasets.shakespeare import ShakespeareSource

            return ShakespeareSource(config, config.data)
        case LeafData():
            from sarto_core.data.samples.leaf import leaf_pool

            return PoolSource(config, leaf_pool(config.data, rowwise=rowwise), site)
        case CustomData():
            from sarto_core.data.samples.custom import custom_pool

            return PoolSource(config, custom_pool(config.data, site, rowwise=rowwise), site)
    return BenchmarkSource(config)
