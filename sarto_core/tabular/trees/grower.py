"""The server's half of boosting: it agrees on the bins, grows the trees and stops early."""

from typing import Any

import numpy as np

from sarto_core.seeds import stream
from sarto_core.tabular.fitting import Arrays, Fitter, Problem
from sarto_core.tabular.folds import other_folds
from sarto_core.tabular.shrinkage import freedom_between_clients, next_variances
from sarto_core.tabular.trees.binning import BINS, Columns, count_bins, find_edges, variance_on_grid
from sarto_core.tabular.trees.flattening import flatten
from sarto_core.tabular.trees.splitting import split_level

_COLUMN_SHARE, _DEEPEST = 0.35, 6
_MOST_SUMS = 1 << 19
"""In one message. Beyond it, trees see fewer columns, and then get shallower."""
_RIDGE_ROWS, _LEAF_ROWS = 5.0, 7.0
_LEAST_BETWEEN_CLIENTS = 0.02
"""The share of the target's variance that must lie between clients for their level to be a column.
Below it, splits on the level only set clients apart that should learn together."""
_PATIENCE, _LEAST_FALL = 12, 2e-4
_FIRST_OFFSET_VARIANCE, _LEAST_OFFSET_VARIANCE = 0.1, 1e-8
_FIRST_RATE, _RATE_GROWTH, _LAST_RATE = 0.04, 1.032, 0.25
"""The rate grows with each tree. A noisy target stops while it is low, and a clean one needs it high."""
_SLOTS, _SLOTS_OF_LARGE_CLIENTS, _LARGE_CLIENT = 16, 64, 5000
"""Into how many slots a number's bins are merged. Small clients' time goes on sending them."""


class Grower(Fitter):
    """Boosts one ensemble for each fold."""

    average: np.ndarray
    """Fits × margins: the mean response, where boosting starts."""
    edges: np.ndarray
    row_weights = np.ones(1)
    """Fits × margins: the mean weight of a row."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.steps = 0
        self.losses = np.zeros((0, problem.folds))
        """Each fold's held-out loss after 0, 1, 2… trees."""
        self.variances = np.zeros((1, problem.folds, 1))
        """Of the clients' offsets, after as many trees."""

    def request(self, missed: int = 0) -> Arrays:
        if self.steps < 2:
            return {"average": self.average} if self.steps else {"start": np.zeros(0)}
        first = max(self.leaves.shape[1] - 1 - missed, 0)
        shared = "average", "edges", "open_columns", "open_rights", "layout", "firsts", "widths"
        return {
            **{name: getattr(self, name) for name in shared},
            **{
                name: getattr(self, name)[:, first:].copy()
                for name in ("columns", "rights", "leaves")
            },
            "first": np.array(first),
            "slots": np.array(self.slots),
            "variances": self.variances[-1],
        }

    def expected(self) -> Arrays:
        fits, size = self.problem.folds, self.problem.family.size
        if self.steps == 0:
            totals = dict.fromkeys(("response", "weight"), np.zeros((fits, size)))
            return {"counts": np.zeros((2, fits)), **totals}
        if self.steps == 1:
            columns = Columns.of(self.problem)
            return {"grid": np.zeros((len(columns.numbers), columns.cells), np.float32)}
        histogram = np.zeros((self.slots, 2 * size), np.float32)
        return {"histogram": histogram, "totals": np.zeros((6, fits))}

    def update(self, sums: Arrays) -> None:
        if self.steps == 0:
            rows, clients = sums["counts"]
            self.average = self.problem.family.average(sums["response"], sums["weight"])
            self.row_weights = np.maximum(sums["weight"], 1) / np.maximum(rows, 1)[:, None]
            self.rows, self.clients = max(rows.mean(), 1), max(clients[0], 1)
            self.variances += _FIRST_OFFSET_VARIANCE * (self.clients > 1)
        elif self.steps == 1:
            self._plan(sums["grid"])
        else:
            self._note(sums["totals"])
            self._grow(sums["histogram"].astype(float, copy=False))
        self.steps += 1
        if self.steps > 1:
            self._lay_out()

    def result(self) -> Arrays:
        counts, fits = self._best_counts(), np.arange(self.problem.folds)
        trees = self.columns, self.rights, self.leaves
        nodes = flatten(Columns.of(self.problem), self.edges, *trees, counts)
        return nodes | {
            "average": self.average,
            "variances": np.maximum(self.variances[counts, fits], _LEAST_OFFSET_VARIANCE),
            "dispersion": np.full(len(fits), self._dispersion),
        }

    def details(self) -> dict[str, Any]:
        trees = self._best_counts().tolist()
        return {"trees": trees, "depth": self.depth, "converged": self.done}

    def warnings(self) -> list[str]:
        total = self.losses.sum(axis=1)
        if self.done or (len(total) > _PATIENCE and total[-1] > 0.98 * total[-1 - _PATIENCE]):
            return []
        return [f"The trees were still improving after {len(total)} of them. Raise rounds."]

    @property
    def _dispersion(self) -> float:
        family = self.problem.family
        deviance = np.array(self.held_out * (1 if family.has_dispersion else 2))
        return float(family.dispersion(deviance)) if np.isfinite(deviance) else 1.0

    def _plan(self, counts: np.ndarray) -> None:
        """Choose the trees' size, and how finely they see the columns."""
        problem, columns = self.problem, Columns.of(self.problem)
        edges = find_edges(counts)
        if variance_on_grid(counts[-1]) - self.clients / self.rows < _LEAST_BETWEEN_CLIENTS:
            edges[-1] = np.inf
        self.edges, self.highest = edges, count_bins(columns, edges)
        slots = _SLOTS if self.rows / self.clients < _LARGE_CLIENT else _SLOTS_OF_LARGE_CLIENTS
        self.shifts = np.ceil(np.log2(np.maximum(self.highest / slots, 1))).astype(int)
        self.shifts[len(edges) :] = 0
        self.depth = problem.setting("depth", int(np.clip(np.log2(self.rows / 30), 2, _DEEPEST)))
        sums = 2 * problem.family.size * problem.folds * ((self.highest >> self.shifts) + 2).mean()
        wanted = int(
            np.ceil(min(len(self.highest) * _COLUMN_SHARE, 2.3 * np.sqrt(len(self.highest))))
        )
        while problem.setting("depth", None) is None and self.depth > 2:
            if sums * 2**self.depth * min(wanted, np.sqrt(len(self.highest))) <= _MOST_SUMS:
                break
            self.depth -= 1
        self.sampled = int(np.clip(_MOST_SUMS / (sums * 2**self.depth), 1, wanted))
        self.open_columns, self.open_rights = self._blank_trees(1)
        self.columns, self.rights = self._blank_trees(0)
        self.leaves = np.zeros((problem.folds, 0, 2**self.depth, problem.family.size), np.float32)

    def _blank_trees(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        shape = self.problem.folds, count, 2**self.depth - 1
        return np.zeros(shape, np.int32), np.zeros((*shape, BINS // 8), np.uint8)

    def _lay_out(self) -> None:
        """Sample the columns of each open level, and give them their places in the histogram."""
        random, levels = stream(self.problem.seed, "trees", self.steps), self.open_columns.shape[1]
        draws = random.random((self.problem.folds, levels, len(self.highest)))
        draws[..., len(self.edges) - 1] += np.isinf(self.edges[-1, 0])  # an unused level comes last
        columns = np.sort(draws.argsort(axis=2)[..., : self.sampled], axis=2)
        shifts = self.shifts[columns]
        phases = (1 << shifts) - 1 + random.integers(1 << shifts)
        sizes = ((self.highest[columns] + phases) >> shifts) + 1
        self.layout = np.stack([columns, shifts, phases, sizes.cumsum(axis=2) - sizes], axis=3)
        self.widths = sizes.sum(axis=2)
        blocks = self.widths << np.arange(levels)
        self.firsts, self.slots = blocks.cumsum().reshape(blocks.shape) - blocks, int(blocks.sum())

    def _note(self, totals: np.ndarray) -> None:
        """Record the held-out loss of the finished trees, and choose the offsets' variance anew."""
        loss, change, rows, squares, *freedom = totals
        trees = self.leaves.shape[1]
        self._note_held_out(loss.sum(), rows.sum())
        # It adds up the clients' changes, so that it does not jump when a client comes or goes.
        latest = self.losses[-1] + change if len(self.losses) else loss
        self.losses = np.vstack([self.losses[:trees], latest])
        squares = squares / self._dispersion
        between = freedom_between_clients(*freedom)
        variances = next_variances(self.variances[-1], squares[:, None], between[:, None])
        self.variances = np.concatenate([self.variances[: trees + 1], variances[None]])
        total = self.losses.sum(axis=1)
        if len(total) > _PATIENCE and rows.sum():
            self.done = bool(
                total[-_PATIENCE:].min() >= (1 - _LEAST_FALL) * total[:-_PATIENCE].min()
            )

    def _grow(self, histogram: np.ndarray) -> None:
        """Split a level of each open tree. The deepest may then be finished, and a new one starts."""
        fits, levels = self.widths.shape
        family = self.problem.family
        curvature = family.usual_curvature(self.average, self.row_weights).mean()
        ridge, least = _RIDGE_ROWS * curvature, _LEAF_ROWS * curvature
        columns, rights = self.open_columns.copy(), self.open_rights.copy()
        children = np.zeros((fits, levels, 2**levels, histogram.shape[1]))
        for fit, level in np.ndindex(fits, levels):
            first, width, count = self.firsts[fit, level], self.widths[fit, level], 1 << level
            nodes = slice(count - 1, 2 * count - 1)
            split_level(
                histogram[first : first + count * width].reshape(count, width, -1),
                *(self.layout[fit, level], len(self.edges), ridge, least),
                *(columns[fit, level, nodes], rights[fit, level, nodes], children[fit, level]),
            )
        if levels == self.depth:
            sums = children[:, -1:]
            grown = _FIRST_RATE * _RATE_GROWTH ** min(self.leaves.shape[1], 1000)
            rate = self.problem.setting("rate", min(grown, _LAST_RATE))
            leaves = -rate * sums[..., ::2] / (np.abs(sums[..., 1::2]) + ridge)
            leaves = leaves.clip(-rate * family.longest_step, rate * family.longest_step)
            self.leaves = np.hstack([self.leaves, leaves.astype(np.float32)])
            self.columns = np.hstack([self.columns, columns[:, -1:]])
            self.rights = np.hstack([self.rights, rights[:, -1:]])
        self.open_columns, self.open_rights = (
            np.hstack([blank, grown[:, : self.depth - 1]])
            for blank, grown in zip(self._blank_trees(1), (columns, rights), strict=True)
        )

    def _best_counts(self) -> np.ndarray:
        """For each fit, the number of trees that the other folds found best. Of equals, the most."""
        curves = other_folds(self.losses.T)[: self.problem.folds]
        return len(self.losses) - 1 - curves[:, ::-1].argmin(axis=1)
