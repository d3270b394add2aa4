"""Confidence intervals for one model's gain over another, and the bins of a calibration curve.

Both models are scored on the same rows, so the luck of an easy or a hard row cancels.
"""

from collections.abc import Callable

import numpy as np

from sarto_core.data.schema import Schema
from sarto_core.evaluation.results import MOST_BINS, Bin, Gain
from sarto_core.tasks import all_metrics, goodness, task_of
from sarto_core.tasks.base import Predictions, Task

FEWEST_ROWS = 5
_JACKKNIFE_PARTS = 20
_ROWS_IN_A_BIN = 10
_Z = 1.959964
_LUCK_OF_FITTING = 3.5
"""The folds' models share rows, so their luck does not average out: each choice that a client makes on
its own rows moves its summed log-likelihood by about a half. This is the margin for all of them."""
Interval = tuple[float, float] | None


def gain_between(
    new: Predictions,
    old: Predictions,
    y: np.ndarray,
    schema: Schema,
    groups: np.ndarray | None = None,
    task: Task | None = None,
) -> Gain | None:
    """Return `new`'s gain in the schema's metric, with a 95% interval, or `None` if it has no value.

    The rows of one of `groups` are not independent, so the interval counts groups. `task` is the
    schema's, with any functions of the user's own.
    """
    task, metric = task or task_of(schema), schema.metric
    is_share = all_metrics()[metric].is_share
    group = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]

    def gain_on(rows: np.ndarray | slice) -> float:
        parts = (model._replace(outputs=model.outputs[rows]) for model in (new, old))
        ours, theirs = (goodness(metric, task.score(part, y[rows])[metric]) for part in parts)
        return ours - theirs

    if not np.isfinite(value := gain_on(slice(None))):
        return None
    if new is old:
        return Gain(value=0, low=0, high=0)
    if (gains := task.row_gains(metric, new, old, y)) is not None:
        interval = _paired_t(gains, group)
    elif (ours := task.hits(metric, new, y)) and (theirs := task.hits(metric, old, y)):
        interval = _paired_proportions(1.0 * ours[0] - theirs[0], ours[1], group)
    else:
        interval = _jackknife(gain_on, value, task.strata(y), group)
    if interval is None:
        return Gain(value=value)
    if schema.cross_validated:
        unit = 1 if task.has_classes or is_share else abs(task.score(old, y)[metric] or 0)
        interval = _widened(interval, _LUCK_OF_FITTING * unit / (group.max() + 1))
    low, high = np.clip(interval, -1, 1) if is_share else interval
    return Gain(value=value, low=min(low, value), high=max(high, value))


def t_margin(error: float, count: int) -> float:
    """Return half the width of a 95% interval, from a standard error that rests on `count` values."""
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, 0.975) * error)


def calibration_bins(model: Predictions, y: np.ndarray, schema: Schema) -> list[Bin]:
    """Group the rows by predicted probability, with ten or more in each bin."""
    count = min(MOST_BINS, len(y) // _ROWS_IN_A_BIN)
    usable = count and np.isfinite(model.outputs).all()
    if not usable or (forecasts := task_of(schema).forecasts(model, y)) is None:
        return []
    chances, came_true = forecasts
    return [
        Bin(rows=len(rows), predicted=chances[rows].mean(), observed=came_true[rows].mean())
        for rows in np.array_split(np.argsort(chances, kind="stable"), count)
    ]


def _widened(interval: tuple[float, float], margin: float) -> tuple[float, float]:
    centre, whole = sum(interval) / 2, np.hypot((interval[1] - interval[0]) / 2, margin)
    return centre - whole, centre + whole


def _paired_t(gains: np.ndarray, group: np.ndarray) -> Interval:
    if (count := int(group.max()) + 1) < FEWEST_ROWS:
        return None
    sums = np.bincount(group, gains - gains.mean()) / len(gains)
    margin = t_margin(np.sqrt(count / (count - 1)) * np.linalg.norm(sums), count)
    return gains.mean() - margin, gains.mean() + margin


def _paired_proportions(wins: np.ndarray, row_weights: np.ndarray, group: np.ndarray) -> Interval:
    """Bonett and Price's interval, with each group's weight in the metric.

    It adds one group that each model wins, as heavy as the heaviest. Without them, three wins out of
    three would count as certain.
    """
    weights = np.bincount(group, row_weights)
    gains = np.bincount(group, row_weights * wins) / np.where(weights, weights, 1)
    gains, weights = np.append(gains, [1, -1]), np.append(weights, [weights.max()] * 2)
    weights = weights / weights.sum()
    centre = weights @ gains
    margin = _Z * np.linalg.norm(weights * (gains - centre))
    return centre - margin, centre + margin


def _jackknife(
    gain_on: Callable[[np.ndarray], float], value: float, strata: np.ndarray, group: np.ndarray
) -> Interval:
    """Leave out in turn each of up to 20 parts, which all have the strata in the same shares."""
    sizes, rarest = np.bincount(strata), np.zeros(group.max() + 1, dtype=int)
    by_rarity = np.argsort(-sizes[strata], kind="stable")
    rarest[group[by_rarity]] = strata[by_rarity]  # a group counts under its rarest stratum
    holders = np.bincount(np.unique(group * len(sizes) + strata) % len(sizes))
    parts = min(_JACKKNIFE_PARTS, int(np.sort(holders)[-2:][0]))
    if parts < FEWEST_ROWS:
        return None
    part = (np.argsort(np.argsort(rarest, kind="stable")) % parts)[group]
    gains = [gain_on(part != left_out) for left_out in range(parts)]
    if not np.isfinite(gains).all():
        return None
    margin = t_margin(np.sqrt((parts - 1) * np.var(gains)), parts)
    return value - margin, value + margin
