"""Divides rows into training, validation and test rows by their positions.

No split looks at a label, and appending rows never moves an old training row into test.
"""

import numpy as np

from sarto_core.config.data import Split
from sarto_core.seeds import stream

TRAIN, VAL, TEST = 0, 1, 2
SPLIT_NAMES = ("train", "val", "test")
_BLOCK = 20
_FIRST_BLOCKS = (1, 5, 10)


def assign_splits(
    count: int,
    split: Split,
    seed: int,
    client: str,
    *,
    dates: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Return TRAIN, VAL or TEST for each row.

    `dates` holds the column that `split.by` names, if it names one, and `groups` that of
    `split.group`. With groups the shares count groups, and a group's place is its first row's.
    """
    order = np.arange(count) if dates is None else np.argsort(dates, kind="stable")
    # Rows of the same moment stay together, as the rows of a group do.
    together = groups if groups is not None else dates
    unit = np.arange(count) if together is None else _number_by_first_row(together[order])
    units = int(unit.max(initial=-1)) + 1
    if split.by == "random":
        labels = _at_random(units, split.val, split.test, stream(seed, client, "split"))
    else:
        labels = _in_order(units, split.val, split.test)
    assigned = np.empty(count, dtype=np.int8)
    assigned[order] = labels[unit]
    return assigned


def _number_by_first_row(values: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _in_order(count: int, val: float, test: float) -> np.ndarray:
    """The oldest train and the newest test."""
    ends = [max(1, int(count * share + 0.5)) for share in (1 - val - test, 1 - test)]
    return np.searchsorted(ends, np.arange(count), side="right")


def _at_random(count: int, val: float, test: float, random: np.random.Generator) -> np.ndarray:
    """A sequence that holds the shares at every length, shuffled within short blocks.

    A row's side depends on its position alone, so it is the same however many rows follow.
    """
    padded = -(-count // _BLOCK) * _BLOCK
    labels = np.full(padded, TRAIN)
    labels[_every(padded, test)] = TEST
    rest = np.flatnonzero(labels == TRAIN)
    labels[rest[_every(len(rest), val / (1 - test))]] = VAL
    labels[:1] = TRAIN
    position = np.arange(padded)
    block = position // _BLOCK + np.searchsorted(_FIRST_BLOCKS, position, side="right")
    return labels[np.lexsort((random.random(padded), block))][:count]


def _every(count: int, share: float) -> np.ndarray:
    return np.diff(np.floor(np.arange(count + 1) * share + 0.5)) > 0
