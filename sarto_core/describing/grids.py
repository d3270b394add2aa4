"""Quantiles and survival curves from counts on a grid that all clients share."""

import math
from collections.abc import Sequence

import numpy as np

from sarto_core.describing.messages import Grid, Limits, Point

_STEPS_IN_A_DEVIATION, _INTERVALS = 100, 24
_ZOOM, _LEAST_ZOOM = 400, 10
_Z = 1.959964


def grid_about(mean: float, sd: float, shares: Sequence[float]) -> Grid | None:
    """Return a grid that holds these quantiles, as Cantelli's inequality says. A constant needs none."""
    if not sd > 1e-12 * abs(mean):
        return None
    outer = max(max(shares), 1 - min(shares))
    reach = sd * (math.sqrt(outer / (1 - outer)) + 0.4)
    return _spanning(mean - reach, mean + reach, _round_step(sd / _STEPS_IN_A_DEVIATION))


def count_on(grid: Grid, values: np.ndarray) -> np.ndarray:
    """Count the values that are nearest to each point."""
    places = np.rint(values[~np.isnan(values)] / grid.step) - grid.first
    return np.bincount(places.clip(0, grid.points - 1).astype(int), minlength=grid.points)


def quantiles(grid: Grid, counts: np.ndarray, shares: Sequence[float]) -> list[float]:
    """Return the quantiles of the counted points, interpolated as NumPy and pandas do."""
    ranks = np.multiply(shares, counts.sum() - 1)
    below, above = _values_at(grid, counts, ranks)
    return [float(f"{value:.13g}") for value in below + (above - below) * (ranks % 1)]


def finer(grid: Grid, counts: np.ndarray, shares: Sequence[float]) -> Grid | None:
    """Return a much finer grid for the same quantiles, if a long tail has made this one coarse."""
    below, above = _values_at(grid, counts, np.multiply(shares, counts.sum() - 1))
    low, high = below.min() - grid.step, above.max() + grid.step
    step = _round_step((high - low) / _ZOOM)
    usable = 1e-12 * abs(high) < step <= grid.step / _LEAST_ZOOM
    return _spanning(low, high, step) if usable else None


def cuts_between(grid: Grid, counts: np.ndarray) -> list[float]:
    """Return what lies between the values, if there are so few that their moments give their counts."""
    held = (grid.first + np.flatnonzero(counts)) * grid.step
    return ((held[1:] + held[:-1]) / 2).tolist() if len(held) <= 3 else []


def times_for(mean: float, sd: float) -> Grid | None:
    """Return the ends of the intervals of a life table, for times of this mean and deviation."""
    if (end := mean + 3 * sd) <= 0:
        return None
    step = _round_step(end / _INTERVALS)
    return Grid(step=step, first=1, points=math.ceil(end / step) + 1)


def count_events(times: Grid, time: np.ndarray, event: np.ndarray) -> np.ndarray:
    """Count the censored rows, and the events, of each interval."""
    places = (np.ceil(time / times.step) - 1).clip(0, times.points - 1).astype(int)
    return np.stack([np.bincount(places, event == kind, times.points) for kind in (0, 1)])


def survival_curve(times: Grid, counts: np.ndarray, limits: Limits) -> list[Point]:
    """Return Kaplan and Meier's estimate, with Greenwood's variance on the log(−log) scale.

    A row that is censored within an interval counts as at risk for half of it. The curve has a point
    only once enough events have come since the last one.
    """
    points, survival, variance, events, there = [], 1.0, 0.0, 0, counts.sum()
    for number, (censored, ended) in enumerate(counts.T[:-1].tolist(), 1):
        at_risk, there = there - censored / 2, there - censored - ended
        if there < limits.min_rows:
            break
        survival *= 1 - ended / at_risk
        variance, events = variance + ended / (at_risk * (at_risk - ended)), events + ended
        if events >= limits.min_count:
            power, events = math.exp(-_Z * math.sqrt(variance) / math.log(survival)), 0
            ends = (round(survival**exponent, 3) for exponent in (1, power, 1 / power))
            points.append(
                Point(
                    **dict(zip(("survival", "low", "high"), ends, strict=True)),
                    time=float(f"{number * times.step:.12g}"),
                    at_risk=round(there / limits.min_rows) * limits.min_rows,
                )
            )
    return points


def _round_step(most: float) -> float:
    """1, 2 or 5 times a power of ten, so that whole numbers and short decimals lie on the grid."""
    power = 10.0 ** math.floor(math.log10(most))
    return power * max(factor for factor in (1, 2, 5) if factor == 1 or factor * power <= most)


def _spanning(low: float, high: float, step: float) -> Grid:
    first = math.floor(low / step) - 1
    return Grid(step=step, first=first, points=math.ceil(high / step) + 2 - first)


def _values_at(grid: Grid, counts: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    places = np.searchsorted(counts.cumsum(), [np.floor(ranks), np.ceil(ranks)], side="right")
    return (grid.first + places) * grid.step
