"""Newton steps on the summed Hessian, with the shrinkage chosen by empirical Bayes on the way."""

import numpy as np

from sarto_core.names import name_some, printable
from sarto_core.tabular.fitting import Arrays, Problem
from sarto_core.tabular.glm.base import GlmFitter, evidence_gain
from sarto_core.tabular.glm.effects import upper_triangle
from sarto_core.tabular.shrinkage import next_variances

_LAST_STEP = 1e-4
"""Convergence is quadratic, so a step this short leaves an error of about 1e-8."""
_MOST_TUNINGS, _LEAST_EVIDENCE = 14, 0.01
_COLLINEAR = 1e-11
"""Inputs are single precision, so a sum of other inputs leaves an eigenvalue of about 1e-14."""


class Newton(GlmFitter):
    """Fits a model whose Hessian is small enough to send."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.tunings_left = _MOST_TUNINGS * bool(self.chooses_penalty or self.variances.any())
        self.diverging = np.zeros(self.penalties.shape[1], dtype=bool)
        """The coefficients of the kept fit that have no finite estimate."""

    def expected(self) -> Arrays:
        entries = len(upper_triangle(self.coefficients[0].size))
        return super().expected() | {"hessian": np.zeros((len(self.rows), entries))}

    def update(self, sums: Arrays) -> None:
        objective, gradient, overshot = self._penalised(sums)
        inverse = self._inverse(sums["hessian"])
        step = (inverse @ gradient.reshape(len(gradient), -1, 1)).reshape(gradient.shape)
        decrement = (gradient * step).sum(axis=(1, 2))
        self._move(step, objective, overshot)
        if overshot.any():
            return
        if self.tunings_left:
            if (decrement < 1 + 0.02 * objective).all():  # near the optimum, as the rule assumes
                self._tune(
                    sums, decrement, np.diagonal(inverse, axis1=1, axis2=2).reshape(step.shape)
                )
            return
        # Under separation the objective stops falling, while the steps stay as long as ever.
        lengths = np.abs(step).max(axis=1)
        diverging = (decrement < 1e-6)[:, None] & (lengths > 0.1)
        if self.problem.family.has_dispersion:
            diverging[:] = False
        self.diverging |= diverging[-1]
        self.done = bool(((lengths.max(axis=1) < _LAST_STEP) | diverging.any(axis=1)).all())

    def warnings(self) -> list[str]:
        if not self.diverging.any():
            return super().warnings()
        features = self.problem.inputs.features
        names = np.repeat(["the intercept", *features], [1, *(f.width for f in features.values())])
        named = name_some(dict.fromkeys(names[self.diverging].tolist()))
        return [
            f"The classes are separated by {printable(named)}, so those coefficients have no finite "
            "estimate. Set algorithm.penalty=auto, or ignore the column that separates them."
        ]

    def _inverse(self, triangle: np.ndarray) -> np.ndarray:
        """Without a penalty on all coefficients, collinear inputs get the shortest solution."""
        fits, size = len(triangle), self.coefficients[0].size
        hessian = np.zeros((fits, size, size))
        hessian.reshape(fits, -1)[:, upper_triangle(size)] = triangle
        hessian += np.triu(hessian, 1).transpose(0, 2, 1)
        np.einsum("fii->fi", hessian)[:] += np.tile(self.penalties, self.problem.family.size)
        if self.penalties.all():
            return np.linalg.inv(hessian)
        return np.linalg.pinv(hessian, _COLLINEAR, hermitian=True)

    def _tune(self, sums: Arrays, decrement: np.ndarray, uncertainty: np.ndarray) -> None:
        freedom = (1 - self.penalties[:, None] * uncertainty).clip(0, 1).sum(axis=1)
        gain = self._update_variances(sums, freedom.sum(axis=1))
        if self.chooses_penalty:
            squares = (self.coefficients[..., 1:] ** 2).sum(axis=(1, 2)) / self.dispersion
            before, freedom = 1 / self.penalties[:, -1:], freedom[:, 1:].sum(axis=1, keepdims=True)
            after = next_variances(before, squares[:, None], freedom)
            self.penalties[:, 1:] = 1 / after
            gain += evidence_gain(before, after, freedom)
        gain += decrement / (2 * self.dispersion)  # the effects were found before this step
        self.objective = np.full(len(gain), np.inf)
        self.tunings_left = (self.tunings_left - 1) * bool(gain.max() > _LEAST_EVIDENCE)
