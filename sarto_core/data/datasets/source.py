"""A public data set, partitioned among simulated clients."""

import hashlib
from dataclasses import dataclass

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import Natural
from sarto_core.data.datasets.catalogue import BENCHMARKS
from sarto_core.data.datasets.loading import load_pool
from sarto_core.data.inputs import ImageInputs
from sarto_core.data.samples.pool import Pool
from sarto_core.data.samples.source import PoolSource
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError


@dataclass(frozen=True)
class _Mapped:
    images: np.ndarray

    def read(self, numbers: np.ndarray) -> np.ndarray:
        return self.images[numbers]

    def marks(self, numbers: np.ndarray) -> np.ndarray:
        return numbers


class PublishedSource(PoolSource):
    """A data set whose classes are published, and whose files have a checksum."""

    never_changes = True

    def __init__(self, config: Config, pool: Pool, checksum: str) -> None:
        super().__init__(config, pool)
        self._checksum = checksum

    def _classes(self, client: str) -> list[str]:
        return self._pool.classes

    def _fingerprint(self, splits: tuple[np.ndarray, ...]) -> str:
        marks = (self._pool.x.marks(numbers).tobytes() for numbers in splits)
        return hashlib.sha256(b"/".join([self._checksum.encode(), *marks])).hexdigest()

    def _targets(self, numbers: np.ndarray, schema: Schema) -> np.ndarray:
        return self._pool.y[numbers]


class BenchmarkSource(PublishedSource):
    """A public data set of images."""

    def __init__(self, config: Config) -> None:
        name, group = config.data.name, config.split.group_column
        benchmark = BENCHMARKS[name]
        if group not in (None, owner := benchmark.owner_column):
            fix = f"Use {owner}" if owner else "Leave it out"
            raise UserError(f"split.group={group}: {name} has no such column. {fix}.")
        if group and isinstance(config.partition, Natural):
            raise UserError(
                f"split.group={owner} would leave no rows to test: each client is one {owner}. "
                "Leave it out, or choose another partition."
            )
        decoded, checksum = load_pool(name, benchmark, config.data.path)
        _, height, width, channels = decoded.images.shape
        inputs = ImageInputs(
            height=height, width=width, channels=channels, mean=benchmark.mean, std=benchmark.std
        )
        x, owners = _Mapped(decoded.images), decoded.owners
        groups = owners if group else None
        super().__init__(
            config, Pool(inputs, x, decoded.labels, decoded.classes, owners, groups), checksum
        )
