"""Gives each client its rows, and splits them. Every source calls these, and says what rows hold."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import Natural, PartitionFile
from sarto_core.data.pipeline import partitions
from sarto_core.data.pipeline.content_split import Marks, SplitRule, split_by_content
from sarto_core.data.pipeline.position_split import TRAIN, VAL, assign_splits
from sarto_core.errors import UserError
from sarto_core.seeds import stream

_QUANTILES = 10


class Partition(NamedTuple):
    """Which rows each client has."""

    rows: dict[str, np.ndarray]
    listed: np.ndarray | None = None
    """The split of every row, if a partition file gives it."""


def partition_rows(
    config: Config,
    usable: np.ndarray,
    owners: np.ndarray | None,
    strata: Callable[[np.ndarray], np.ndarray],
    groups: np.ndarray | None,
    limit: int | None = None,
) -> Partition:
    """Divide the rows that are `usable`, or a sample of `limit` of them, as `config.partition` says.

    `owners` name each row's own client, `strata` gives the classes of some rows for a skewed
    partition, and the rows of one of `groups` go to one client.
    """
    partition, seed = config.partition, config.seed
    if isinstance(partition, PartitionFile):
        from sarto_core.data.pipeline.partition_file import read_partition  # it loads pandas

        rows, names, splits = read_partition(Path(partition.path), len(usable))
        listed = np.zeros(len(usable), dtype=np.int8)
        listed[rows], kept = splits, sample_rows(len(rows), limit, seed)
        parts = partitions.by_owner(names[kept], None, seed)
        if partition.clients not in (None, len(parts)):
            raise UserError(
                f"{partition.path} lists {len(parts)} clients, but partition.clients (or the "
                f"number of Flower nodes) is {partition.clients}. Make them equal."
            )
        return Partition({name: rows[kept[part]] for name, part in parts.items()}, listed)
    rows = np.flatnonzero(usable)
    rows = rows[sample_rows(len(rows), limit, seed)]
    if not isinstance(partition, Natural):
        parts = partitions.partition_labels(strata(rows), partition, seed)
        parts = parts if groups is None else partitions.keep_groups_whole(parts, groups[rows])
    elif owners is not None:
        parts = partitions.by_owner(owners[rows], partition.clients, seed)
    else:
        raise UserError(
            f"partition=natural: this data={config.data.name} has no clients of its own. "
            "Choose partition=dirichlet, iid, classes, quantity, rotation or file."
        )
    return Partition({name: rows[part] for name, part in parts.items()})


def sample_rows(count: int, limit: int | None, seed: int) -> np.ndarray:
    """Draw `data.limit` of `count` row numbers, in order."""
    return np.sort(stream(seed, "limit").permutation(count)[:limit])


def deciles(values: np.ndarray) -> np.ndarray:
    """Return the tenth that each value lies in, which stands in for a quantity's class."""
    return np.searchsorted(np.quantile(values, np.linspace(0, 1, _QUANTILES + 1)[1:-1]), values)


def unassigned(listed: np.ndarray | None, count: int) -> np.ndarray:
    """Say which rows are still to be split. Listed training rows are, if none is listed to validate."""
    return np.full(count, True) if listed is None else (listed == TRAIN) & (VAL not in listed)


def split_rows(
    config: Config, client: str, marks: Marks, rule: SplitRule | None, listed: np.ndarray | None
) -> tuple[np.ndarray, SplitRule | None]:
    """Give each of a client's rows its split: by content under a `rule`, and otherwise by position."""
    split, seed, count = config.split, config.seed, len(marks.labelled)
    row_splits, drawn = np.full(count, TRAIN, dtype=np.int8), unassigned(listed, count)
    if listed is not None:
        row_splits, split = listed.copy(), split.model_copy(update={"test": 0.0})
    if rule is not None:
        row_splits[drawn], rule = split_by_content(
            marks.take(drawn), split, seed, client, rule, rowwise=config.private
        )
        return row_splits, rule
    # At random, a row without a target keeps its turn, so that filling it in moves no other.
    drawn &= marks.labelled | (split.by == "random")
    marks = marks.take(drawn)
    row_splits[drawn] = assign_splits(
        len(marks.labelled), split, seed, client, dates=marks.dates, groups=marks.groups
    )
    return row_splits, None
