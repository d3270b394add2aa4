"""A public data set, dealt to simulated clients."""

import hashlib
from pathlib import Path

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import Natural, PartitionFile, Rotation
from sarto_core.data import partitions
from sarto_core.data.benchmarks.cache import load_pool
from sarto_core.data.benchmarks.catalogue import BENCHMARKS
from sarto_core.data.images import ImageInputs
from sarto_core.data.rows import Rows, Splits
from sarto_core.data.schema import RowCounts, Schema, Summary
from sarto_core.data.splits import TEST, TRAIN, VAL, assign_splits
from sarto_core.errors import UserError
from sarto_core.seeds import stream


class BenchmarkSource:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._benchmark = BENCHMARKS[config.data.name]
        self._check_split()
        self._pool, self._checksum = load_pool(config.data.name, self._benchmark, config.data.path)
        self._listed_splits: np.ndarray | None = None
        self._parts = self._partition()
        self.names = list(self._parts)

    def summary(self, client: str) -> Summary:
        train, val, test = self.row_numbers(client)
        pool = self._pool
        _, height, width, channels = pool.images.shape
        mean, std = self._benchmark.mean, self._benchmark.std
        inputs = ImageInputs(height=height, width=width, channels=channels, mean=mean, std=std)
        held = zip(*np.unique(pool.labels[train], return_counts=True), strict=True)
        content = b"/".join([self._checksum.encode(), *(r.tobytes() for r in (train, val, test))])
        return Summary(
            rows=RowCounts(train=len(train), val=len(val), test=len(test)),
            fingerprint=hashlib.sha256(content).hexdigest(),
            labels={pool.classes[label]: int(count) for label, count in held},
            description={"kind": "image", "inputs": inputs.model_dump(), "classes": pool.classes},
        )

    def rows(self, client: str, schema: Schema) -> Splits:
        return Splits._make(
            Rows(self._turn(client, self._pool.images[numbers]), self._pool.labels[numbers])
            for numbers in self.row_numbers(client)
        )

    def row_numbers(self, client: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The client's training, validation and test rows, as numbers in the pool."""
        rows, split, seed = self._parts[client], self._config.split, self._config.seed
        owners = self._pool.owners if split.group else None
        if self._listed_splits is None:
            groups = None if owners is None else owners[rows]
            sides = assign_splits(len(rows), split, seed, client, groups=groups)
        else:
            sides = self._listed_splits[rows]
            if VAL not in sides:
                train = np.flatnonzero(sides == TRAIN)
                groups = None if owners is None else owners[rows[train]]
                only_val = split.model_copy(update={"test": 0.0})
                sides[train] = assign_splits(len(train), only_val, seed, client, groups=groups)
        return rows[sides == TRAIN], rows[sides == VAL], rows[sides == TEST]

    def _check_split(self) -> None:
        name, split = self._config.data.name, self._config.split
        owner = self._benchmark.owner_column
        if split.by not in ("random", "order"):
            raise UserError(f"split.by={split.by}: {name} has no dates. Use random or order.")
        if split.group not in (None, owner):
            fix = f"Use {owner}" if owner else "Leave it out"
            raise UserError(f"split.group={split.group}: {name} has no such column. {fix}.")
        if split.group and isinstance(self._config.partition, Natural):
            raise UserError(
                f"split.group={owner} would leave no rows to test: each client is one {owner}. "
                "Leave it out, or choose another partition."
            )

    def _partition(self) -> dict[str, np.ndarray]:
        partition, seed, pool = self._config.partition, self._config.seed, self._pool
        if isinstance(partition, PartitionFile):
            from sarto_core.data.partition_file import read_partition

            listed, owners, sides = read_partition(Path(partition.path), len(pool.labels))
            self._listed_splits = np.zeros(len(pool.labels), dtype=np.int8)
            self._listed_splits[listed] = sides
            kept = self._sample(len(listed))
            parts = partitions.by_owner(owners[kept], None, seed)
            if partition.clients not in (None, len(parts)):
                raise UserError(
                    f"{partition.path} lists {len(parts)} clients, but partition.clients (or the "
                    f"number of Flower nodes) is {partition.clients}. Make them equal."
                )
            return {name: listed[kept[rows]] for name, rows in parts.items()}
        kept = self._sample(len(pool.labels))
        if not isinstance(partition, Natural):
            parts = partitions.deal(pool.labels[kept], partition, seed)
        elif pool.owners is not None:
            parts = partitions.by_owner(pool.owners[kept], partition.clients, seed)
        else:
            raise UserError(
                f"partition=natural: {self._config.data.name} has no clients of its own. "
                "Choose dirichlet, iid, classes, quantity, rotation or file."
            )
        return {name: kept[rows] for name, rows in parts.items()}

    def _sample(self, count: int) -> np.ndarray:
        shuffled = stream(self._config.seed, "limit").permutation(count)
        return np.sort(shuffled[: self._config.data.limit])

    def _turn(self, client: str, images: np.ndarray) -> np.ndarray:
        partition = self._config.partition
        if not isinstance(partition, Rotation):
            return images
        degrees = 360 * (int(client) % partition.groups) / partition.groups
        if degrees % 90 == 0:
            return np.rot90(images, int(degrees // 90), axes=(1, 2)).copy()
        from scipy.ndimage import rotate

        return rotate(images, degrees, axes=(1, 2), reshape=False, order=1, mode="nearest")
