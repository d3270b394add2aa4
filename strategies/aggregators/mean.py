"""Σ nᵢxᵢ / Σ nᵢ. Rows (0) and (4) with n = (1, 3) give 3."""

from collections.abc import Sequence

import torch


def mean(updates: torch.Tensor, rows: Sequence[int], cap: int | None = None) -> torch.Tensor:
    """No client counts for more than `cap` rows."""
    weights = [min(count, cap) if cap else count for count in rows]
    # A float32 times a row count is exact in float64, so no kernel or thread count changes a bit.
    total = torch.zeros(updates.shape[1], dtype=torch.float64)
    for update, weight in zip(updates, weights, strict=True):
        if weight:
            total.add_(update, alpha=weight)
    return total / sum(weights)
