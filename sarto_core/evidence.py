"""What a client's test rows show: one model's gain over another, and its calibration.

Both models are scored on the same rows, so the luck of an easy or a hard row cancels.
"""

from typing import NamedTuple

import numpy as np

from sarto_core.data.schema import Schema
from sarto_core.decisions import Decision
from sarto_core.metrics import LOWER_IS_BETTER, RANKING, goodness, ranking_scores, row_losses, score
from sarto_core.verdicts import MOST_BINS, Bin, Gain

FEWEST_ROWS = 5
_JACKKNIFE_GROUPS = 20
_ROWS_IN_A_BIN = 10
_Z = 1.959964


class Tested(NamedTuple):
    """A model, as far as some rows know it."""

    outputs: np.ndarray
    decision: Decision


def gain_between(new: Tested, old: Tested, y: np.ndarray, schema: Schema) -> Gain | None:
    """In the schema's metric, signed so that more is better; `None` where that is not defined."""
    metric = schema.metric
    ours, theirs = (score(model.outputs, y, schema, model.decision)[metric] for model in (new, old))
    if ours is None or theirs is None:
        return None
    value = goodness(metric, ours) - goodness(metric, theirs)
    if new is old:
        return Gain(value=0, low=0, high=0)
    if metric in LOWER_IS_BETTER:
        interval = _of_errors(new, old, y, schema, ours + theirs)
    elif metric in RANKING:
        interval = _of_rankings(new, old, y, metric, value)
    else:
        interval = _of_hits(new, old, y, metric)
    if interval is None:
        return Gain(value=value)
    return Gain(value=value, low=min(interval[0], value), high=max(interval[1], value))


def t_margin(error: float, count: int) -> float:
    """Half the width of a 95% interval, from a standard error that rests on `count` values."""
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, 0.975) * error)


def _of_errors(
    new: Tested, old: Tested, y: np.ndarray, schema: Schema, both_scores: float
) -> tuple[float, float] | None:
    """The paired t interval. A gain in RMSE is the gain in MSE over the sum of the two RMSEs."""
    if len(y) < FEWEST_ROWS:
        return None
    ours, theirs = (row_losses(model.outputs, y, schema) for model in (new, old))
    if schema.metric == "mae":
        gains = (np.sqrt(theirs) - np.sqrt(ours)) * schema.target_std
    elif schema.metric == "rmse":
        gains = (theirs - ours) * schema.target_std * (schema.target_std / (both_scores or 1))
    else:
        gains = theirs - ours
    margin = t_margin(gains.std(ddof=1) / np.sqrt(len(y)), len(y))
    return gains.mean() - margin, gains.mean() + margin


def _of_hits(new: Tested, old: Tested, y: np.ndarray, metric: str) -> tuple[float, float]:
    """Bonett and Price's interval for paired proportions, with each row's weight in the metric.

    It adds one row that each model wins, as heavy as the heaviest. Without them, three wins out of
    three would count as certain.
    """
    ours, theirs = (model.decision.predicted(model.outputs) == y for model in (new, old))
    row_weights = {
        "accuracy": np.ones(len(y)),
        "balanced_accuracy": 1 / np.bincount(y)[y],
        "sensitivity": y == 1,
        "specificity": y == 0,
    }[metric].astype(np.float64)
    gains = np.append(ours.astype(np.float64) - theirs, [1, -1])
    weights = np.append(row_weights, [row_weights.max()] * 2)
    weights /= weights.sum()
    centre = weights @ gains
    margin = _Z * np.linalg.norm(weights * (gains - centre))
    return max(-1.0, centre - margin), min(1.0, centre + margin)


def _of_rankings(
    new: Tested, old: Tested, y: np.ndarray, metric: str, value: float
) -> tuple[float, float] | None:
    """The jackknife, leaving out in turn one of up to 20 groups that each mirror the classes."""
    groups = min(_JACKKNIFE_GROUPS, int(np.sort(np.bincount(y))[-2]))
    if groups < FEWEST_ROWS:
        return None
    group = np.argsort(np.argsort(y, kind="stable")) % groups
    ours, theirs = (model.decision.log_probabilities(model.outputs) for model in (new, old))
    gains = [
        ranking_scores(ours[kept], y[kept])[metric] - ranking_scores(theirs[kept], y[kept])[metric]
        for kept in (group != left_out for left_out in range(groups))
    ]
    margin = t_margin(np.sqrt((groups - 1) * np.var(gains)), groups)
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
