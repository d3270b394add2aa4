"""Splits users' own rows by what they hold, so that a row keeps its side however a file changes.

A unit is what stays on one side: a group, or a row with its copies. At random, a unit's side
follows from its hash and the seed alone. In order, it follows from the units before it.
"""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sarto_core.config.data import Split
from sarto_core.config.fields import StrictModel
from sarto_core.data.pipeline.position_split import TEST, TRAIN, VAL, assign_splits
from sarto_core.errors import UserError
from sarto_core.names import printable

_BUCKETS = 1024
_FEWEST_PATTERNS = 20
_MOST_PRIVATE_COPIES = 100


class SplitRule(StrictModel):
    """What a client decided about its split. A run with `init` decides nothing anew."""

    columns: list[str] | None = None
    """Of a table, those that a row's hash is made of."""
    group: str | None = None
    """Of a table, the column that was recognised as naming groups."""
    copies_together: bool = True
    """Not where rows are alike by chance, as with a few columns of yes and no."""
    most_copies: int | None = None
    """How many copies of a row stay together. Any more are taken to be alike by chance."""
    moved: dict[int, int] | None = None
    """The side of each narrow range of hashes that was moved so that no side be empty."""
    until: tuple[float, float] | None = None
    """By date: the moment, and the place among groups of that moment, up to which rows trained."""
    head: tuple[int, int] | None = None
    """In order: how many rows stood before the first that was held out, and their hashes' sum."""


class Marks(NamedTuple):
    """The properties of a client's rows from which their splits may follow."""

    content: np.ndarray
    units: np.ndarray
    labelled: np.ndarray
    groups: np.ndarray | None = None
    """A hash of the group, or of the row where it has none."""
    dates: np.ndarray | None = None

    @classmethod
    def by_position(
        cls, labelled: np.ndarray, groups: np.ndarray | None, dates: np.ndarray | None
    ) -> "Marks":
        """Make the marks of rows that are told apart by their positions alone."""
        positions = np.arange(len(labelled))
        return cls(positions, positions, labelled, groups, dates)

    def take(self, rows: np.ndarray) -> "Marks":
        """Return the marks of some rows."""
        return Marks._make(None if mark is None else mark[rows] for mark in self)


def tells_apart(content: np.ndarray, labels: np.ndarray, *, varied: bool = True) -> bool:
    """Say whether rows of equal content are copies. If `varied`, chance would seldom make them."""
    patterns = len(np.unique(content))
    if patterns < 0.9 * len(np.unique(mix(content) ^ labels)):
        return False
    return patterns >= 0.8 * len(content) or (patterns >= _FEWEST_PATTERNS and varied)


def most_copies(*, private: bool) -> int | None:
    """Return the limit for `SplitRule.most_copies`.

    Under privacy the rows may not be asked whether they are alike by chance. With no limit, a very
    common row could then be missing from training altogether.
    """
    return _MOST_PRIVATE_COPIES if private else None


def row_units(content: np.ndarray, labels: np.ndarray, client: str, rule: SplitRule) -> np.ndarray:
    """Return each row's unit: its content or, for a copy that is spread, its label and number too.

    Either way, taking a row out of the data takes one such row from one side, and moves no other.
    """
    together = rule.most_copies if rule.copies_together else 0
    if together is None:
        return content
    alike = mix(content ^ hash_texts([client])) ^ labels
    order = np.argsort(alike, kind="stable")
    before = np.empty(len(alike), dtype=np.uint64)
    before[order] = np.arange(len(alike)) - np.searchsorted(alike[order], alike[order])
    return np.where(before < together, content, mix(alike) + before)


def split_by_content(
    marks: Marks, split: Split, seed: int, client: str, rule: SplitRule, *, rowwise: bool = False
) -> tuple[np.ndarray, SplitRule]:
    """Return each row's side, and `rule` with what this split adds to it.

    If `rowwise`, a side that is drawn at random depends on no other row.
    """
    draws = (mix(marks.units ^ hash_texts([f"split {seed}"])) >> np.uint64(11)) / 2.0**53
    if split.by != "random":
        return _in_order(marks, draws, split, client, rule, rowwise)
    row_splits = np.select([draws < split.test, draws < split.test + split.val], [TEST, VAL], TRAIN)
    buckets, moved = (draws * _BUCKETS).astype(int), dict(rule.moved or {})
    for bucket, side in moved.items():
        row_splits[buckets == bucket] = side
    # Once models have trained, a row may only move into training.
    shares = {TRAIN: 1.0} | ({TEST: split.test, VAL: split.val} if rule.moved is None else {})
    for side, share in {} if rowwise else shares.items():
        for bucket in _to_move(buckets[marks.labelled], row_splits[marks.labelled], side, share):
            moved[bucket] = row_splits[buckets == bucket] = side
    if marks.groups is not None:  # they differ from the units if an earlier run had no groups
        row_splits = _earliest_of_group(row_splits, marks.groups)
    return row_splits.astype(np.int8), rule.model_copy(update={"moved": moved})


def _to_move(buckets: np.ndarray, row_splits: np.ndarray, side: int, share: float) -> list[int]:
    """A unit for a side that chance left empty, if its share comes to half a unit or more."""
    if side in row_splits:
        return []
    distinct, first = np.unique(buckets, return_index=True)
    sizes = np.bincount(row_splits[first], minlength=3)
    if share * len(distinct) < 0.5 or (side != TRAIN and sizes.max() < 2):
        return []
    return distinct[row_splits[first] == sizes.argmax()][:1].tolist()


def _in_order(
    marks: Marks, draws: np.ndarray, split: Split, client: str, rule: SplitRule, rowwise: bool
) -> tuple[np.ndarray, SplitRule]:
    groups, dates, counted = marks.groups, marks.dates, np.flatnonzero(marks.labelled)
    row_splits = np.full(len(draws), TRAIN, dtype=np.int8)
    if not len(counted):
        return row_splits, rule
    ties = np.zeros(len(draws)) if groups is None else np.ceil(draws * _BUCKETS * _BUCKETS)
    if dates is not None:
        counted = counted[np.lexsort((ties[counted], dates[counted]))]
    kept_together = {
        k: v[counted] for k, v in (("dates", dates), ("groups", groups)) if v is not None
    }
    row_splits[counted] = assign_splits(len(counted), split, 0, client, **kept_together)
    if dates is not None and rule.until:
        moment, tie = rule.until
        row_splits[(dates < moment) | ((dates == moment) & (ties <= tie))] = TRAIN
    elif rule.head:
        count, total = rule.head
        if _sum(marks.content[:count]) != total and not rowwise:
            raise moved_rows(client)
        row_splits[:count] = TRAIN
    if groups is not None:
        row_splits[counted] = _earliest_of_group(row_splits[counted], groups[counted])
    held = np.flatnonzero(row_splits[counted] != TRAIN)
    last = int(counted[held[0] - 1 if len(held) else -1])
    if dates is not None:
        until = max((float(dates[last]), float(ties[last])), rule.until or (-np.inf, 0))
        return row_splits, rule.model_copy(update={"until": until})
    return row_splits, rule.model_copy(update={"head": (last + 1, _sum(marks.content[: last + 1]))})


def moved_rows(client: str) -> UserError:
    """Make the error for `init` where rows are split by position, and their positions have changed."""
    return UserError(
        f"init: the earlier run split its rows by position, and those of {printable(client)} have "
        "since been sorted, changed or deleted, so it would be tested on rows that it trained on. "
        "Restore them and add new rows at the end, or start without init."
    )


def repeated(units: np.ndarray) -> np.ndarray | None:
    """Return the units as `Rows.groups`, or `None` if every row is its own."""
    distinct, numbers = np.unique(units, return_inverse=True)
    return numbers if len(distinct) < len(units) else None


def _earliest_of_group(row_splits: np.ndarray, groups: np.ndarray) -> np.ndarray:
    numbers = np.unique(groups, return_inverse=True)[1]
    earliest = np.full(len(row_splits), TEST, dtype=row_splits.dtype)
    np.minimum.at(earliest, numbers, row_splits)
    return earliest[numbers]


def _sum(hashes: np.ndarray) -> int:
    """The same in any order, and small enough for JSON."""
    return int(mix(hashes).sum() >> np.uint64(12))


def mix(values: np.ndarray) -> np.ndarray:
    """Hash integers by SplitMix64's finaliser, in which every bit of a result depends on all others."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """Return a hash for each text."""
    encoded = (text.encode(errors="surrogatepass") for text in texts)
    digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in encoded)
    return np.frombuffer(digests, "<u8").astype(np.uint64)


def hash_numbers(values: np.ndarray) -> np.ndarray:
    """Hash numbers by their value in single precision. Both 0 and NaN give 0."""
    with np.errstate(over="ignore"):
        single = np.where(np.isnan(values), 0, values).astype(np.float32) + np.float32(0)
    return single.view(np.uint32).astype(np.uint64)
