"""Compiled loops for a convolution that is followed by 2×2 max pooling and ReLU.

Only the largest of four outputs gets a gradient, and only if it is positive. So about seven eighths of
a dense backward pass multiply by 0, and these loops skip that. Images are rows × height × width ×
channels, and `strides` are those of their first three axes.
"""

import numpy as np
from numpy import uintp

from client_app.training.fused.vectors import LANES, add_to, load, multiply_add, zeros
from sarto_core.compiling import unchecked

AT_ONCE = 5
"""Vectors of a sum. They fill AVX2's registers."""
_CUT = 4
"""In place of a window's corner from 0 to 3, where ReLU gives 0."""


@unchecked
def pool(y: np.ndarray, pooled: np.ndarray, corners: np.ndarray) -> None:
    """Fill in each window's rectified maximum, and the corner that has it."""
    rows, height, width, filters = pooled.shape
    for row in range(rows):
        for i in range(height):
            for j in range(width):
                for f in range(filters):
                    best, corner = np.float32(0), _CUT
                    for place in range(4):
                        value = y[row, 2 * i + place // 2, 2 * j + place % 2, f]
                        if value > best or value != value:  # NaN must not be lost
                            best, corner = value, place
                    pooled[row, i, j, f], corners[row, i, j, f] = best, corner


@unchecked
def convolve_and_pool(
    x: np.ndarray,
    strides: tuple,
    taps: np.ndarray,
    weight: np.ndarray,
    pooled: np.ndarray,
    corners: np.ndarray,
) -> None:
    """Do both for a first layer, a row at a time, so that its large output stays in the cache.

    `weight` has a line for each of the offsets in `taps` and one for the bias, each of whole vectors.
    """
    (rows, height, width, _), lanes = pooled.shape, weight.shape[1]
    y, (_, down, across) = np.empty((1, 2 * height, 2 * width, lanes), np.float32), strides
    for row in range(rows):
        y.fill(0)
        for i in range(0, 2 * height, 2):
            for j in range(0, 2 * width, 2):
                start = row * strides[0] + i * down + j * across
                for f in range(0, lanes, LANES):
                    a = b = c = d = load(weight, len(taps) * lanes + f)
                    for tap in range(len(taps)):
                        at, vector = start + taps[tap], load(weight, tap * lanes + f)
                        a = multiply_add(a, x[uintp(at)], vector)
                        b = multiply_add(b, x[uintp(at + across)], vector)
                        c = multiply_add(c, x[uintp(at + down)], vector)
                        d = multiply_add(d, x[uintp(at + down + across)], vector)
                    top = (2 * width * i + j) * lanes + f
                    add_to(y, top, a)
                    add_to(y, top + lanes, b)
                    add_to(y, top + 2 * width * lanes, c)
                    add_to(y, top + (2 * width + 1) * lanes, d)
        pool(y, pooled[row : row + 1], corners[row : row + 1])


@unchecked
def weight_gradient(
    x: np.ndarray,
    strides: tuple,
    pieces: np.ndarray,
    corners: np.ndarray,
    back: np.ndarray,
    by_weight: np.ndarray,
    by_bias: np.ndarray,
) -> None:
    """Add to each filter the patches that it won with. `pieces` are the offsets of a patch's vectors."""
    (rows, height, width, filters), (_, down, across) = back.shape, strides
    starts, sizes = np.empty(height * width, np.intp), np.empty(height * width, np.float32)
    shifts, packed = np.array([0, across, down, down + across, 0]), np.arange(len(pieces)) * LANES
    for row in range(rows):
        for f in range(filters):
            count = 0
            for i in range(height):
                for j in range(width):
                    corner = corners[row, i, j, f]
                    starts[uintp(count)] = (
                        row * strides[0] + 2 * (i * down + j * across) + shifts[corner]
                    )
                    sizes[uintp(count)] = back[row, i, j, f]
                    count += corner != _CUT
            by_bias[f] += _total(sizes, count)
            _add_sum(by_weight, f * len(pieces) * LANES, packed, x, pieces, starts, sizes, count)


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
    starts, sizes = np.empty(filters, np.intp), np.empty(filters, np.float32)
    packed = np.arange(len(pieces)) * LANES
    for row in range(rows):
        for i in range(2 * height):
            for j in range(2 * width):
                count, corner = 0, 2 * (i % 2) + j % 2
                for f in range(filters):
                    starts[uintp(count)] = f * len(pieces) * LANES
                    sizes[uintp(count)] = back[row, i // 2, j // 2, f]
                    count += corners[row, i // 2, j // 2, f] == corner
                at = row * strides[0] + i * down + j * across
                _add_sum(by_x, at, pieces, weight, packed, starts, sizes, count)


@unchecked
def _add_sum(
    into: np.ndarray,
    at: int,
    targets: np.ndarray,
    source: np.ndarray,
    offsets: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    count: int,
) -> None:
    """For each k, into[at + targets[k]] += Σₙ sizes[n] · source[starts[n] + offsets[k]], as vectors."""
    for k in range(0, len(offsets) if count else 0, AT_ONCE):
        a = b = c = d = e = zeros()
        for n in range(count):
            start, size = starts[n], sizes[n]
            a = multiply_add(a, size, load(source, start + offsets[k]))
            b = multiply_add(b, size, load(source, start + offsets[k + 1]))
            c = multiply_add(c, size, load(source, start + offsets[k + 2]))
            d = multiply_add(d, size, load(source, start + offsets[k + 3]))
            e = multiply_add(e, size, load(source, start + offsets[k + 4]))
        add_to(into, at + targets[k], a)
        add_to(into, at + targets[k + 1], b)
        add_to(into, at + targets[k + 2], c)
        add_to(into, at + targets[k + 3], d)
        add_to(into, at + targets[k + 4], e)


@unchecked
def _total(sizes: np.ndarray, count: int) -> float:
    total = 0.0
    for n in range(count):
        total += sizes[n]
    return total
