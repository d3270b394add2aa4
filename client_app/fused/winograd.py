"""A 5×5 convolution by Winograd's minimal filtering (Lavin and Gray, 2016).

An 8×8 tile d gives 4×4 outputs as Aᵀ[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]A, with 64 products for each pair of channels
in place of 400. G and A evaluate a polynomial at eight points, and B interpolates one.
"""

from functools import lru_cache

import numpy as np
import torch
from numpy import uintp

from client_app.fused.vectors import LANES, load, multiply_add, store, zeros
from sarto_core.compiling import unchecked

_FILTER, _OUTPUTS, _TILE = 5, 4, 8


def _evaluation(terms: int) -> np.ndarray:
    """At seven small points, which keep the rounding error near 10⁻⁶, and at infinity."""
    finite = np.vander([0, 1, -1, 2, -2, 0.5, -0.5], terms, increasing=True)
    return np.vstack([finite, np.eye(terms)[-1]])


_G, _BT, _AT = (
    np.ascontiguousarray(matrix, np.float32)
    for matrix in (
        _evaluation(_FILTER),
        np.linalg.inv(_evaluation(_TILE)).T,
        _evaluation(_OUTPUTS).T,
    )
)


def suits(filters: np.ndarray) -> bool:
    """Say whether these are 5×5 filters, whose number and channels fill whole vectors."""
    count, down, across, channels = filters.shape
    return down == across == _FILTER and not (count % LANES or channels % LANES)


def convolve(images: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Return the outputs, and more up to a whole tile. Channels come last, and there is no bias."""
    rows, count = len(images), len(filters)
    height, width = (-(-(size - _FILTER + 1) // _OUTPUTS) * _OUTPUTS for size in images.shape[1:3])
    down, across = height + _FILTER - 1 - images.shape[1], width + _FILTER - 1 - images.shape[2]
    if down or across:
        images = np.pad(images, ((0, 0), (0, down), (0, across), (0, 0)))
    products = _spectra(_BT, images).bmm(_spectra(_G, filters).mT).numpy()
    y = torch.empty(rows, height, width, count, dtype=torch.float32).numpy()
    tiles, plane = _tiles(y.shape, _OUTPUTS), products[0].size
    source = products.ravel(), np.arange(len(tiles)) * count, _TILE * plane, plane
    _transform(_AT, source, (y.ravel(), tiles, width * count, count), count)
    return y


def _spectra(matrix: np.ndarray, images: np.ndarray) -> torch.Tensor:
    """The transformed tiles of images or of filters, as 64 points × tiles × channels."""
    (_, _, width, channels), tiles = images.shape, _tiles(images.shape, matrix.shape[1])
    # With a spare point, the tiles do not all fall into the same sets of the cache.
    spectra = torch.empty(len(tiles), _TILE**2 + 1, channels, dtype=torch.float32)
    starts = np.arange(len(tiles)) * spectra.stride(0)
    into = spectra.numpy().ravel(), starts, _TILE * channels, channels
    _transform(matrix, (images.ravel(), tiles, width * channels, channels), into, channels)
    return spectra[:, :-1].transpose(0, 1)


@lru_cache(maxsize=64)
def _tiles(shape: tuple[int, ...], size: int) -> np.ndarray:
    """The offsets at which the tiles of some images start."""
    rows, height, width, _ = shape
    down, across = (range(0, length - size + 1, _OUTPUTS) for length in (height, width))
    return np.ravel_multi_index(np.ix_(range(rows), down, across, [0]), shape).ravel()


@unchecked
def _transform(matrix: np.ndarray, source: tuple, into: tuple, channels: int) -> None:
    """Write matrix·tile·matrixᵀ for each tile and channel.

    `source` and `into` are each a flat array, its tiles' offsets, and its strides down and across.
    """
    (x, starts, down, across), (y, places, y_down, y_across) = source, into
    rows, size = matrix.shape
    half = np.empty(rows * size * LANES, np.float32)
    for tile in range(len(starts)):
        for channel in range(0, channels, LANES):
            start, place = starts[tile] + channel, places[tile] + channel
            for j in range(size):
                _multiply(matrix, x, start + j * across, down, half, j * LANES, size * LANES)
            for i in range(rows):
                _multiply(matrix, half, i * size * LANES, LANES, y, place + i * y_down, y_across)


@unchecked
def _multiply(
    matrix: np.ndarray, x: np.ndarray, start: int, stride: int, y: np.ndarray, at: int, step: int
) -> None:
    """y[at + i·step] = Σₖ matrix[i, k] · x[start + k·stride], as vectors, for 4 or 8 rows i."""
    for i in range(0, len(matrix), 4):
        a = b = c = d = zeros()
        for k in range(matrix.shape[1]):
            vector = load(x, start + k * stride)
            a = multiply_add(a, matrix[uintp(i), k], vector)
            b = multiply_add(b, matrix[uintp(i + 1), k], vector)
            c = multiply_add(c, matrix[uintp(i + 2), k], vector)
            d = multiply_add(d, matrix[uintp(i + 3), k], vector)
        store(y, at + i * step, a)
        store(y, at + (i + 1) * step, b)
        store(y, at + (i + 2) * step, c)
        store(y, at + (i + 3) * step, d)
