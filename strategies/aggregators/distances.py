"""Rules that compare whole updates. Each takes its distances from one Gram matrix."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from strategies.aggregators.coordinates import mean
from strategies.aggregators.updates import Matrix, Updates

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


def gram(updates: Matrix) -> np.ndarray:
    """Return the inner product of every pair of updates."""
    rows = Updates.of(updates)

    def of_span(span: tuple[int, slice]) -> np.ndarray:
        block = rows.block(span)
        with np.errstate(over="ignore", invalid="ignore"):
            if np.isfinite(product := block @ block.T).all():
                return product
            wide = block.astype(np.float64)
            return wide @ wide.T

    threads = ThreadPoolExecutor(torch.get_num_threads())
    with _one_thread(), threads, np.errstate(over="ignore", invalid="ignore"):
        products = threads.map(of_span, rows.spans(_COLUMNS_AT_ONCE))
        total = sum(products, np.zeros((len(rows), len(rows))))
    return np.nan_to_num(total, nan=0, posinf=_FAR, neginf=-_FAR)


def squared_distances(updates: Matrix) -> np.ndarray:
    """Return the squared distance between every pair of updates."""
    products = gram(updates)
    norms = products.diagonal()
    return (norms[:, None] + norms - 2 * products).clip(min=0)


def krum_order(updates: Matrix, f: int) -> list[int]:
    """Order the updates from best to worst by Krum's score."""
    return krum_ranking(squared_distances(updates), f)


def krum_ranking(apart: np.ndarray, f: int) -> list[int]:
    """Order rows from best to worst, by summed squared distance to the `n − f − 2` nearest others."""
    nearest = np.sort(apart, axis=1)[:, 1 : len(apart) - f - 1]
    return np.argsort(nearest.sum(axis=1), kind="stable").tolist()


def distances_to(centre: torch.Tensor, updates: Matrix) -> np.ndarray:
    """Return each update's distance from `centre`."""
    squares, first = np.zeros(len(updates)), 0
    with np.errstate(over="ignore"):
        for block in Updates.of(updates).blocks(_COLUMNS_AT_ONCE):
            block -= centre[first : first + block.shape[1]].numpy().astype(block.dtype)
            squares += np.einsum("ij,ij->i", block, block)
            first += block.shape[1]
    return np.sqrt(squares)


def mean_of(updates: Matrix, rows: list[int]) -> torch.Tensor:
    """Return the plain mean of some of the updates."""
    return mean(updates, [int(row in rows) for row in range(len(updates))])


def geometric_median(updates: Matrix) -> torch.Tensor:
    """Return the point with the least summed distance to the rows, by smoothed Weiszfeld steps.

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
    return mix(a[None], updates)[0]


def mix_neighbours(updates: Matrix, f: int) -> torch.Tensor:
    """Replace each row by the mean of its `n − f` nearest, itself included (Allouah et al., 2023).

    (0, 1, 2, 100) with f = 1 gives (1, 1, 1, 103/3).
    """
    kept = len(updates) - f
    shares = np.zeros((len(updates), len(updates)))
    nearest = np.argsort(squared_distances(updates), axis=1, kind="stable")[:, :kept]
    np.put_along_axis(shares, nearest, 1 / kept, axis=1)
    return mix(shares, updates)


def mix(shares: np.ndarray, updates: Matrix) -> torch.Tensor:
    """Return the matrix product `shares @ updates`."""
    with _one_thread():
        blocks = Updates.of(updates).blocks(_COLUMNS_AT_ONCE)
        return torch.from_numpy(np.hstack([(shares @ b).astype(b.dtype) for b in blocks]))
