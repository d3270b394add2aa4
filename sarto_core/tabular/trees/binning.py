"""Turns encoded rows back into columns, and those into the bins that all clients share.

Bin 0 is for missing values. A number's edges are quantiles of the clients' summed counts on a fine grid.
"""

from typing import NamedTuple

import numpy as np

from sarto_core.compiling import compiled
from sarto_core.config.tables import CategoryFeature
from sarto_core.tabular.fitting import Problem

BINS = 256
_CATEGORIES_IN_A_COLUMN = 32
_REACH = 3.0
"""The grid is even in asinh(x), to this value: 10 standard deviations."""


class Columns(NamedTuple):
    """Where the trees' columns lie among the inputs. The numbers come first, then the categories.

    The last number is not an input: it is the client's level, its shrunk mean target.
    """

    numbers: list[int]
    flags: list[int | None]
    """For each number, the input that says it is missing."""
    categories: list[range]
    """A column of many categories is several here, and each has the others' rows as missing."""

    @classmethod
    def of(cls, problem: Problem) -> "Columns":
        """Find the columns of the inputs. Beside a linear model, a text's many inputs are left to it."""
        columns, start = cls([], [], []), 0
        for feature in problem.inputs.features.values():
            places, start = range(start, start + feature.width), start + feature.width
            if feature.type == "text" and "glm" in problem.parts:
                continue
            if isinstance(feature, CategoryFeature):
                firsts = range(0, len(places), _CATEGORIES_IN_A_COLUMN)
                columns.categories.extend(places[n : n + _CATEGORIES_IN_A_COLUMN] for n in firsts)
                continue
            flag = places[1] if feature.flag_missing else None
            columns.numbers.extend(values := [place for place in places if place != flag])
            columns.flags.extend([flag] * len(values))
        columns.numbers.append(start)
        columns.flags.append(None)
        return columns

    @property
    def level(self) -> int:
        """The column of the client's level."""
        return len(self.numbers) - 1

    @property
    def cells(self) -> int:
        """The size of the grid, which is smaller where there are many numbers to count."""
        return 4096 if len(self.numbers) <= 200 else 512


def count_on_grid(columns: Columns, x: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return numbers × cells: how many of the values that are not missing each cell holds."""
    counts, cells = np.zeros((len(columns.numbers), columns.cells), np.float32), columns.cells

    def count(values: np.ndarray) -> np.ndarray:
        places = (np.arcsinh(values) / _REACH + 1) * (cells / 2)
        return np.bincount(places.clip(0, cells - 1).astype(np.intp), minlength=cells)

    for row, number, flag in zip(counts[:-1], columns.numbers, columns.flags, strict=False):
        row[:] = count(x[:, number] if flag is None else x[x[:, flag] == 0, number])
    counts[-1] = count(levels) * len(x)
    return counts


def find_edges(counts: np.ndarray) -> np.ndarray:
    """Return numbers × edges, filled up with infinity. Each lies midway between two occupied cells."""
    edges = np.full((len(counts), BINS - 2), np.inf, np.float32)
    for row, column in zip(edges, counts, strict=True):
        occupied = np.flatnonzero(column > 0)
        below = np.arange(len(occupied) - 1)
        if len(below) > len(row):
            shares = np.cumsum(column[occupied]) / column[occupied].sum()
            below = np.searchsorted(shares, np.arange(1, len(row) + 1) / (len(row) + 1))
            below = np.unique(below.clip(max=len(occupied) - 2))
        middles = (occupied[below] + occupied[below + 1] + 1) / len(column) - 1
        row[: len(below)] = np.sinh(middles * _REACH)
    return edges


def variance_on_grid(counts: np.ndarray) -> float:
    """Return the variance of the values that one column's counts stand for."""
    values = np.sinh(((2 * np.arange(len(counts)) + 1) / len(counts) - 1) * _REACH)
    shares = counts / max(counts.sum(), 1)
    return float(shares @ values**2 - (shares @ values) ** 2)


def count_bins(columns: Columns, edges: np.ndarray) -> np.ndarray:
    """Return each column's highest bin."""
    categories = np.array([len(places) for places in columns.categories], dtype=int)
    return np.append(np.isfinite(edges).sum(axis=1) + 1, categories)


def bin_rows(columns: Columns, x: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return rows × columns of bins. The level's column is left at 0, since it differs by fit."""
    bins = np.zeros((len(x), len(columns.numbers) + len(columns.categories)), np.uint8)
    _search(x, np.array(columns.numbers[:-1], dtype=int), edges, bins)
    for column, flag in enumerate(columns.flags):
        if flag is not None:
            bins[x[:, flag] != 0, column] = 0
    for column, places in enumerate(columns.categories, len(columns.numbers)):
        bins[:, column] = x[:, places.start : places.stop] @ np.arange(1, len(places) + 1)
    return bins


@compiled
def _search(x: np.ndarray, numbers: np.ndarray, edges: np.ndarray, bins: np.ndarray) -> None:
    """`searchsorted` + 1, without the branches that make that several times slower on unsorted values."""
    for row in range(len(x)):
        for column, number in enumerate(numbers):
            value, below = x[row, number], 0
            for step in (127, 64, 32, 16, 8, 4, 2, 1):  # they add up to the number of edges
                below += step * (edges[column, below + step - 1] < value)
            bins[row, column] = below + 1
