"""Σ nᵢxᵢ / Σ nᵢ. Rows (0) and (4) with n = (1, 3) give 3."""

from collections.abc import Sequence

import numpy as np
import torch

from strategies.aggregators.updates import Matrix, Updates

_NUMBERS_AT_ONCE = 1 << 17


def mean(updates: Matrix, rows: Sequence[int], cap: int | None = None) -> torch.Tensor:
    """No client counts for more than `cap` rows."""
    weights = {row: min(count, cap or count) for row, count in enumerate(rows) if count}
    counts = np.array(list(weights.values()), dtype=np.float64)[:, None]
    blocks = Updates.of(updates).blocks(max(256, _NUMBERS_AT_ONCE // len(weights)), list(weights))
    # A float32 times a row count is exact in float64, and NumPy adds on one thread in a fixed order.
    totals = [(block * counts).sum(axis=0) for block in blocks]
    return torch.from_numpy(np.concatenate(totals)) / sum(weights.values())
