"""Assigns rows to folds. Several fits run side by side, and fit k never sees fold k."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sarto_core.data.cache import release

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NEVER_HELD_OUT = -1
_LEAST_SPARSE_WIDTH, _MOST_SPARSE_SHARE = 1000, 0.1


@dataclass
class FoldedRows:
    """The rows of one client that models are fitted and chosen on. A process keeps it for the run."""

    blocks: Sequence[np.ndarray]
    """The encoded rows, in pieces that may be mapped from a file."""
    response: np.ndarray
    fold: np.ndarray
    folds: int
    """With one, it is the validation rows, and the training rows are never held out."""
    binned: tuple[bytes, np.ndarray] | None = None
    """The trees' edges and the rows' bins under them, which are slow to find."""

    def __len__(self) -> int:
        return len(self.fold)

    def x(self) -> np.ndarray:
        """Return a copy of the encoded rows."""
        x = np.concatenate(self.blocks)
        release(self.blocks[0])
        return x

    @cached_property
    def sparse(self) -> "csr_array | None":
        """The rows with a column of ones before them, if they are wide and nearly all 0, as n-grams are."""
        cells = sum(block.size for block in self.blocks)
        if cells <= _LEAST_SPARSE_WIDTH * len(self):
            return None
        if sum(map(np.count_nonzero, self.blocks)) > _MOST_SPARSE_SHARE * cells:
            return None
        from scipy.sparse import csr_array, hstack, vstack

        x = vstack([csr_array(block) for block in self.blocks])
        release(self.blocks[0])
        return hstack([csr_array(np.ones((len(self), 1))), x], format="csr", dtype=float)

    @cached_property
    def held_out(self) -> np.ndarray:
        """Folds × rows: whether the fold holds the row."""
        return self.fold == np.arange(self.folds)[:, None]

    def trained_on(self, fits: int) -> np.ndarray:
        """Return fits × rows: whether the fit trains on the row. One past the folds trains on all."""
        return self.fold != np.arange(fits)[:, None]

    def out_of_fold(self, by_fit: np.ndarray) -> np.ndarray:
        """From fits × rows, take each row's entry in the fit that held it out, or else in the last."""
        return by_fit[self.fold, np.arange(len(self))]


def with_refit(folds: int) -> int:
    """Count the fits of a model that is refitted on all rows. Under a single split it is not."""
    return folds + (folds > 1)


def assign_folds(
    strata: np.ndarray, groups: np.ndarray | None, folds: int, random: np.random.Generator
) -> np.ndarray:
    """Deal rows, or whole groups, to the folds in turn, so that each has its share of each stratum."""
    unit = np.arange(len(strata)) if groups is None else np.unique(groups, return_inverse=True)[1]
    stratum = np.zeros(unit.max(initial=-1) + 1, strata.dtype)
    np.maximum.at(stratum, unit, strata)
    order = np.lexsort((random.random(len(stratum)), stratum))
    # Each client starts at another fold, or those with a few rows would all fill the first ones.
    return ((np.argsort(order) + random.integers(folds)) % folds)[unit]


def other_folds(by_fold: np.ndarray) -> np.ndarray:
    """Sum, for each fit, what may steer it: the other folds' terms, or the validation rows'.

    The first axis is the folds. The last entry of the result is for the model that is kept.
    """
    total = by_fold.sum(axis=0, keepdims=True)
    return np.concatenate([total - by_fold, total]) if len(by_fold) > 1 else total
