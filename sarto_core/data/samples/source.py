"""A pool of rows, dealt to clients and split within each."""

import hashlib
import json
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import Natural, PartitionFile, Rotation, Split
from sarto_core.config.groups import general_default
from sarto_core.config.user_data import OwnData
from sarto_core.data.descriptions import Moments
from sarto_core.data.inputs import ImageInputs
from sarto_core.data.merging.samples import PoolFacts, require_fit
from sarto_core.data.pipeline import partitions
from sarto_core.data.pipeline.content_split import (
    Marks,
    SplitRule,
    hash_numbers,
    hash_texts,
    moved_rows,
    numbered_copies,
    repeated,
    split_by_content,
    tells_apart,
)
from sarto_core.data.pipeline.earlier_split import EarlierSplit
from sarto_core.data.pipeline.position_split import TEST, TRAIN, VAL, assign_splits
from sarto_core.data.rows import FederatedDataset, Rows, Splits
from sarto_core.data.samples.labels import class_places
from sarto_core.data.samples.row_file import RowView
from sarto_core.data.samples.sample_set import Pool
from sarto_core.data.schema import RowCounts, Schema, Summary
from sarto_core.errors import UserError
from sarto_core.names import printable
from sarto_core.seeds import stream
from sarto_core.tasks import task_of

MOST_BYTES_HELD = 64 << 20
"""A larger split is not loaded: it is read batch by batch."""
_QUANTILES = 10


class PoolSource(FederatedDataset):
    """With `site`, the whole pool is that one client's."""

    never_changes = False
    """Such a pool is split by position, which holds the shares exactly."""

    def __init__(self, config: Config, pool: Pool, site: str | None = None) -> None:
        self._config, self._pool = config, pool
        self._sides = pool.sides if isinstance(config.partition, Natural) else None
        self._check_settings()
        in_order_by_class = pool.by_class and config.split.by != "random"
        self._by_position = (
            self.never_changes or in_order_by_class or config.split.follows == "position"
        )
        self._earlier = EarlierSplit(config)
        self._splits: dict[str, tuple[np.ndarray, np.ndarray, SplitRule]] = {}
        self._parts = {site: np.flatnonzero(pool.labelled)} if site else self._partition()
        self.names = list(self._parts)

    @property
    def pool(self) -> Pool:
        return self._pool

    def summary(self, client: str) -> Summary:
        if self._by_position and not (self.never_changes or self._config.private):
            self._check_positions(client)
        pool, splits = self._pool, self.row_numbers(client)
        train, val, test = splits
        labels, moments = None, None
        if pool.classes:
            held = zip(*np.unique(pool.y[train], return_counts=True), strict=True)
            labels = {pool.classes[label]: int(count) for label, count in held}
        elif len(train) and not self._config.private:
            moments = Moments(count=len(train), mean=pool.y[train].mean(), std=pool.y[train].std())
        facts = PoolFacts(
            kind=pool.inputs.kind,
            inputs=pool.inputs,
            classes=self._classes(client),
            moments=moments,
        )
        return Summary(
            rows=RowCounts(train=len(train), val=len(val), test=len(test)),
            fingerprint=self._fingerprint(splits),
            labels=labels,
            description=facts.model_dump(mode="json", exclude_none=True),
            warnings=[*pool.warnings, *map(printable, self._warnings(client, train, test))],
        )

    def rows(self, client: str, schema: Schema) -> Splits:
        sides, units, _ = self._split_of(client)
        groups = None if units is None else repeated(units)
        return Splits._make(
            Rows(
                self._inputs(client, numbers),
                self._targets(numbers, schema),
                groups=None if groups is None else groups[sides == side],
            )
            for side, numbers in enumerate(self.row_numbers(client))
        )

    def row_numbers(self, client: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The client's training, validation and test rows, as numbers in the pool."""
        rows, sides = self._parts[client], self._split_of(client)[0]
        return rows[sides == TRAIN], rows[sides == VAL], rows[sides == TEST]

    def split_rule(self, client: str) -> SplitRule | None:
        return self._split_of(client)[2]

    def _split_of(self, client: str) -> tuple[np.ndarray, np.ndarray | None, SplitRule | None]:
        """Each row's side, the unit that it stays with, and the rule that gave them."""
        if client in self._splits:
            return self._splits[client]
        pool, rows, config = self._pool, self._parts[client], self._config
        split, sides = config.split, np.full(len(rows), TRAIN, dtype=np.int8)
        if self._sides is not None:
            split, sides = split.model_copy(update={"test": 0.0}), self._sides[rows]
        drawn = (sides == TRAIN) & (VAL not in sides)
        units, rule = None if pool.groups is None else pool.groups[rows], None
        if self._by_position:
            sides[drawn] = self._split(client, rows[drawn], split)
            return sides, units, rule
        marks, rule = self._marks(client)
        sides[drawn], rule = split_by_content(
            marks.take(drawn), split, config.seed, client, rule, rowwise=config.private
        )
        self._splits[client] = sides, marks.units, rule
        return self._splits[client]

    def _marks(self, client: str) -> tuple[Marks, SplitRule]:
        pool, rows = self._pool, self._parts[client]
        content = pool.x.marks(rows).astype(np.uint64)
        if pool.classes:
            labels = hash_texts(name.casefold() for name in pool.classes)[pool.y[rows]]
        else:
            labels = hash_numbers(pool.y[rows])
        together = self._config.private or tells_apart(content, labels)
        rule = self._earlier.rule(client) or SplitRule(copies_together=together)
        groups = None if pool.groups is None else hash_texts(map(str.casefold, pool.groups[rows]))
        units = content if rule.copies_together else numbered_copies(content, labels, client)
        dates = None if pool.dates is None else pool.dates[rows]
        labelled = np.full(len(rows), True)
        return Marks(content, units if groups is None else groups, labelled, groups, dates), rule

    def _check_positions(self, client: str) -> None:
        """With `init`, rows that were split by position must still be where they were."""
        if not (before := self._earlier.rows(client)):
            return
        splits: tuple[np.ndarray, ...] = self.row_numbers(client)
        counts = before.counts
        if self._fingerprint(splits) == before.fingerprint:
            return
        if counts and self._config.split.by != "random":
            splits = tuple(np.split(np.concatenate(splits), np.cumsum(counts)[:-1]))
        if not counts or before.fingerprint != self._fingerprint(
            tuple(own[:count] for own, count in zip(splits, counts, strict=True))
        ):
            raise moved_rows(client)

    def _check_settings(self) -> None:
        config, pool = self._config, self._pool
        if config.split.by not in ("random", "order") and pool.dates is None:
            raise UserError(
                f"split.by={config.split.by}: {config.data.name} has no dates. Use random or order."
            )
        if config.split.group_column and pool.groups is None:
            raise UserError(
                f"split.group={config.split.group}: {config.data.name} has no such column. "
                "Leave it out."
            )
        for key, used in (
            ("train.augment", config.train.augment != "none"),
            ("partition=rotation", isinstance(config.partition, Rotation)),
        ):
            if used and not isinstance(pool.inputs, ImageInputs):
                raise UserError(f"{key} is for data=images and the image data sets. Leave it out.")
        if config.private and isinstance(data := config.data, OwnData):
            for key, found in (
                ("classes", pool.classes),
                ("vocabulary", pool.inputs.kind == "tokens"),
            ):
                if found and not getattr(data, key):
                    raise UserError(
                        f"privacy=dp_sgd needs data.{key}: else each client would tell the server "
                        "what its rows hold, unprotected. Set it."
                    )

    def _split(self, client: str, rows: np.ndarray, split: Split) -> np.ndarray:
        pool, seed = self._pool, self._config.seed
        if not pool.by_class or not pool.classes:
            dates, groups = (None if c is None else c[rows] for c in (pool.dates, pool.groups))
            return assign_splits(len(rows), split, seed, client, dates=dates, groups=groups)
        sides, labels = np.empty(len(rows), dtype=np.int8), pool.y[rows]
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
            name = f"{client}/{pool.classes[label].casefold()}"
            sides[labels == label] = assign_splits(int(count), split, seed, name)
        return sides

    def _partition(self) -> dict[str, np.ndarray]:
        partition, seed, pool = self._config.partition, self._config.seed, self._pool
        if isinstance(partition, PartitionFile):
            from sarto_core.data.pipeline.partition_file import read_partition

            listed, owners, sides = read_partition(Path(partition.path), len(pool.y))
            self._sides = np.zeros(len(pool.y), dtype=np.int8)
            self._sides[listed] = sides
            kept = self._sample(len(listed))
            parts = partitions.by_owner(owners[kept], None, seed)
            if partition.clients not in (None, len(parts)):
                raise UserError(
                    f"{partition.path} lists {len(parts)} clients, but partition.clients (or the "
                    f"number of Flower nodes) is {partition.clients}. Make them equal."
                )
            return {name: listed[kept[rows]] for name, rows in parts.items()}
        usable = np.arange(len(pool.y)) if pool.owners is None else np.flatnonzero(pool.owners)
        kept = usable[self._sample(len(usable))]
        if not isinstance(partition, Natural):
            parts = self._deal(kept, partition)
        elif pool.owners is not None:
            parts = partitions.by_owner(pool.owners[kept], partition.clients, seed)
        else:
            raise UserError(
                f"partition=natural: this data={self._config.data.name} has no clients of its own. "
                "Choose partition=dirichlet, iid, classes, quantity, rotation or file."
            )
        return {name: kept[rows] for name, rows in parts.items()}

    def _deal(self, kept: np.ndarray, partition: partitions.Dealt) -> dict[str, np.ndarray]:
        pool, strata = self._pool, self._pool.y[kept]
        if not pool.classes:
            edges = np.quantile(strata, np.linspace(0, 1, _QUANTILES + 1)[1:-1])
            strata = np.searchsorted(edges, strata)
        parts = partitions.deal(strata, partition, self._config.seed)
        if pool.groups is None:
            return parts
        return partitions.keep_groups_whole(parts, pool.groups[kept])

    def _sample(self, count: int) -> np.ndarray:
        shuffled = stream(self._config.seed, "limit").permutation(count)
        return np.sort(shuffled[: self._config.data.limit])

    def _classes(self, client: str) -> list[str]:
        pool = self._pool
        if not pool.classes or getattr(self._config.data, "classes", None):
            return pool.classes
        return [pool.classes[label] for label in np.unique(pool.y[self._parts[client]])]

    def _fingerprint(self, splits: tuple[np.ndarray, ...]) -> str:
        """Of this client's rows alone, so that a change is found where it is."""
        pool, total = self._pool, hashlib.sha256()
        for numbers in splits:
            held, codes = np.unique(pool.y[numbers], return_inverse=True)
            labels = [pool.classes[n] for n in held] if pool.classes else held.tolist()
            total.update(json.dumps(labels).encode() + codes.tobytes())
            total.update(pool.x.marks(numbers).tobytes())
        return total.hexdigest()

    def _warnings(self, client: str, train: np.ndarray, test: np.ndarray) -> list[str]:
        pool, share = self._pool, self._config.split.test
        if pool.sides is not None and self._sides is pool.sides:
            unused = share != general_default("split")["test"]
            return ["split.test is not used: the data has test rows of its own."] if unused else []
        if share and not len(test) and (pool.groups is not None or pool.by_class):
            few = "rows" if pool.by_class else "groups"
            return [f"{client} has too few {few} to hold out test rows."]
        return []

    def _inputs(self, client: str, numbers: np.ndarray) -> Any:
        read = partial(self._read, client)
        none = read(numbers[:0])
        view = RowView(read, numbers, (len(numbers), *none.shape[1:]))
        return view if math.prod(view.shape) * none.itemsize > MOST_BYTES_HELD else view[:]

    def _targets(self, numbers: np.ndarray, schema: Schema) -> np.ndarray:
        pool, y = self._pool, self._pool.y[numbers]
        require_fit(pool.inputs, bool(pool.classes), schema)
        if not pool.classes:
            return task_of(schema).encode(y)
        held, codes = np.unique(y, return_inverse=True)
        return class_places([pool.classes[n] for n in held], schema.classes, "the run has")[codes]

    def _read(self, client: str, numbers: np.ndarray) -> np.ndarray:
        images, partition = self._pool.x.read(numbers), self._config.partition
        if not isinstance(partition, Rotation) or not len(images):
            return images
        degrees = 360 * (int(client) % partition.groups) / partition.groups
        if degrees % 180 == 0 or (degrees % 90 == 0 and images.shape[1] == images.shape[2]):
            return np.rot90(images, int(degrees // 90), axes=(1, 2)).copy()
        from scipy.ndimage import rotate

        return rotate(images, degrees, axes=(1, 2), reshape=False, order=1, mode="nearest")
