"""Σ nᵢxᵢ / Σ nᵢ. Rows (0) and (4) with n = (1, 3) give 3."""

from collections.abc import Sequence

import torch

from strategies.aggregators.updates import Matrix, Updates

_COLUMNS_AT_ONCE = 1 << 15


def mean(updates: Matrix, rows: Sequence[int], cap: int | None = None) -> torch.Tensor:
    """No client counts for more than `cap` rows."""
    weights = {row: min(count, cap or count) for row, count in enumerate(rows) if count}
    totals = []
    for block in Updates.of(updates).blocks(_COLUMNS_AT_ONCE, list(weights)):
        # A float32 times a row count is exact in float64, so no kernel or thread count changes a bit.
        totals.append(torch.zeros(block.shape[1], dtype=torch.float64))
        for update, weight in zip(torch.from_numpy(block), weights.values(), strict=True):
            totals[-1].add_(update, alpha=weight)
    return torch.cat(totals) / sum(weights.values())
