"""Compiled loops for a convolution that is followed by 2×2 max pooling and ReLU.

Only the largest of four outputs gets a gradient, and only if it is positive. So about seven eighths of
a dense backward pass multiply by 0, and these loops skip that. Images are rows × height × width ×
channels, and `strides` are those of their first three axes.
"""

import numpy as np
from numpy import uintp

from client_app.fused.vectors import LANES, add_to, load, multiply_add, store, zeros
from sarto_core.compiling import unchecked

AT_ONCE = 5
"""Vectors of a sum. They fill AVX2's registers."""
_PACKED = tuple(range(0, AT_ONCE * LANES, LANES))
_CUT = 4
"""In place of a window's corner from 0 to 3, where ReLU gives 0."""


@unchecked
def pool(y: np.ndarray, bias: np.ndarray, pooled: np.ndarray, corners: np.ndarray) -> None:
    """Fill in each window's rectified maximum, and the corner that has it."""
    rows, height, width, filters = pooled.shape
    for row in range(rows):
        for i in range(height):
            for j in range(width):
                for f in range(filters):
                    best, corner = np.float32(0), _CUT
                    for place in range(4):
                        value = y[row, 2 * i + place // 2, 2 * j + place % 2, f] + bias[f]
                        if value > best or value != value:  # NaN must not be lost
                            best, corner = value, place
                    pooled[row, i, j, f], corners[row, i, j, f] = best, corner


@unchecked
def convolve_and_pool(
    x: np.ndarray,
    strides: tuple,
    taps: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    pooled: np.ndarray,
    corners: np.ndarray,
) -> None:
    """Do both for a first layer, a row at a time, so that its large output stays in the cache.

    `weight` has a line for each of the offsets in `taps`, of whole vectors.
    """
    (rows, height, width, _), lanes = pooled.shape, weight.shape[1]
    y, (_, down, across) = np.empty((1, 2 * height, 2 * width, lanes), np.float32), strides
    for row in range(rows):
        for i in range(0, 2 * height, 2):
            for j in range(0, 2 * width, 2):
                start = row * strides[0] + i * down + j * across
                for f in range(0, lanes, LANES):
                    a = b = c = d = zeros()
                    for tap in range(len(taps)):
                        at, vector = start + taps[tap], load(weight, tap * lanes + f)
                        a = multiply_add(a, x[uintp(at)], vector)
                        b = multiply_add(b, x[uintp(at + across)], vector)
                        c = multiply_add(c, x[uintp(at + down)], vector)
                        d = multiply_add(d, x[uintp(at + down + across)], vector)
                    top = (2 * width * i + j) * lanes + f
                    store(y, top, a)
                    store(y, top + lanes, b)
                    store(y, top + 2 * width * lanes, c)
                    store(y, top + (2 * width + 1) * lanes, d)
        pool(y, bias, pooled[row : row + 1], corners[row : row + 1])


@unchecked
def weight_gradient(
    x: np.ndarray,
    strides: tuple,
    pieces: np.ndarray,
    corners: np.ndarray,
    back: np.ndarray,
    by_weight: np.ndarray,
) -> None:
    """Add to each filter the patches that it won with. `pieces` are the offsets of a patch's vectors."""
    rows, height, width, filters = back.shape
    starts, sizes = np.empty(height * width, np.intp), np.empty(height * width, np.float32)
    for row in range(rows):
        for f in range(filters):
            count = _wins(strides, corners, back, row, f, starts, sizes)
            _add_patches(by_weight[f], x, pieces, starts, sizes, count)


@unchecked
def squared_norms(
    x: np.ndarray,
    strides: tuple,
    pieces: np.ndarray,
    corners: np.ndarray,
    back: np.ndarray,
    used: np.ndarray,
    by_row: np.ndarray,
) -> None:
    """Measure each row's share of `weight_gradient`. `used` marks the lanes that are in a filter."""
    rows, height, width, filters = back.shape
    starts, sizes = np.empty(height * width, np.intp), np.empty(height * width, np.float32)
    gradient, squares = np.empty(len(used), np.float32), np.empty(len(used), np.float32)
    for row in range(rows):
        squares.fill(0)
        for f in range(filters):
            count = _wins(strides, corners, back, row, f, starts, sizes)
            gradient.fill(0)
            _add_patches(gradient, x, pieces, starts, sizes, count)
            for lane in range(len(used)):
                squares[lane] += gradient[lane] ** 2
        by_row[row] = squares[used].sum()


@unchecked
def bias_gradients(corners: np.ndarray, back: np.ndarray) -> np.ndarray:
    """Return each row's gradient of the bias."""
    rows, height, width, filters = back.shape
    totals = np.zeros((rows, filters), np.float32)
    for row, i, j in np.ndindex(rows, height, width):
        for f in range(filters):
            gradient = back[row, i, j, f]
            totals[row, f] += np.float32(0) if corners[row, i, j, f] == _CUT else gradient
    return totals


@unchecked
def input_gradient(
    weight: np.ndarray,
    strides: tuple,
    pieces: np.ndarray,
    corners: np.ndarray,
    back: np.ndarray,
    by_x: np.ndarray,
) -> None:
    """Add to each patch the filters that won with it."""
    (rows, height, width, filters), (_, down, across) = back.shape, strides
    patches = 4 * height * width
    starts, sizes = np.empty(patches * filters, np.intp), np.empty(patches * filters, np.float32)
    ends, places = np.empty(patches, np.intp), np.empty(patches, np.intp)
    for row in range(rows):
        for i in range(2 * height):
            for j in range(2 * width):
                patch, corner = 2 * width * i + j, 2 * (i % 2) + j % 2
                end = patch * filters
                for f in range(filters):
                    starts[uintp(end)] = f * len(pieces) * LANES
                    sizes[uintp(end)] = back[row, i // 2, j // 2, f]
                    end += corners[row, i // 2, j // 2, f] == corner
                ends[patch], places[patch] = end, row * strides[0] + i * down + j * across
        for k in range(0, len(pieces), AT_ONCE):  # so much of every filter stays in the cache
            offsets = _five(pieces, k)
            for patch in range(patches):
                first, end = patch * filters, ends[patch]
                sums = _sums(weight, k * LANES, _PACKED, starts, sizes, first, end)
                _add(by_x, places[patch], offsets, sums)


@unchecked
def _wins(
    strides: tuple,
    corners: np.ndarray,
    back: np.ndarray,
    row: int,
    f: int,
    starts: np.ndarray,
    sizes: np.ndarray,
) -> int:
    """List a row's patches that a filter won with, and their gradients. Return their count."""
    (_, height, width, _), (_, down, across) = back.shape, strides
    count = 0
    for i in range(height):
        for j in range(width):
            corner = corners[row, i, j, f]
            starts[uintp(count)] = (
                row * strides[0] + (2 * i + corner // 2) * down + (2 * j + corner % 2) * across
            )
            sizes[uintp(count)] = back[row, i, j, f]
            count += corner != _CUT
    return count


@unchecked
def _add_patches(
    gradient: np.ndarray,
    x: np.ndarray,
    pieces: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    count: int,
) -> None:
    """Add to one filter's gradient the patches that `_wins` has listed."""
    for k in range(0, len(pieces) if count else 0, AT_ONCE):
        _add(gradient, k * LANES, _PACKED, _sums(x, 0, _five(pieces, k), starts, sizes, 0, count))


@unchecked
def _sums(
    source: np.ndarray,
    at: int,
    offsets: tuple,
    starts: np.ndarray,
    sizes: np.ndarray,
    first: int,
    end: int,
) -> tuple:
    """For each offset, Σₙ sizes[n] · source[at + starts[n] + offset], as a vector."""
    a = b = c = d = e = zeros()
    for n in range(first, end):
        start, size = at + starts[uintp(n)], sizes[uintp(n)]
        a = multiply_add(a, size, load(source, start + offsets[0]))
        b = multiply_add(b, size, load(source, start + offsets[1]))
        c = multiply_add(c, size, load(source, start + offsets[2]))
        d = multiply_add(d, size, load(source, start + offsets[3]))
        e = multiply_add(e, size, load(source, start + offsets[4]))
    return a, b, c, d, e


@unchecked
def _add(into: np.ndarray, at: int, offsets: tuple, vectors: tuple) -> None:
    for k in range(AT_ONCE):
        add_to(into, at + offsets[k], vectors[k])


@unchecked
def _five(offsets: np.ndarray, k: int) -> tuple:
    return offsets[k], offsets[k + 1], offsets[k + 2], offsets[k + 3], offsets[k + 4]
