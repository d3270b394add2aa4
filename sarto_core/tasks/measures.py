"""Measures of discrimination and calibration, each with what its standard error follows from."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sarto_core.tasks.families import Binomial, Family

FEWEST_EVENTS = 5
"""A measure needs this many rows of each outcome."""
SLOPE, INTERCEPT = "calibration_slope", "calibration_intercept"
_MOST_STEPS = 40


class Measured(NamedTuple):
    """A measure on some rows."""

    value: float
    influence: np.ndarray
    """About how far each row moves it. The squares add up to its variance, if rows are independent."""

    @classmethod
    def mean_of(cls, values: np.ndarray) -> "Measured":
        """Measure the mean of a value that each row has."""
        count = len(values)
        return cls(values.mean(), (values - values.mean()) / np.sqrt(count * max(count - 1, 1)))

    def times(self, factor: float) -> "Measured":
        """Return it in other units."""
        return Measured(self.value * factor, self.influence * factor)


def areas(confidence: np.ndarray, positive: np.ndarray) -> tuple[float, float]:
    """Return AUROC and average precision from one sort.

    scikit-learn gives the same values, but its checks cost a millisecond for each class, model,
    split and client, which is minutes for a few hundred writers of 62 characters.
    """
    order = np.argsort(-confidence)
    ends = np.flatnonzero(np.append(np.diff(confidence[order]) != 0, True))
    hits = np.cumsum(positive[order])[ends]
    misses = ends + 1 - hits
    new_hits, new_misses = np.diff(hits, prepend=0), np.diff(misses, prepend=0)
    auroc = (new_misses * (hits - new_hits / 2)).sum() / (hits[-1] * misses[-1])
    return auroc, (new_hits * hits / (ends + 1)).sum() / hits[-1]


def measure_auroc(confidence: np.ndarray, positive: np.ndarray) -> Measured:
    """Measure the area under the ROC curve, with DeLong's variance."""
    influence, value = np.zeros(len(positive)), 0.0
    for side, sign in ((~positive, -1), (positive, 1)):
        others, ours = np.sort(sign * confidence[~side]), sign * confidence[side]
        beaten = np.searchsorted(others, ours, "left") + np.searchsorted(others, ours, "right")
        value, influence[side] = Measured.mean_of(beaten / (2 * len(others)))
    return Measured(value, influence)


def measure_events(log_odds: np.ndarray, events: np.ndarray) -> dict[str, Measured | None]:
    """Measure forecasts of yes-or-no events, one in each column, as means over the columns.

    An event that was not recorded is NaN.
    """
    found: dict[str, list[Measured]] = {name: [] for name in ("auroc", "brier", SLOPE, INTERCEPT)}
    for margins, outcomes in zip(log_odds.T, events.T, strict=True):
        known = ~np.isnan(outcomes)
        margins, outcomes = margins[known], outcomes[known]
        if min(outcomes.sum(), len(outcomes) - outcomes.sum()) < FEWEST_EVENTS:
            continue
        measures = {
            "auroc": measure_auroc(margins, outcomes == 1),
            "brier": Measured.mean_of((Binomial().mean(margins) - outcomes) ** 2),
            **measure_calibration(Binomial(), margins, outcomes[:, None], robust=False),
        }
        for name, measured in measures.items():
            if measured:
                found[name].append(Measured(measured.value, np.zeros(len(known))))
                found[name][-1].influence[known] = measured.influence
    return {name: _mean(measures) for name, measures in found.items()}


def measure_calibration(
    family: Family, margins: np.ndarray, response: np.ndarray, *, robust: bool
) -> dict[str, Measured | None]:
    """Regress the outcome on the margins for the slope, and on a constant beside them for the intercept.

    Unless the errors are `robust`, they trust the family's variance.
    """
    ones, offset = np.ones((len(margins), 1)), margins[:, None]
    centred = offset - offset.mean()
    if not family.rowwise:
        return {SLOPE: _last_coefficient(family, centred, 0 * offset, response, robust)}
    return {
        SLOPE: _last_coefficient(family, np.hstack([ones, centred]), 0 * offset, response, robust),
        INTERCEPT: _last_coefficient(family, ones, offset, response, robust),
    }


def _last_coefficient(
    family: Family, x: np.ndarray, offset: np.ndarray, response: np.ndarray, robust: bool
) -> Measured | None:
    """`None` if it has no finite estimate."""
    if np.abs(x[:, -1]).max() < 1e-6:
        return None
    coefficients, margins = np.zeros((x.shape[1], 1)), offset
    for _ in range(_MOST_STEPS):
        scores = x * family.derivatives(margins, response)[0]
        inverse = np.linalg.pinv(family.hessian(x, margins, response), hermitian=True)
        step = inverse @ scores.sum(axis=0)[:, None]
        if np.abs(step).max() < 1e-8:
            influence = scores @ inverse[-1]
            if not robust and (size := np.linalg.norm(influence)):
                influence *= np.sqrt(inverse[-1, -1]) / size
            return Measured(coefficients[-1, 0], influence)
        before = family.loss(margins, response).sum()
        for _ in range(_MOST_STEPS):
            margins = offset + x @ (coefficients - step)
            if family.loss(margins, response).sum() <= before + 1e-9 * (1 + abs(before)):
                break
            step /= 2
        coefficients -= step
    return None


def _mean(measures: Iterable[Measured]) -> Measured | None:
    if not (listed := list(measures)):
        return None
    values, influences = zip(*listed, strict=True)
    return Measured(float(np.mean(values)), np.mean(influences, axis=0))
