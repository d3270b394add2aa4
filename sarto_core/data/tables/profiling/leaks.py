"""Finds a column that gives the target away: as a copy, by its order, or by being filled in."""

from typing import NamedTuple, Self

import numpy as np

from sarto_core.config.data import TableData
from sarto_core.data.descriptions import MOST_NUMBERED_CLASSES, Leak
from sarto_core.data.normalisation import key_among, label_key
from sarto_core.data.tables.cells.columns import Column, is_filled
from sarto_core.tasks import takes_classes

_FEWEST_ROWS = 8
_BY_CHANCE = 1e-7


class TargetColumn(NamedTuple):
    """A target as classes, as numbers, or as both."""

    classes: np.ndarray | None
    numbers: np.ndarray | None

    @classmethod
    def of(cls, target: Column, data: TableData) -> Self:
        """Prepare a target that has no missing cell for comparison with other columns."""
        if target.codes is None and not data.positive_classes:
            distinct, codes = np.unique(target.values, return_inverse=True)
            few = len(distinct) <= min(MOST_NUMBERED_CLASSES, len(codes) / 4) or takes_classes(
                data.task
            )
            return cls(codes if few else None, target.values)
        labels, codes = target.labels
        keys = np.array(list(map(key_among(labels), labels)), dtype=object)
        if data.positive_classes:
            keys = np.isin(keys, [*data.positive_classes, *map(label_key, data.positive_classes)])
        return cls(np.unique(keys, return_inverse=True)[1][codes], None)

    def take(self, places: np.ndarray) -> "TargetColumn":
        """Return the target of some rows."""
        return TargetColumn(*(None if array is None else array[places] for array in self))

    def disagreement(self, firsts: np.ndarray, seconds: np.ndarray) -> float:
        """Return how much the targets of these pairs of rows differ, where 1 is as much as any."""
        if self.classes is not None:
            gaps = self.classes[firsts] != self.classes[seconds]
            usual = 1 - ((np.bincount(self.classes) / len(self.classes)) ** 2).sum()
        else:
            assert self.numbers is not None
            gaps = (self.numbers[firsts] - self.numbers[seconds]) ** 2
            usual = 2 * self.numbers.var()
        return float(gaps.mean() / usual) if usual > 0 else 0.0


def find_leak(column: Column, outcome: TargetColumn) -> Leak | None:
    """Return the strongest sign that the column is known only once the target is."""
    filled = is_filled(column)
    if filled.sum() < _FEWEST_ROWS:
        return None
    known = outcome.take(filled)
    cells = (column.values if column.codes is None else column.codes)[filled]
    found = [None if filled.all() else _filled_for_one_class(filled, outcome)]
    two_classes = known.classes is not None and known.classes.max() < 2
    if known.numbers is not None and column.codes is None and not two_classes:
        found.append(_correlated(cells, known.numbers))
    if known.classes is not None:
        found.append(_decides(cells, known.classes, ordered=column.codes is None))
    leaks = [leak for leak in found if leak]
    return min(leaks, key=lambda leak: ("sure", "likely", "near").index(leak.sign), default=None)


def _correlated(x: np.ndarray, y: np.ndarray) -> Leak | None:
    """Ranks also find a logarithm of the target, or a record number in a file sorted by it."""
    # The many rows that are 0 in both, say, are one piece of evidence.
    x, y = np.unique(x + 1j * y).view(float).reshape(-1, 2).T
    if len(x) < _FEWEST_ROWS or not (np.ptp(x) and np.ptp(y)):
        return None
    levels, y_ranks = _ranks(y)
    # One wild row can make any two columns correlate, so values count only where ranks agree.
    by_rank = abs(np.corrcoef(_ranks(x)[1], y_ranks)[0, 1])
    by_value = abs(np.corrcoef(x / np.abs(x).max(), y / np.abs(y).max())[0, 1]) * (by_rank > 0.9)
    if levels <= 2 or (best := max(by_rank, by_value)) < 0.99:
        return None
    sign = "near" if best < 0.999 else "sure" if len(x) >= 15 else "likely"
    return Leak.model_validate({"how": "copy", "sign": sign})


def _ranks(values: np.ndarray) -> tuple[int, np.ndarray]:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return len(counts), (np.cumsum(counts) - counts / 2)[codes]


def _decides(cells: np.ndarray, classes: np.ndarray, *, ordered: bool) -> Leak | None:
    """Compares the errors of the best rule on this column with those of always guessing one class."""
    codes, classes = (np.unique(values, return_inverse=True)[1] for values in (cells, classes))
    rows, levels, count = len(codes), codes.max() + 1, classes.max() + 1
    blind = rows - np.bincount(classes).max()
    few = levels <= min(3 * count, rows / 4) or (not ordered and levels <= rows / 10)
    if rows < 4 * count:  # classes of a row or two fit any order
        return None
    if blind < 3 or levels < 2 or not (few or ordered) or levels * count > 10**7:
        return None
    table = np.bincount(codes * count + classes, minlength=levels * count).reshape(levels, count)
    # A value that one row holds fits that row by chance.
    hits = table.max(axis=1)[table.sum(axis=1) > 1].sum() if few else _most_hits_by_cuts(table)
    errors = rows - hits
    # A good measurement may separate a few rows. A code or a record number has no reason to.
    exact = not errors and (few or (levels == rows and not (cells % 1).any()))
    if errors <= (0.05 if few else 0.02) * blind and blind >= (10 if exact else 20):
        sign = "sure"
    elif exact:
        sign = "likely"
    elif errors <= 0.1 * blind and blind >= 10:
        sign = "near"
    else:
        return None
    return Leak.model_validate({"how": "copy" if few else "order", "sign": sign})


def _most_hits_by_cuts(table: np.ndarray) -> int:
    """The most rows that are right when each class gets one range of the column's values."""
    centres = np.arange(len(table)) @ table / table.sum(axis=0)
    below = np.vstack([np.zeros_like(table[:1]), table.cumsum(axis=0)])
    best = np.zeros(len(below), dtype=int)
    for shares in below.T[np.argsort(centres)]:
        best = shares + np.maximum.accumulate(best - shares)
    return int(best[-1])


def _filled_for_one_class(filled: np.ndarray, outcome: TargetColumn) -> Leak | None:
    classes = outcome.classes
    if classes is None:  # an amount that is often 0, such as a claim
        assert outcome.numbers is not None
        classes = (outcome.numbers != 0).astype(int)
    sizes = np.bincount(classes)
    for rows, least_share in ((filled, 0.2), (~filled, 0.8)):
        held = np.bincount(classes[rows], minlength=len(sizes))
        if (hits := held[one := held.argmax()]) < max(0.98 * rows.sum(), least_share * sizes[one]):
            continue
        from scipy.stats import hypergeom

        strays, others = rows.sum() - hits, len(classes) - sizes[one]
        chance = hypergeom.sf(hits - 1, len(classes), sizes[one], rows.sum())
        if chance < 1e-2 and strays / others <= 0.05 * hits / sizes[one]:
            whole = hits == sizes[one] and not strays
            if chance < _BY_CHANCE or whole:
                return Leak(how="filled", sign="sure" if chance < _BY_CHANCE else "likely")
    return None
