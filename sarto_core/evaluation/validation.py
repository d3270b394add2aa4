"""Discrimination and calibration with 95% intervals: at one client, and combined by random effects.

Shares are handled on the logit scale, and errors on the log scale, as Debray et al. (2017) advise.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sarto_core.evaluation.results import Estimate
from sarto_core.tasks.base import Predictions, Task
from sarto_core.tasks.measures import FEWEST_EVENTS, INTERCEPT, SLOPE, Measured

_Z = 1.959963984540054
_LARGEST = 1e100


class Measure(NamedTuple):
    """How a measure is named, and the scale on which its errors are about normal."""

    label: str
    scale: str = "identity"
    ideal: float | None = None


MEASURES = {
    "auroc": Measure("AUROC", "logit"),
    "c_index": Measure("C-index", "logit"),
    "rmse": Measure("RMSE", "log"),
    "deviance": Measure("Deviance", "log"),
    "brier": Measure("Brier score", "logit"),
    SLOPE: Measure("Calibration slope", ideal=1),
    INTERCEPT: Measure("Calibration intercept", ideal=0),
}


def estimate_all(
    task: Task, model: Predictions, y: np.ndarray, groups: np.ndarray | None
) -> dict[str, Estimate]:
    """Estimate a model's measures on some rows. The rows of one of `groups` are not independent."""
    if len(y) < 2 * FEWEST_EVENTS or not np.isfinite(model.outputs).all():
        return {}
    with np.errstate(all="ignore"):
        found = {n: m and _estimate(n, m, groups) for n, m in task.performance(model, y).items()}
    return {name: estimate for name, estimate in found.items() if estimate}


def combine(clients: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, float | None]]:
    """Combine the estimates of the honest clients in some results, for each measure that two have."""
    reports = [client.get("estimates", {}) for client in clients if client["honest"]]
    combined = {}
    for name, measure in MEASURES.items():
        stored = (report[name] for report in reports if name in report)
        pairs = [_on_scale(measure.scale, one["value"], one["se"]) for one in stored]
        if len(pairs := [pair for pair in pairs if pair]) > 1:
            combined[name] = _random_effects(measure.scale, *np.array(pairs).T)
    return combined


def _estimate(name: str, measured: Measured, groups: np.ndarray | None) -> Estimate | None:
    influence, scale = measured.influence, MEASURES[name].scale
    if groups is not None:
        influence = np.bincount(np.unique(groups, return_inverse=True)[1], influence)
        if len(influence) < FEWEST_EVENTS:
            return None
    value, error = float(measured.value), float(np.linalg.norm(influence))
    if not abs(value) + error < _LARGEST:
        return None
    if (pair := _on_scale(scale, value, error)) is None:
        return Estimate(value=value, se=error)
    low, high = (_back(scale, pair[0] + side * _Z * pair[1]) for side in (-1, 1))
    return Estimate(value=value, se=error, low=low, high=high)


def _on_scale(scale: str, value: float, error: float) -> tuple[float, float] | None:
    """`None` for a value at the edge of its range, such as a perfect AUROC, which has no interval."""
    if error < 1e-12 * abs(value) or error < 1 / _LARGEST or error > _LARGEST:
        return None
    if scale == "logit":
        inside = 1e-12 < value < 1 - 1e-12
        return (np.log(value / (1 - value)), error / (value * (1 - value))) if inside else None
    if scale == "log":
        return (np.log(value), error / value) if value > error / 1e6 else None
    return value, error


def _back(scale: str, value: float) -> float:
    if scale == "identity":
        return float(value)
    power = np.exp(np.clip(value, -300, 300))
    return float(power / (1 + power) if scale == "logit" else power)


def _random_effects(scale: str, values: np.ndarray, errors: np.ndarray) -> dict[str, float | None]:
    """Paule and Mandel's variance between clients, with the modified Hartung–Knapp interval.

    Under that variance Hartung and Knapp's factor is at most 1, so only Student's t is left of it.
    """
    from scipy.optimize import brentq
    from scipy.special import stdtrit

    count, unit = len(values), values.var(ddof=1)

    def fit(between: float) -> tuple[float, float, float]:
        weights = 1 / (errors**2 + between)
        mean = weights @ values / weights.sum()
        return mean, 1 / weights.sum(), weights @ (values - mean) ** 2 / (count - 1)

    scatter, between = fit(0)[2], 0.0
    if scatter > 1:
        between = unit * brentq(lambda share: fit(share * unit)[2] - 1, 0, 2)
    mean, variance, _ = fit(between)
    margin = stdtrit(count - 1, 0.975) * np.sqrt(variance)
    reach = stdtrit(count - 2, 0.975) * np.sqrt(variance + between) if count > 2 else None
    return {
        "value": _back(scale, mean),
        "low": _back(scale, mean - margin),
        "high": _back(scale, mean + margin),
        "new_low": reach and _back(scale, mean - reach),
        "new_high": reach and _back(scale, mean + reach),
        "tau": float(np.sqrt(between)),
        "i2": float(1 - 1 / max(scatter, 1)),
        "clients": count,
    }
