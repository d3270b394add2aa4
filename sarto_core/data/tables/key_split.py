"""Splits rows that have keys, so that a row is on the same side at every client.

At random, its side follows from its key and the seed. In order, it follows from two cuts: each
client offers its own at registration, sealed, and all then use those of the largest.
"""

from bisect import bisect_right
from typing import Any, NamedTuple

import numpy as np

from sarto_core.config import Config
from sarto_core.data.normalisation import label_key
from sarto_core.data.pipeline.position_split import TEST, TRAIN, VAL, assign_splits
from sarto_core.data.tables.cells.columns import is_filled
from sarto_core.data.tables.keys import Secret, keys_of
from sarto_core.data.tables.table import Table
from sarto_core.errors import UserError


class Aligned(NamedTuple):
    """A client's rows that have keys, with their splits."""

    places: np.ndarray
    """In the order of their keys, whatever that of the file."""
    row_splits: np.ndarray
    hashes: np.ndarray
    cuts: str | None


def align(table: Table, places: np.ndarray, config: Config, secret: Secret) -> Aligned:
    """Order and split a client's rows by their keys. `places` are those that have a target."""
    split = config.split
    keys = keys_of([column.take(places) for column in table.keys])
    order = sorted(range(len(keys)), key=keys.__getitem__)
    places, keys = places[order], [keys[place] for place in order]
    units: list[Any] = keys
    if split.group_column and split.by != "random":
        raise UserError("With data.key, split.group needs split.by=random. Leave one out.")
    if column := table.roles.get("moment") or table.roles.get("group"):
        column = column.take(places)
        if (blank := ~is_filled(column)).any():
            raise column.format_error(blank, "is missing, and the split needs it. Fill it in")
        if split.group_column:
            units = [label_key(column.labels[0][code]) for code in column.labels[1]]
        else:
            units = [((False, moment),) for moment in column.values.round(9).tolist()]
    if split.by != "random":
        row_splits, cuts = _in_order(units, config, secret)
        return Aligned(places, row_splits, secret.hashes(keys), cuts)
    draws = Secret(str(config.seed).encode()).hashes(units) / 2.0**64 + 0.5
    row_splits = np.select([draws < split.test, draws < split.test + split.val], [TEST, VAL], TRAIN)
    return Aligned(places, row_splits.astype(np.int8), secret.hashes(keys), None)


def _in_order(units: list[Any], config: Config, secret: Secret) -> tuple[np.ndarray, str]:
    split, distinct = config.split, sorted(set(units))
    context = f"{split.val} {split.test}"
    if split.cuts is None:
        splits = assign_splits(len(distinct), split, config.seed, "all")
        cuts = [distinct[at] for at in np.searchsorted(splits, [VAL, TEST]) if at < len(distinct)]
    elif (opened := secret.unseal(split.cuts, context)) is None:
        raise UserError(
            "The run's split was agreed under another secret. Give each site the same --secret."
        )
    else:
        cuts = [tuple(map(tuple, cut)) for cut in opened]
    row_splits = np.array([bisect_right(cuts, unit) for unit in units], dtype=np.int8)
    return row_splits, secret.seal(cuts, context)
