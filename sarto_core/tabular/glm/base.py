"""What the two ways of fitting the shared coefficients have in common."""

from typing import Any

import numpy as np

from sarto_core.tabular.fitting import Arrays, Fitter, Problem
from sarto_core.tabular.folds import with_refit
from sarto_core.tabular.glm.sizes import sends_hessian
from sarto_core.tabular.shrinkage import freedom_between_clients, next_variances

_INTERCEPT_PENALTY = 0.1
"""A prior with a deviation of about 3, which keeps the odds of a class with no rows finite."""
_FIRST_PENALTY, _FIRST_INTERCEPT_VARIANCE, _FIRST_SLOPE_VARIANCE = 10.0, 0.25, 0.01
_SLOPE_POOLING = 10.0
"""In degrees of freedom: how far each input's τ is pulled toward that of all inputs."""


class GlmFitter(Fitter):
    """Holds each fit's shared coefficients, their penalties λ and the effects' variances τ."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        fits, width = with_refit(problem.folds), 1 + problem.inputs.shape[0]
        self.coefficients = np.zeros((fits, problem.family.size, width))
        """Where the clients are asked for their terms."""
        self.accepted = self.coefficients.copy()
        """The last point that lowered the objective."""
        self.objective, self.rows = np.full(fits, np.inf), np.zeros(fits)
        self.penalties = np.full((fits, width), problem.setting("penalty", _FIRST_PENALTY), float)
        self.penalties[:, 0] = _INTERCEPT_PENALTY * self.chooses_penalty
        effects = problem.setting("effects", "slopes" if sends_hessian(problem) else "intercept")
        self.variances = np.full((fits, width), _FIRST_SLOPE_VARIANCE * (effects == "slopes"))
        has_intercept = effects != "none" and problem.family.rowwise
        self.variances[:, 0] = _FIRST_INTERCEPT_VARIANCE * has_intercept
        self.dispersion = np.ones(fits)
        self.steps = 0

    @property
    def chooses_penalty(self) -> bool:
        """Whether the data chooses λ."""
        return self.problem.setting("penalty", None) is None

    def request(self, missed: int = 0) -> Arrays:
        return {"coefficients": self.coefficients, "variances": self.variances}

    def expected(self) -> Arrays:
        return {
            **dict.fromkeys(("rows", "loss", "objective"), self.rows),
            **({"scatter": self.rows} if self.problem.family.may_scatter else {}),
            "held_out": np.zeros(2),
            "gradient": self.coefficients,
            "hessian": self.coefficients,
            "effects": np.zeros((3, *self.variances.shape)),
        }

    def result(self) -> Arrays:
        coefficients = self.coefficients if self.done else self.accepted
        return {
            "coefficients": coefficients,
            "variances": self.variances,
            "dispersion": self.dispersion,
        }

    def details(self) -> dict[str, Any]:
        deviations = np.sqrt(self.variances[-1] * self.dispersion[-1])
        return {
            "steps": self.steps,
            "converged": self.done,
            "penalty": float(self.penalties[-1, -1]),
            "intercept_spread": float(deviations[0]),
            "slope_spread": float(np.median(deviations[1:])),
        }

    def uncertainty(self) -> Arrays:
        return {"spread": self.variances[-1] * self.dispersion[-1]}

    def warnings(self) -> list[str]:
        if self.done:
            return []
        return [f"The linear model has not converged in {self.steps} steps. Raise rounds."]

    def _penalised(self, sums: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Add the penalty to the objective and the gradient, and say which fits have overshot."""
        pull = self.penalties[:, None] * self.coefficients
        objective = sums["objective"] + (pull * self.coefficients).sum(axis=(1, 2)) / 2
        # When a client has come or gone, this is another objective than the last.
        same = sums["rows"] == self.rows
        overshot = same & (objective > self.objective + 1e-6 + 1e-10 * np.abs(objective))
        self.rows = sums["rows"]
        self._note_held_out(*sums["held_out"])
        self.steps += 1
        return objective, sums["gradient"] + pull, overshot

    def _move(self, step: np.ndarray, objective: np.ndarray, overshot: np.ndarray) -> None:
        """Take each fit's step or, where it has overshot, go half of the way back."""
        back, here = overshot[:, None, None], self.coefficients
        self.coefficients = np.where(back, (here + self.accepted) / 2, here - step)
        self.accepted = np.where(back, self.accepted, here)
        self.objective = np.where(overshot, self.objective, objective)

    def _update_variances(self, sums: Arrays, shared_freedom: np.ndarray) -> np.ndarray:
        """Choose the dispersion and τ anew, and return by how much each fit's evidence has risen."""
        squares, freedom = sums["effects"][0], freedom_between_clients(*sums["effects"][1:])
        left = np.maximum(self.rows - shared_freedom - freedom.sum(axis=1), 1)
        self.dispersion = self.problem.family.dispersion(
            sums.get("scatter", 2 * sums["loss"]) / left
        )
        squares, before = squares / self.dispersion[:, None], self.variances
        self.variances = np.hstack(
            [
                next_variances(before[:, :1], squares[:, :1], freedom[:, :1]),
                next_variances(before[:, 1:], squares[:, 1:], freedom[:, 1:], _SLOPE_POOLING),
            ]
        )
        return evidence_gain(before, self.variances, freedom)


def evidence_gain(before: np.ndarray, after: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Estimate the rise in log marginal likelihood from a change of variances or penalties."""
    change = np.log((after + 1e-300) / (before + 1e-300))
    return (freedom * change**2).sum(axis=1) / 4
