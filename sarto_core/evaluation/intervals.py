"""What a client's test rows show: one model's gain over another, and its calibration.

Both models are scored on the same rows, so the luck of an easy or a hard row cancels.
"""

from typing import NamedTuple

import numpy as np

from sarto_core.data.schema import Schema
from sarto_core.evaluation.calibration import Calibration
from sarto_core.evaluation.metrics import (
    LOWER_IS_BETTER,
    RANKING,
    goodness,
    ranking_scores,
    row_losses,
    score,
)
from sarto_core.evaluation.results import MOST_BINS, Bin, Gain

FEWEST_ROWS = 5
_JACKKNIFE_PARTS = 20
_ROWS_IN_A_BIN = 10
_Z = 1.959964


class Tested(NamedTuple):
    """A model, as far as some rows know it."""

    outputs: np.ndarray
    decision: Calibration


def gain_between(
    new: Tested, old: Tested, y: np.ndarray, schema: Schema, groups: np.ndarray | None = None
) -> Gain | None:
    """In the schema's metric, signed so that more is better; `None` where that is not defined.

    The rows of one of `groups` are no independent evidence, so the interval counts groups.
    """
    group = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    metric = schema.metric
    ours, theirs = (score(model.outputs, y, schema, model.decision)[metric] for model in (new, old))
    if ours is None or theirs is None:
        return None
    value = goodness(metric, ours) - goodness(metric, theirs)
    if new is old:
        return Gain(value=0, low=0, high=0)
    if metric in LOWER_IS_BETTER:
        interval = _of_errors(new, old, y, group, schema, ours + theirs)
    elif metric in RANKING:
        interval = _of_rankings(new, old, y, group, metric, value)
    else:
        interval = _of_hits(new, old, y, group, metric)
    if interval is None:
        return Gain(value=value)
    return Gain(value=value, low=min(interval[0], value), high=max(interval[1], value))


def t_margin(error: float, count: int) -> float:
    """Half the width of a 95% interval, from a standard error that rests on `count` values."""
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, 0.975) * error)


def _of_errors(
    new: Tested, old: Tested, y: np.ndarray, group: np.ndarray, schema: Schema, both_scores: float
) -> tuple[float, float] | None:
    """The paired t interval. A gain in RMSE is the gain in MSE over the sum of the two RMSEs."""
    if (count := int(group.max()) + 1) < FEWEST_ROWS:
        return None
    ours, theirs = (row_losses(model.outputs, y, schema) for model in (new, old))
    if schema.metric == "mae":
        gains = (np.sqrt(theirs) - np.sqrt(ours)) * schema.target_std
    elif schema.metric == "rmse":
        gains = (theirs - ours) * schema.target_std * (schema.target_std / (both_scores or 1))
    else:
        gains = theirs - ours
    sums = np.bincount(group, gains - gains.mean()) / len(y)
    margin = t_margin(np.sqrt(count / (count - 1)) * np.linalg.norm(sums), count)
    return gains.mean() - margin, gains.mean() + margin


def _of_hits(
    new: Tested, old: Tested, y: np.ndarray, group: np.ndarray, metric: str
) -> tuple[float, float]:
    """Bonett and Price's interval for paired proportions, with each group's weight in the metric.

    It adds one group that each model wins, as heavy as the heaviest. Without them, three wins out of
    three would count as certain.
    """
    ours, theirs = (model.decision.predicted(model.outputs) == y for model in (new, old))
    row_weights = {
        "accuracy": np.ones(len(y)),
        "balanced_accuracy": 1 / np.bincount(y)[y],
        "sensitivity": y == 1,
        "specificity": y == 0,
    }[metric].astype(np.float64)
    weights = np.bincount(group, row_weights)
    wins = np.bincount(group, row_weights * (ours.astype(np.float64) - theirs))
    gains = np.append(wins / np.where(weights, weights, 1), [1, -1])
    weights = np.append(weights, [weights.max()] * 2)
    weights = weights / weights.sum()
    centre = weights @ gains
    margin = _Z * np.linalg.norm(weights * (gains - centre))
    return max(-1.0, centre - margin), min(1.0, centre + margin)


def _of_rankings(
    new: Tested, old: Tested, y: np.ndarray, group: np.ndarray, metric: str, value: float
) -> tuple[float, float] | None:
    """The jackknife, leaving out in turn one of up to 20 parts that each mirror the classes."""
    sizes, rarest = np.bincount(y), np.zeros(group.max() + 1, dtype=int)
    by_rarity = np.argsort(-sizes[y], kind="stable")
    rarest[group[by_rarity]] = y[by_rarity]  # a group counts under its rarest class
    holders = np.bincount(np.unique(group * len(sizes) + y) % len(sizes))
    parts = min(_JACKKNIFE_PARTS, int(np.sort(holders)[-2]))
    if parts < FEWEST_ROWS:
        return None
    part = (np.argsort(np.argsort(rarest, kind="stable")) % parts)[group]
    ours, theirs = (model.decision.log_probabilities(model.outputs) for model in (new, old))
    gains = [
        ranking_scores(ours[kept], y[kept])[metric] - ranking_scores(theirs[kept], y[kept])[metric]
        for kept in (part != left_out for left_out in range(parts))
    ]
    margin = t_margin(np.sqrt((parts - 1) * np.var(gains)), parts)
    return max(-1.0, value - margin), min(1.0, value + margin)


def calibration(model: Tested, y: np.ndarray, schema: Schema) -> list[Bin]:
    """Of the second of two classes, or of the predicted one. No bin has fewer than ten rows."""
    count = min(MOST_BINS, len(y) // _ROWS_IN_A_BIN)
    if schema.task == "regression" or not count or not np.isfinite(model.outputs).all():
        return []
    claimed = np.ones_like(y) if schema.outputs == 2 else model.decision.predicted(model.outputs)
    chances = np.exp(model.decision.log_probabilities(model.outputs)[np.arange(len(y)), claimed])
    return [
        Bin(rows=len(rows), predicted=chances[rows].mean(), observed=(claimed == y)[rows].mean())
        for rows in np.array_split(np.argsort(chances, kind="stable"), count)
    ]
