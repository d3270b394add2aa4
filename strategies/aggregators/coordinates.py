"""Rules that treat each coordinate by itself (Yin et al., 2018)."""

import numpy as np
import torch

_COLUMNS_AT_ONCE = 2048


def median(updates: torch.Tensor) -> torch.Tensor:
    """(0, 1, 2, 10) gives 1.5. `torch.median` would give 1."""
    return trimmed_mean(updates, (len(updates) - 1) // 2)


def trimmed_mean(updates: torch.Tensor, f: int) -> torch.Tensor:
    """The mean without the `f` least and the `f` greatest. (0, 1, 2, 10) with f = 1 gives 1.5."""
    means = []
    for block in updates.split(_COLUMNS_AT_ONCE, dim=1):
        # NumPy sorts short contiguous rows with vector instructions.
        ordered = np.array(block.numpy().T, order="C")
        ordered.sort(axis=1)
        means.append(ordered[:, f : len(updates) - f].mean(axis=1, dtype=np.float64))
    return torch.from_numpy(np.concatenate(means))
