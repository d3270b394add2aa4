"""Rules that compare whole updates. Each takes its distances from one Gram matrix."""

from contextlib import AbstractContextManager
from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from strategies.aggregators.mean import mean

_COLUMNS_AT_ONCE = 1 << 13
_FAR = 1e200
"""Stands for a distance that overflowed. Sums of these do not."""
_SMOOTHING = 1e-8


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()  # finding them takes milliseconds


def _one_thread() -> AbstractContextManager[object]:
    """So that the order of sums, and with it the last bits, is the same everywhere."""
    return _libraries().limit(limits=1, user_api="blas")


def gram(updates: torch.Tensor) -> np.ndarray:
    total = np.zeros((len(updates), len(updates)))
    with _one_thread(), np.errstate(over="ignore", invalid="ignore"):
        for block in updates.split(_COLUMNS_AT_ONCE, dim=1):
            part = block.numpy()
            product = part @ part.T
            if not np.isfinite(product).all():
                wide = part.astype(np.float64)
                product = wide @ wide.T
            total += product
    return np.nan_to_num(total, nan=0, posinf=_FAR, neginf=-_FAR)


def squared_distances(updates: torch.Tensor) -> np.ndarray:
    products = gram(updates)
    norms = products.diagonal()
    return (norms[:, None] + norms - 2 * products).clip(min=0)


def krum_order(updates: torch.Tensor, f: int) -> list[int]:
    """Rows from best to worst, by summed squared distance to the `n − f − 2` nearest others."""
    nearest = np.sort(squared_distances(updates), axis=1)[:, 1 : len(updates) - f - 1]
    return np.argsort(nearest.sum(axis=1), kind="stable").tolist()


def mean_of(updates: torch.Tensor, rows: list[int]) -> torch.Tensor:
    return mean(updates, [int(row in rows) for row in range(len(updates))])


def geometric_median(updates: torch.Tensor) -> torch.Tensor:
    """The point with the least summed distance to the rows, by smoothed Weiszfeld steps.

    (0, 0), (1, 0), (0, 1) give (0.21132, 0.21132). The point is always `a @ updates`, so the
    steps work on `a` and never touch the long rows (Pillutla, Kakade and Harchaoui, 2022).
    """
    products = gram(updates)
    norms = products.diagonal()
    distances = np.sqrt(np.median((norms[:, None] + norms - 2 * products).clip(min=0), axis=1))
    floor = max(_SMOOTHING * np.median(distances), 1e-30)
    a = np.zeros(len(updates))
    for _ in range(1000):
        before, a = a, 1 / distances.clip(min=floor)
        a /= a.sum()
        if np.allclose(a, before, rtol=1e-9, atol=0):
            break
        toward = (products * a).sum(axis=1)
        distances = np.sqrt((norms - 2 * toward + (a * toward).sum()).clip(min=0))
    return _mix(a[None], updates)[0]


def mix_neighbours(updates: torch.Tensor, f: int) -> torch.Tensor:
    """Each row becomes the mean of its `n − f` nearest, itself included (Allouah et al., 2023).

    (0, 1, 2, 100) with f = 1 gives (1, 1, 1, 103/3).
    """
    kept = len(updates) - f
    shares = np.zeros((len(updates), len(updates)))
    nearest = np.argsort(squared_distances(updates), axis=1, kind="stable")[:, :kept]
    np.put_along_axis(shares, nearest, 1 / kept, axis=1)
    return _mix(shares, updates)


def _mix(shares: np.ndarray, updates: torch.Tensor) -> torch.Tensor:
    with _one_thread():
        blocks = [
            torch.from_numpy(shares @ block.numpy()).to(updates.dtype)
            for block in updates.split(_COLUMNS_AT_ONCE, dim=1)
        ]
    return torch.cat(blocks, dim=1)
