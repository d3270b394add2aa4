"""The shared coefficients under differential privacy, from noisy sums.

In every exchange a row adds a vector of length at most 1, so all exchanges cost the same. The first
finds the inputs' means, and the next few their correlations. With those the inputs are whitened, which
spreads the noise evenly over the model, and the rest take damped Newton steps.

A row's inputs are scaled to length 1, and its residual is not cut. That weighs rows by their inputs
alone, as Mallows's robust estimators do, so the fit stays calibrated. Clipped gradients would not.
"""

from typing import Any

import numpy as np

from sarto_core.config.tables import BooleanFeature, CategoryFeature
from sarto_core.data.inputs import TableInputs
from sarto_core.tabular.fitting import Arrays, Fitter, Problem
from sarto_core.tabular.folds import FoldedRows
from sarto_core.tabular.glm.effects import upper_triangle
from sarto_core.tasks.families import Family

EXCHANGES = 21
_FOR_CORRELATIONS = 2
_FIRST_STEPS, _DAMPING = 5, 0.8
"""After so many steps, their lengths fall as 1/k, which averages the noise."""
_INTERCEPT_VARIANCE, _SLOPE_VARIANCE = 0.25, 0.01
"""Of a client's own effects, which it fits at home. No sum is spent on choosing them."""
_SIGNAL = 0.5
"""The prior variance of a row's margin, which sets how far noisy coefficients are shrunk."""


class PrivateNewton(Fitter):
    """Fits one model, on the training rows."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        width = 1 + problem.inputs.shape[0]
        self.steps, self.length = 0, 1.0
        """`length` is that of a typical row, once whitened."""
        self.whitening, self.moments = np.eye(width), np.zeros((width, width))
        self.whitened = np.zeros((problem.family.size, width))
        """The coefficients of the whitened inputs."""
        self.curvature = 0.0

    def request(self, missed: int = 0) -> Arrays:
        wanted = next(iter(self.expected()))
        return {
            wanted: np.array(self.steps),
            "whitening": self.whitening,
            "whitened": self.whitened,
        }

    def expected(self) -> Arrays:
        width, sizes = len(self.whitening), {"sizes": np.zeros(2)}
        if self.steps == 0:
            return {"means": np.zeros(width)} | sizes
        if self.steps <= _FOR_CORRELATIONS:
            return {"moments": np.zeros(len(upper_triangle(width)))} | sizes
        return {"gradient": np.zeros(self.whitened.size + 1)} | sizes

    def update(self, sums: Arrays) -> None:
        rows, noise = max(sums["sizes"][0], 1), np.sqrt(sums["sizes"][1])
        if "means" in sums:
            self._centre(sums["means"], rows, noise)
        elif "moments" in sums:
            self.moments.reshape(-1)[upper_triangle(len(self.moments))] += sums["moments"]
            if self.steps == _FOR_CORRELATIONS:
                self._whiten(rows * _FOR_CORRELATIONS, noise * _FOR_CORRELATIONS**0.5)
        else:
            self._step(sums["gradient"], rows, noise)
        self.steps += 1
        self.done = self.steps >= EXCHANGES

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
        return [f"The private fit has had {self.steps} of its {EXCHANGES} exchanges. Raise rounds."]

    def _centre(self, sums: np.ndarray, rows: float, noise: float) -> None:
        """Numbers are already standardised. An input of 0 and 1 is scaled by its share."""
        offsets = _offsets(self.problem.inputs)
        weight = max(sums[0], rows / len(sums) ** 0.5 / 2, noise)
        shares, error = (sums[1:] / weight + offsets).clip(0, 1), noise / weight
        spread = np.sqrt(np.minimum(shares * (1 - shares) + error + 0.01, 0.25))
        spread, means = np.nan_to_num(spread, nan=1), np.nan_to_num(shares - offsets)
        self.whitening[1:] /= spread[:, None]
        self.whitening[1:, 0] = -means / spread

    def _whiten(self, rows: float, noise: float) -> None:
        """No direction is stretched further than the noise lets its variance be known."""
        upper, width = np.triu(self.moments, 1) / 2**0.5, len(self.moments)
        moments = upper + upper.T + np.diag(np.diag(self.moments))
        values, vectors = np.linalg.eigh(moments[1:, 1:] * (width / rows))
        blur = noise * width**0.5 * (width / rows)
        # They are shrunk toward 1 by as much of their spread as is noise.
        trust = max(0.0, 1 - blur**2 / 2 / max(values.var(), 1e-12))
        values = np.maximum(1 + trust * (values - 1), 0)
        floored = values + min(blur / 2, 1) + 0.02
        self.whitening[1:] = (vectors / np.sqrt(floored)).T @ self.whitening[1:]
        self.length = float(np.sqrt(1 + (values / floored).sum()))

    def _step(self, sums: np.ndarray, rows: float, noise: float) -> None:
        family, taken = self.problem.family, self.steps - _FOR_CORRELATIONS
        gradient, reach = sums[:-1].reshape(self.whitened.shape), _reach(family)
        seen = 1.0 if family.has_dispersion else float(np.clip(sums[-1] / rows, 0, 1)) / 2
        self.curvature += (seen - self.curvature) / min(taken, 2)
        curvature = max(self.curvature, 0.02, min(0.25, 2 * noise / rows))
        newton = reach * self.length / (curvature * rows)
        error = newton * noise / (EXCHANGES - _FOR_CORRELATIONS - _FIRST_STEPS) ** 0.5
        ridge = np.full(self.whitened.shape[1], error**2 * self.length**2 / _SIGNAL)
        ridge[0] = error**2 / 4
        damping = _DAMPING * min(1, 2 / max(taken - _FIRST_STEPS + 2, 1))
        self.whitened = self.whitened - damping * (newton * gradient + ridge * self.whitened) / (
            1 + ridge
        )


def bounded_terms(problem: Problem, rows: FoldedRows, request: Arrays) -> tuple[str, np.ndarray]:
    """Return the name and the exact value of the sum that `request` wants of the training rows.

    Whatever the server has sent, no row moves it by more than 1.
    """
    trained, family = rows.trained_on(1)[0], problem.family
    x, response = rows.x()[trained], rows.response[trained]
    with np.errstate(all="ignore"):
        z = np.hstack([np.ones((len(x), 1)), x]) @ request["whitening"].T
        unit = _within_one(z / np.linalg.norm(z, axis=1, keepdims=True))
        if "means" in request:
            return "means", unit.sum(axis=0)
        if "moments" in request:
            weights = np.where(np.eye(unit.shape[1]), 1, 2**0.5)
            return "moments", (unit.T @ unit * weights).take(upper_triangle(unit.shape[1]))
        mean = family.mean(z @ request["whitened"].T)
        variance = family.variance(mean).max(axis=1, keepdims=True) * (not family.has_dispersion)
        pulls = _within_one(np.hstack([(mean - response) / _reach(family), 2 * variance]))
    return "gradient", np.append(pulls[:, :-1].T @ unit, pulls[:, -1].sum())


def _within_one(vectors: np.ndarray) -> np.ndarray:
    """Each row is shortened to length 1, and one that is not finite becomes 0."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.where(np.isfinite(lengths), vectors / np.maximum(lengths, 1), 0)


def _reach(family: Family) -> float:
    """The longest residual that counts in full. For a quantity, this makes the loss Huber's."""
    return 1.0 if family.size == 1 else 2**0.5


def _offsets(inputs: TableInputs) -> np.ndarray:
    """What to add to each input to make it 0 or 1, or NaN if it is a number."""
    offsets: list[float] = []
    for feature in inputs.features.values():
        if isinstance(feature, CategoryFeature):
            offsets += [0.0] * feature.width
            continue
        flag = isinstance(feature, BooleanFeature) and feature.std == 1
        own = [feature.mean if flag else np.nan, *[0.0] * feature.flag_missing]
        offsets += own + [np.nan] * (feature.width - len(own))
    return np.array(offsets)
