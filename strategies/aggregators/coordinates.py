"""Aggregators that treat each coordinate by itself: the mean, the median and the trimmed mean."""

from collections.abc import Sequence

import numpy as np
import torch

from strategies.aggregators.updates import Matrix, Updates

_NUMBERS_AT_ONCE = 1 << 17


def mean(updates: Matrix, rows: Sequence[int], cap: int | None = None) -> torch.Tensor:
    """Return Σ nᵢxᵢ / Σ nᵢ, with no nᵢ above `cap`. Rows (0) and (4) with n = (1, 3) give 3."""
    weights = {row: min(count, cap or count) for row, count in enumerate(rows) if count}
    counts = np.array(list(weights.values()), dtype=np.float64)[:, None]
    blocks = Updates.of(updates).blocks(max(256, _NUMBERS_AT_ONCE // len(weights)), list(weights))
    # A float32 times a row count is exact in float64, and NumPy adds on one thread in a fixed order.
    totals = [(block * counts).sum(axis=0) for block in blocks]
    return torch.from_numpy(np.concatenate(totals)) / sum(weights.values())


_COLUMNS_AT_ONCE = 2048


def median(updates: Matrix) -> torch.Tensor:
    """Return each column's median. (0, 1, 2, 10) gives 1.5, where `torch.median` would give 1."""
    return trimmed_mean(updates, (len(updates) - 1) // 2)


def trimmed_mean(updates: Matrix, f: int) -> torch.Tensor:
    """Average without the `f` least and the `f` greatest. (0, 1, 2, 10) with f = 1 gives 1.5."""
    means = []
    for block in Updates.of(updates).blocks(16 * _COLUMNS_AT_ONCE):
        for first in range(0, block.shape[1], _COLUMNS_AT_ONCE):
            # NumPy sorts short contiguous rows with vector instructions.
            ordered = np.array(block[:, first : first + _COLUMNS_AT_ONCE].T, order="C")
            ordered.sort(axis=1)
            means.append(ordered[:, f : len(updates) - f].mean(axis=1, dtype=np.float64))
    return torch.from_numpy(np.concatenate(means))
