"""A pool of rows, partitioned among clients and split within each."""

import hashlib
import json
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import Natural, Rotation
from sarto_core.config.groups import general_default
from sarto_core.config.user_data import UserData
from sarto_core.data.descriptions import Moments
from sarto_core.data.inputs import ImageInputs
from sarto_core.data.merging.samples import PoolFacts, require_fit
from sarto_core.data.pipeline.clients import deciles, partition_rows, split_rows, unassigned
from sarto_core.data.pipeline.content_split import (
    Marks,
    SplitRule,
    hash_numbers,
    hash_texts,
    most_copies,
    moved_rows,
    repeated,
    row_units,
    tells_apart,
)
from sarto_core.data.pipeline.earlier_split import EarlierSplit
from sarto_core.data.pipeline.position_split import TEST, TRAIN, VAL, assign_splits
from sarto_core.data.rows import FederatedDataset, Rows, Splits
from sarto_core.data.samples.labels import class_places
from sarto_core.data.samples.pool import Pool, RowView
from sarto_core.data.schema import RowCounts, Schema, Summary
from sarto_core.errors import UserError
from sarto_core.names import printable
from sarto_core.tasks import task_of

MOST_BYTES_HELD = 64 << 20
"""A larger split is not loaded: it is read batch by batch."""


class PoolSource(FederatedDataset):
    """The clients of a pool. With `site`, the whole pool is that one client's."""

    never_changes = False
    """Such a pool is split by position, which holds the shares exactly."""

    def __init__(self, config: Config, pool: Pool, site: str | None = None) -> None:
        self._config, self._pool = config, pool
        self._row_splits = pool.row_splits if isinstance(config.partition, Natural) else None
        self._check_settings()
        in_order_by_class = pool.by_class and config.split.by != "random"
        self._by_position = (
            self.never_changes or in_order_by_class or config.split.follows == "position"
        )
        self._earlier = EarlierSplit(config)
        self._splits: dict[str, tuple[np.ndarray, np.ndarray, SplitRule | None]] = {}
        self._parts = {site: np.flatnonzero(pool.labelled)} if site else self._partition()
        self.names = list(self._parts)

    @property
    def pool(self) -> Pool:
        """The pool that it partitions."""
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

    def rows(self, client: str, schema: Schema, without: Sequence[int] = ()) -> Splits:
        """Return a client's encoded rows, `without` those of some of the pool's classes."""
        (row_splits, units, _), splits = self._split_of(client), []
        groups = None if units is None else repeated(units)
        for side, numbers in enumerate(self.row_numbers(client)):
            kept = ~np.isin(self._pool.y[numbers], without) if without else slice(None)
            x, y = self._inputs(client, numbers[kept]), self._targets(numbers[kept], schema)
            splits.append(
                Rows(x, y, groups=None if groups is None else groups[row_splits == side][kept])
            )
        return Splits._make(splits)

    def row_numbers(self, client: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the client's training, validation and test rows, as numbers in the pool."""
        rows, row_splits = self._parts[client], self._split_of(client)[0]
        return rows[row_splits == TRAIN], rows[row_splits == VAL], rows[row_splits == TEST]

    def split_rule(self, client: str) -> SplitRule | None:
        return self._split_of(client)[2]

    def _split_of(self, client: str) -> tuple[np.ndarray, np.ndarray | None, SplitRule | None]:
        """Each row's side, the unit that it stays with, and the rule that gave them."""
        if client in self._splits:
            return self._splits[client]
        pool, rows, config = self._pool, self._parts[client], self._config
        listed = None if self._row_splits is None else self._row_splits[rows]
        if not self._by_position:
            marks, earlier = self._marks(client)
            row_splits, rule = split_rows(config, client, marks, earlier, listed)
            self._splits[client] = row_splits, marks.units, rule
            return self._splits[client]
        groups, dates = (None if c is None else c[rows] for c in (pool.groups, pool.dates))
        marks = Marks.by_position(np.full(len(rows), True), groups, dates)
        row_splits, _ = split_rows(config, client, marks, None, listed)
        if pool.by_class and pool.classes:
            drawn = unassigned(listed, len(rows))
            split = (
                config.split if listed is None else config.split.model_copy(update={"test": 0.0})
            )
            for label in np.unique(pool.y[rows[drawn]]):
                held, name = drawn & (pool.y[rows] == label), pool.classes[label].casefold()
                row_splits[held] = assign_splits(
                    int(held.sum()), split, config.seed, f"{client}/{name}"
                )
        return row_splits, groups, None

    def _marks(self, client: str) -> tuple[Marks, SplitRule]:
        pool, rows = self._pool, self._parts[client]
        content = pool.x.marks(rows).astype(np.uint64)
        if pool.classes:
            labels = hash_texts(name.casefold() for name in pool.classes)[pool.y[rows]]
        else:
            labels = hash_numbers(pool.y[rows])
        together = self._config.private or tells_apart(content, labels)
        rule = self._earlier.rule(client) or SplitRule(
            copies_together=together, most_copies=most_copies(private=self._config.private)
        )
        groups = None if pool.groups is None else hash_texts(map(str.casefold, pool.groups[rows]))
        units = row_units(content, labels, client, rule)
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
            tuple(numbers[:count] for numbers, count in zip(splits, counts, strict=True))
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
        if config.private and isinstance(data := config.data, UserData):
            for key, found in (
                ("classes", pool.classes),
                ("vocabulary", pool.inputs.kind == "tokens"),
            ):
                if found and not getattr(data, key):
                    raise UserError(
                        f"privacy=dp_sgd needs data.{key}: else each client would tell the server "
                        "what its rows hold, unprotected. Set it."
                    )

    def _partition(self) -> dict[str, np.ndarray]:
        config, pool = self._config, self._pool

        def strata(rows: np.ndarray) -> np.ndarray:
            return pool.y[rows] if pool.classes else deciles(pool.y[rows])

        usable = np.full(len(pool.y), True) if pool.owners is None else pool.owners != ""
        found = partition_rows(config, usable, pool.owners, strata, pool.groups, config.data.limit)
        if found.listed is not None:
            self._row_splits = found.listed
        return found.rows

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
        if pool.row_splits is not None and self._row_splits is pool.row_splits:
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
