"""Harrell's C-index, the Brier score under censoring, and Breslow's baseline hazard."""

import numpy as np

from sarto_core.tasks.measures import Measured

_MOST_STEPS = 2000
"""Of a stored baseline hazard."""


def concordance(risk: np.ndarray, time: np.ndarray, event: np.ndarray) -> Measured | None:
    """Measure the share of pairs in which the row with the earlier event has the higher risk.

    A row that is censored at the time of an event has outlived it. Equal risks count a half.
    """
    order = 2 * np.unique(time, return_inverse=True)[1] + ~event
    level = np.unique(risk, return_inverse=True)[1]
    pairs, right = np.zeros(len(risk)), np.zeros(len(risk))
    pairs[event], right[event] = _outlived_by_lower(order[event], level[event], order, level)
    if not (count := pairs.sum()):
        return None
    value, top = right.sum() / count, level.max()
    earlier, higher = _outlived_by_lower(-order, top - level, -order[event], top - level[event])
    return Measured(float(value), (right + higher - value * (pairs + earlier)) / count)


def brier_terms(chance: np.ndarray, time: np.ndarray, event: np.ndarray, at: float) -> np.ndarray:
    """Return each row's squared error in the `chance` of an event by the time `at`.

    A row that was censored by then counts 0, and those that outlived it count for it (Graf et al., 1999).
    """
    times, rank = np.unique(time, return_inverse=True)
    censored, there = np.bincount(rank, ~event), np.bincount(rank)[::-1].cumsum()[::-1]
    could_be = there - np.bincount(rank, event)  # an event comes before a censoring at its time
    followed = np.append(1, np.cumprod(1 - censored / np.maximum(could_be, 1)))
    ended = time <= at
    kept = np.where(ended, followed[rank], followed[np.searchsorted(times, at, "right")])
    return np.where(ended, event * (1 - chance) ** 2, chance**2) / kept


def baseline_hazard(
    log_risk: np.ndarray, time: np.ndarray, event: np.ndarray
) -> list[tuple[float, float]]:
    """Return the times of events and the last time of all, each with the cumulative hazard.

    Rows without any event do not show that there is no risk. They get half an event, as under
    Jeffreys' prior for a constant hazard, in a few steps.
    """
    if not event.any():
        rate, last = 0.5 / (np.exp(log_risk) @ time or 1), float(time.max())
        return [(last * n / 4, float(rate * last * min(n + 0.5, 4) / 4)) for n in range(5)]
    times, rank = np.unique(time, return_inverse=True)
    events = np.bincount(rank, event)
    hazard = np.cumsum(events / np.bincount(rank, np.exp(log_risk))[::-1].cumsum()[::-1])
    steps = np.flatnonzero(events)
    steps = np.union1d(steps[:: -1 - len(steps) // _MOST_STEPS], [len(times) - 1])
    return list(zip(times[steps].tolist(), hazard[steps].tolist(), strict=True))


def _outlived_by_lower(
    order: np.ndarray, level: np.ndarray, others_order: np.ndarray, others_level: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, count the others that come later, and those of them on a lower level.

    The later ones are a prefix of the sorted others, and so a few aligned blocks of 1, 2, 4… of them.
    """
    by_order = np.argsort(-others_order)
    later = np.searchsorted(-others_order[by_order], -order)
    levels, places = others_level[by_order], np.arange(len(by_order))
    span, lower = max(level.max(initial=0), levels.max(initial=0)) + 1, np.zeros(len(order))
    for bit in range(len(places).bit_length()):
        blocks, rows = np.sort((places >> bit) * span + levels), np.flatnonzero(later >> bit & 1)
        block = (later[rows] >> bit) - 1
        keys = block * span + level[rows]
        ends = np.searchsorted(blocks, keys, "left") + np.searchsorted(blocks, keys, "right")
        lower[rows] += ends / 2 - (block << bit)
    return later, lower
