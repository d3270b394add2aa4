"""The shared coefficients under differential privacy, from noisy sums.

In every exchange a row adds a vector of length at most 1. The first finds the inputs' means, and the
second their correlations. With those the inputs are whitened, which spreads the noise evenly over the
model, and the rest take damped Newton steps.

A row's inputs are scaled to length 1, and its residual by the longest that it could have had. That
weighs rows by their inputs alone, as Mallows's robust estimators do, so the fit stays calibrated.
Clipped gradients would not. A quantity's residual has no bound, and takes Huber's loss.
"""

from typing import Any

import numpy as np

from sarto_core.config.tables import BooleanFeature, CategoryFeature
from sarto_core.data.inputs import TableInputs
from sarto_core.tabular.fitting import Arrays, Fitter, Problem
from sarto_core.tabular.folds import FoldedRows
from sarto_core.tabular.glm.effects import upper_triangle

_SHARES = (3, 6, 1, 1, 1, 2, 2, 3, 4, 5, 6, 7, 9, 10, 10, 10, 10, 10)
"""Each exchange's share of the budget. The first steps need only a rough direction."""
SHARES_IN_ALL = sum(_SHARES)
_FIRST_STEP, _FIRST_AVERAGED, _FIRST_OWN_VARIANCES = 2, 6, 8
_DAMPING, _FORGETTING = 0.8, 1.5
"""A later step's length is 1.5 times its share of all the steps' so far, which averages their noise."""
_OF_GRADIENT, _OF_CURVATURE = 0.96, 0.28
"""How a row's length of 1 is divided."""
_INTERCEPT_VARIANCE, _SLOPE_VARIANCE = 0.25, 0.01
"""Of a client's own effects, which it fits at home. No sum is spent on choosing them."""
_SIGNAL = 1.0
"""The prior variance of a row's margin, which sets how far noisy coefficients are shrunk."""


class PrivateNewton(Fitter):
    """Fits one model. Nothing is chosen by validation rows here, so they count with the training rows."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        width = 1 + problem.inputs.shape[0]
        self.steps, self.length = 0, 1.0
        """`length` is that of a typical row, once whitened."""
        self.whitening, self.spreads = np.eye(width), np.ones(width - 1)
        self.whitened = np.zeros((problem.family.size, width))
        """The coefficients of the whitened inputs."""
        self.curvature = 0.0

    def request(self, missed: int = 0) -> Arrays:
        wanted = next(iter(self.expected()))  # it holds its share of the budget
        return {
            wanted: np.array(_SHARES[self.steps]),
            "whitening": self.whitening,
            "whitened": self.whitened,
        }

    def expected(self) -> Arrays:
        width, sizes = len(self.whitening), {"sizes": np.zeros(2)}
        if self.steps == 0:
            return {"means": np.zeros(width)} | sizes
        if self.steps == 1:
            return {"moments": np.zeros(len(upper_triangle(width)))} | sizes
        return {"gradient": np.zeros(self.whitened.size + 1)} | sizes

    def update(self, sums: Arrays) -> None:
        rows, noise = max(sums["sizes"][0], 1), np.sqrt(sums["sizes"][1])
        if "means" in sums:
            self._centre(sums["means"], rows, noise)
        elif "moments" in sums:
            self._whiten(sums["moments"], rows, noise)
        else:
            self._step(sums["gradient"], rows, noise)
        self.steps += 1
        self.done = self.steps == len(_SHARES)

    def result(self) -> Arrays:
        effects = self.problem.setting("effects", "slopes")
        variances = np.full((1, len(self.whitening)), _SLOPE_VARIANCE * (effects == "slopes"))
        variances[:, 0] = _INTERCEPT_VARIANCE * (effects != "none")
        coefficients = (self.whitened @ self.whitening)[None]
        return {"coefficients": coefficients, "variances": variances, "dispersion": np.ones(1)}

    def details(self) -> dict[str, Any]:
        return {"steps": self.steps, "converged": self.done}

    def warnings(self) -> list[str]:
        if self.done:
            return []
        return [
            f"The private fit has had {self.steps} of its {len(_SHARES)} exchanges. Raise rounds."
        ]

    def _centre(self, sums: np.ndarray, rows: float, noise: float) -> None:
        """Numbers are already standardised. An input of 0 and 1 is scaled by its share."""
        offsets = _offsets(self.problem.inputs)
        weight = max(sums[0], rows / len(sums) ** 0.5 / 2, noise)
        shares, error = (sums[1:] / weight + offsets).clip(0, 1), noise / weight
        spread = np.sqrt(np.minimum(shares * (1 - shares) + error + 0.01, 0.25))
        self.spreads = np.nan_to_num(spread, nan=1)
        self.whitening[1:] /= self.spreads[:, None]
        self.whitening[1:, 0] = -np.nan_to_num(shares - offsets) / self.spreads

    def _whiten(self, triangle: np.ndarray, rows: float, noise: float) -> None:
        """No direction is stretched further than the noise lets its variance be known."""
        width = len(self.whitening)
        moments = np.zeros((width, width))
        moments.reshape(-1)[upper_triangle(width)] = triangle
        moments = (moments + moments.T) / np.where(np.eye(width), 2, 2**0.5)
        values, vectors = np.linalg.eigh(moments[1:, 1:] * (width / rows))
        blur = noise * width**0.5 * (width / rows)
        # They are shrunk toward 1 by as much of their spread as is noise.
        trust = max(0.0, 1 - blur**2 / 2 / max(values.var(), 1e-12))
        values = np.maximum(1 + trust * (values - 1), 0)
        floored = values + min(blur / 2, 1) + 0.02
        self.whitening[1:] = (vectors / np.sqrt(floored)).T @ self.whitening[1:]
        self.length = float(np.sqrt(1 + (values / floored).sum()))

    def _step(self, sums: np.ndarray, rows: float, noise: float) -> None:
        share, step_shares = _SHARES[self.steps], _SHARES[_FIRST_STEP:]
        weight = share / sum(_SHARES[_FIRST_STEP : self.steps + 1])
        seen, doubt = np.array([sums[-1], noise]) / (rows * _OF_CURVATURE)
        self.curvature += (float(seen.clip(0, 1)) - self.curvature) * max(weight, 0.5)
        slope = min(max(self.curvature, doubt, 0.04), 1)
        slope = max(slope, 0.5) if self.problem.family.has_dispersion else slope / 2
        newton = self.length / (_OF_GRADIENT * slope * rows)
        error = newton * noise * (share / sum(step_shares)) ** 0.5  # of a coefficient, at the end
        ridge = error**2 * self._prior_precision()
        pull = newton * sums[:-1].reshape(self.whitened.shape) + self.whitened @ ridge
        damping = min(_DAMPING, _FORGETTING * weight if self.steps >= _FIRST_AVERAGED else 1)
        step = np.linalg.solve(np.eye(len(ridge)) + ridge, pull.T).T
        self.whitened = self.whitened - damping * step

    def _prior_precision(self) -> np.ndarray:
        """Of the whitened coefficients. An input with a clear effect is shrunk less than the rest."""
        slopes = self.whitening[1:, 1:] * self.spreads
        variances = np.full(len(slopes), _SIGNAL / len(slopes))
        if self.steps >= _FIRST_OWN_VARIANCES:
            variances = (variances + ((self.whitened[:, 1:] @ slopes) ** 2).mean(axis=0)) / 2
        precision = np.eye(len(self.whitening)) / 4
        precision[1:, 1:] = (slopes / variances) @ slopes.T
        return precision


def bounded_terms(problem: Problem, rows: FoldedRows, request: Arrays) -> tuple[str, np.ndarray]:
    """Return the name and the exact value of the sum that `request` wants.

    Whatever the server has sent, no row moves it by more than 1.
    """
    family = problem.family
    with np.errstate(all="ignore"):
        z = np.hstack([np.ones((len(rows), 1)), rows.x()]) @ request["whitening"].T
        unit = _within_one(z / np.linalg.norm(z, axis=1, keepdims=True))
        if "means" in request:
            return "means", unit.sum(axis=0)
        if "moments" in request:
            weights = np.where(np.eye(unit.shape[1]), 1, 2**0.5)
            return "moments", (unit.T @ unit * weights).take(upper_triangle(unit.shape[1]))
        residuals = (mean := family.mean(z @ request["whitened"].T)) - rows.response
        if family.has_dispersion:
            pulls, slopes = residuals.clip(-1, 1), np.abs(residuals) < 1
        else:
            pulls = residuals / (longest := _longest_residual(mean))
            slopes = 2 * family.variance(mean).max(axis=1, keepdims=True) / longest
        pulls = _within_one(np.hstack([pulls * _OF_GRADIENT, slopes * _OF_CURVATURE]))
    return "gradient", np.append(pulls[:, :-1].T @ unit, pulls[:, -1].sum())


def _longest_residual(mean: np.ndarray) -> np.ndarray:
    """For each row, the length that its residual would have if it were of the least likely class."""
    if mean.shape[1] == 1:
        return np.maximum(mean, 1 - mean)
    return np.sqrt(1 + (mean**2).sum(axis=1) - 2 * mean.min(axis=1))[:, None]


def _within_one(vectors: np.ndarray) -> np.ndarray:
    """Each row is shortened to length 1, and one that is not finite becomes 0."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.where(np.isfinite(lengths), vectors / np.maximum(lengths, 1), 0)


def _offsets(inputs: TableInputs) -> np.ndarray:
    """What to add to each input to make it 0 or 1, or NaN if it is a number."""
    offsets: list[float] = []
    for feature in inputs.features.values():
        if isinstance(feature, CategoryFeature):
            offsets += [0.0] * feature.width
            continue
        flag = isinstance(feature, BooleanFeature) and feature.std == 1
        own = [getattr(feature, "mean", 0) if flag else np.nan, *[0.0] * feature.flag_missing]
        offsets += own + [np.nan] * (feature.width - len(own))
    return np.array(offsets)
