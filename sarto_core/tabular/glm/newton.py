"""Newton steps on the summed Hessian, with the shrinkage chosen by empirical Bayes on the way."""

from typing import Any

import numpy as np

from sarto_core.names import name_some
from sarto_core.tabular.fitting import Arrays, Problem
from sarto_core.tabular.glm.base import GlmFitter, evidence_gain
from sarto_core.tabular.glm.coefficients import Basis
from sarto_core.tabular.glm.effects import upper_triangle
from sarto_core.tabular.shrinkage import next_variances

_LAST_STEP = 1e-4
"""Convergence is quadratic, so a step this short leaves an error of about 1e-8."""
_MOST_TUNINGS, _LEAST_EVIDENCE = 14, 0.01
_COLLINEAR = 1e-11
"""Inputs are single precision, so a sum of other inputs leaves an eigenvalue of about 1e-14."""
_SHAPES, _LAST_SHAPE_STEP = (1e-5, 1e3), 1e-6
_OVERDISPERSED, _RUNAWAY_STEP = 1.5, 0.1


class Newton(GlmFitter):
    """Fits a model whose Hessian is small enough to send."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.tunings_left = _MOST_TUNINGS * bool(self.chooses_penalty or self.variances.any())
        self.runaway = np.zeros(self.coefficients.shape[1:])
        """Under separation, the direction in which the kept fit would go on for ever."""
        self.hessian, self.squares = np.zeros((0, 0)), 0.0
        """Of the kept fit, at the latest step and without the penalty. `squares` are its residuals'."""
        self.settled = False
        """The step before this one was short too."""
        self.shape, self.by_shape = problem.family.shape or 0.0, np.zeros(2 + self.runaway.shape[1])

    def request(self, missed: int = 0) -> Arrays:
        return super().request(missed) | self._with_shape(np.array(self.shape))

    def expected(self) -> Arrays:
        entries = len(upper_triangle(self.coefficients[0].size))
        hessian = {"hessian": np.zeros((len(self.rows), entries))}
        return super().expected() | hessian | self._with_shape(self.by_shape)

    def result(self) -> Arrays:
        return super().result() | self._with_shape(np.array(self.shape))

    def details(self) -> dict[str, Any]:
        return super().details() | ({"overdispersion": self.shape} if self.shape else {})

    def uncertainty(self) -> Arrays:
        """With a penalty the covariance is the posterior's, and nothing is `tested`."""
        if not self.hessian.size:
            return super().uncertainty()
        family, (size, width) = self.problem.family, self.coefficients.shape[1:]
        basis = Basis(self.problem.inputs, self.problem.settings.get("reference"))
        blocks = self.hessian.reshape(size, width, size, width)
        folding = np.stack([basis.folding(blocks[margin, :, margin]) for margin in range(size)])
        about, dispersion = super().uncertainty() | {"folding": folding}, self.dispersion[-1]
        if self.runaway.any():
            about["runaway"] = self.runaway
        if not self.penalties.any():
            about["tested"] = np.array(True)
        if family.has_dispersion and not (self.chooses_penalty or self.variances.any()):
            about["freedom"] = np.array(max(self.rows[-1] - np.trace(folding[0]), 1.0))
            dispersion = self.squares / about["freedom"]
        hessian, (_, curvature, *mixed) = self.hessian, self.by_shape
        if curvature > 0 and self.shape > _SHAPES[0] and not self.variances.any():
            hessian = hessian - np.outer(mixed, mixed) / curvature  # the shape is estimated too
        return about | {"covariance": dispersion * self._inverse(hessian[None], -1)[0]}

    def update(self, sums: Arrays) -> None:
        objective, gradient, overshot = self._penalised(sums)
        hessian = self._whole(sums["hessian"])
        inverse = self._inverse(hessian, slice(None))
        step = (inverse @ gradient.reshape(len(gradient), -1, 1)).reshape(gradient.shape)
        decrement = (gradient * step).sum(axis=(1, 2))
        self._move(step, objective, overshot)
        if overshot.any():
            return
        self.hessian, self.by_shape = hessian[-1], sums.get("shape", self.by_shape)
        self.squares = float(sums.get("scatter", 2 * sums["loss"])[-1])
        is_near = (
            decrement < 1 + 0.02 * objective
        ).all()  # the optimum, as both rules below assume
        reshaped = bool(self.shape) and (not is_near or self._move_shape(*self.by_shape[:2]))
        if self.tunings_left:
            if is_near:
                self._tune(
                    sums, decrement, np.diagonal(inverse, axis1=1, axis2=2).reshape(step.shape)
                )
            return
        # Under separation the objective stops falling, while the steps stay as long as ever.
        lengths = np.abs(step).max(axis=1)
        diverging = (decrement < 1e-6)[:, None] & (lengths > _RUNAWAY_STEP)
        if self.problem.family.has_dispersion:
            diverging[:] = False
        if diverging[-1].any():
            self.runaway = np.where(np.abs(step[-1]) > np.abs(self.runaway), step[-1], self.runaway)
        is_short = bool(((lengths.max(axis=1) < _LAST_STEP) | diverging.any(axis=1)).all())
        # Standard errors need the Hessian at the optimum itself, which is one step further.
        self.done = is_short and not reshaped and (self.settled or self.chooses_penalty)
        self.settled = is_short

    def warnings(self) -> list[str]:
        if not (diverging := np.abs(self.runaway).max(axis=0) > _RUNAWAY_STEP).any():
            return super().warnings() + self._overdispersion()
        blocks = {"the intercept": [-1], **self.problem.inputs.blocks}
        named = name_some(n for n, places in blocks.items() if diverging[np.add(places, 1)].any())
        return [
            f"The outcomes are separated by {named}, so those coefficients have no finite "
            "estimate. Set algorithm.penalty=auto, or ignore the column that separates them."
        ]

    def _overdispersion(self) -> list[str]:
        """Only a fit that shrinks nothing takes Poisson's variance at its word."""
        found, shrinks = (
            self.squares / max(self.rows[-1], 1),
            self.chooses_penalty or self.variances.any(),
        )
        if shrinks or not self.problem.family.may_scatter or found < _OVERDISPERSED:
            return []
        return [
            f"The counts scatter {found:.1f} times as much as Poisson's, so the standard errors are too "
            "small. Set data.family=negative_binomial."
        ]

    def _with_shape(self, value: np.ndarray) -> Arrays:
        return {"shape": value} if self.shape else {}

    def _move_shape(self, slope: float, curvature: float) -> bool:
        """Take a Newton step on the shape's logarithm, and say whether it was a long one."""
        step = slope / max(curvature, abs(slope), 1e-300)
        before, self.shape = self.shape, float(np.clip(self.shape * np.exp(-step), *_SHAPES))
        self.objective = np.full(len(self.rows), np.inf)
        return abs(self.shape / before - 1) > _LAST_SHAPE_STEP

    def _whole(self, triangle: np.ndarray) -> np.ndarray:
        fits, size = len(triangle), self.coefficients[0].size
        hessian = np.zeros((fits, size, size))
        hessian.reshape(fits, -1)[:, upper_triangle(size)] = triangle
        return hessian + np.triu(hessian, 1).transpose(0, 2, 1)

    def _inverse(self, unpenalised: np.ndarray, fits: int | slice) -> np.ndarray:
        """Without a penalty on all coefficients, collinear inputs get the shortest solution."""
        hessian = unpenalised.copy()
        np.einsum("fii->fi", hessian)[:] += np.tile(self.penalties[fits], self.problem.family.size)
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
