"""From a classifier's outputs to calibrated probabilities and a predicted class.

Training with class weights w multiplies each class's odds by its w. So the probabilities are

    softmax(scale · outputs − log w + offset),

where `scale` is fitted on validation rows, since a model is too sure of its training rows. Two
classes also get an `offset`, fitted on both: a few validation rows say little about how rare a class is.
"""

import numpy as np

from sarto_core.tasks.base import Calibration, Labelled, Predictions

# Standard deviations of the normal priors, in logits.
_LOG_SCALE_PRIOR = 0.5
_OFFSET_PRIOR = 0.5
_CUT_PRIOR = 0.5
_MOST_STEPS, _CLOSE = 100, 1e-6


def log_softmax(outputs: np.ndarray) -> np.ndarray:
    """Turn each row of logits into log-probabilities, in double precision."""
    shifted = outputs.astype(np.float64) - outputs.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def log_probabilities(model: Predictions) -> np.ndarray:
    """Return the calibrated log-probability of each class for each row."""
    outputs, calibration = model
    return log_softmax(calibration.scale * outputs.astype(np.float64) + calibration.shift)


def predicted_classes(model: Predictions) -> np.ndarray:
    """Return each row's class: by the threshold if there is one, else the largest output."""
    if (threshold := model.calibration.threshold) is None:
        return model.outputs.argmax(axis=1)
    return (np.exp(log_probabilities(model)[:, 1]) > threshold).astype(np.int64)


def fit_calibration(
    val: Labelled, train: Labelled, class_weights: list[float], *, balanced: bool
) -> Calibration:
    """Fit the scale and, for two classes, the offset and the threshold. `val` may be empty.

    If `balanced`, the threshold aims at the best balanced accuracy.
    """
    outputs, y = val[0].astype(np.float64), val[1]
    unweight = -np.log(class_weights)
    scale, shift = _calibrate(outputs, y, unweight)
    if len(class_weights) != 2:
        return Calibration(scale=scale, shift=shift.tolist())
    both = np.concatenate([outputs, train[0]]), np.concatenate([y, train[1]])
    scale, shift = _calibrate(*both, unweight, scale)
    threshold = 0.5
    if balanced:
        # For true probabilities, the best balanced accuracy is at the positives' own share.
        odds = (np.sum(train[1] == 1) + 1) / (np.sum(train[1] == 0) + 1)
        log_odds = scale * (outputs[:, 1] - outputs[:, 0]) + shift[1] - shift[0]
        threshold = float(1 / (1 + np.exp(-_balanced_cut(log_odds, y, np.log(odds)))))
    return Calibration(scale=scale, shift=shift.tolist(), threshold=threshold)


def _calibrate(
    outputs: np.ndarray, y: np.ndarray, base: np.ndarray, scale: float | None = None
) -> tuple[float, np.ndarray]:
    """Platt scaling for two classes and temperature scaling for more, at the posterior's mode.

    Newton's method finds it in less time than SciPy's optimisers take to set up, let alone to load.
    """
    positive = np.array([0.0, 1.0]) if len(base) == 2 else np.zeros(len(base))
    # A model that fits its rows closely feels its class weights less than the formula says.
    precision = np.array([_LOG_SCALE_PRIOR, _OFFSET_PRIOR + np.ptp(base) / 4]) ** -2
    low, high = np.array([(-8, 3) if scale is None else (np.log(scale),) * 2, (-20, 20)]).T
    # Beside a row's own class, so that a sure and right row has no large terms to cancel.
    gaps = outputs - outputs[np.arange(len(y)), y, None], positive - positive[y, None]
    slopes, fixed = np.stack(gaps), base - base[y, None]
    point = best = np.zeros(2).clip(low, high)
    least = np.inf
    for _ in range(_MOST_STEPS):
        slopes[0] = np.exp(point[0]) * gaps[0]
        fitted = log_softmax(slopes[0] + fixed + point[1] * slopes[1])
        if (cost := precision @ point**2 / 2 - fitted[np.arange(len(y)), y].sum()) <= least:
            gradient, curvature = _derivatives(np.exp(fitted), slopes)
            gradient += precision * point
            free = np.where(gradient > 0, point > low, point < high)
            curvature = curvature * np.outer(free, free) + np.diag(precision)
            step = np.linalg.solve(curvature, free * gradient)
            best, least, point = point, cost, (point - step).clip(low, high)
        else:
            point = (point + best) / 2
        if np.abs(point - best).max() < _CLOSE:
            break
    return float(np.exp(best[0])), base + best[1] * positive


def _derivatives(chances: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log loss's gradient and its Hessian, less what could make that negative."""
    weighted = chances * slopes
    means = weighted.sum(axis=2)
    gradient = means.sum(axis=1)
    curvature = np.einsum("irc,jrc->ij", weighted, slopes) - means @ means.T
    curvature[0, 0] += max(gradient[0], 0)  # the scale is an exponential
    return gradient, curvature


def _balanced_cut(margins: np.ndarray, y: np.ndarray, expected: float) -> float:
    """The mean of all cuts, each weighted by `prior · exp(−its mistakes)`.

    Mistakes are counted as if both classes had the harmonic mean of their rows. The best cut would
    hug the lowest of a handful of positives; this stays near `expected` until there are dozens.
    """
    negatives, positives = np.sort(margins[y == 0]), np.sort(margins[y == 1])
    if not len(negatives) or not len(positives):
        return expected
    steps = np.linspace(-12, 12, 961)
    cuts = expected + _CUT_PRIOR * steps
    missed = np.searchsorted(positives, cuts, side="right") / len(positives)
    false_alarms = 1 - np.searchsorted(negatives, cuts, side="right") / len(negatives)
    rows = 2 / (1 / len(positives) + 1 / len(negatives))
    weights = log_softmax((-rows * (missed + false_alarms) - steps**2 / 2)[None])
    return float(np.exp(weights[0]) @ cuts)
