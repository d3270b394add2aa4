"""L-BFGS on summed gradients, for a model whose Hessian is too large to send.

The Hessian's diagonal scales the steps. The penalty starts high and falls in stages, for as long as
the held-out loss falls with it.
"""

import numpy as np

from sarto_core.tabular.fitting import Arrays, Problem
from sarto_core.tabular.glm.base import GlmFitter

_REMEMBERED = 12
_STEPS_IN_A_STAGE, _MOST_STAGES, _FALL = 7, 10, 4.0
_FIRST_FREEDOM = 10.0
_LAST_DECREMENT = 1e-7
"""For each row."""


class QuasiNewton(GlmFitter):
    """Fits a model of thousands of coefficients."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.moves = np.zeros((0, *self.coefficients.shape))
        self.changes = self.moves.copy()
        """How the gradient, without the penalty's part, changed over each of the latest `moves`."""
        self.gradient = self.coefficients.copy()
        self.stages_left, self.best_held_out = _MOST_STAGES, np.inf

    def update(self, sums: Arrays) -> None:
        if not self.steps and self.chooses_penalty:
            # The degrees of freedom are at most the Hessian's trace over λ.
            trace = sums["hessian"][..., 1:].sum(axis=(1, 2))
            self.penalties[:, 1:] = np.maximum(trace / _FIRST_FREEDOM, 1)[:, None]
        same_clients = (sums["rows"] == self.rows).all()
        objective, gradient, overshot = self._penalised(sums)
        if same_clients and np.isfinite(self.objective).all():
            self.moves, self.changes = (
                np.concatenate([old, new[None]])[-_REMEMBERED:]
                for old, new in (
                    (self.moves, self.coefficients - self.accepted),
                    (self.changes, sums["gradient"] - self.gradient),
                )
            )
        self.gradient = np.where(overshot[:, None, None], self.gradient, sums["gradient"])
        step = self._direction(gradient, sums["hessian"])
        if not len(
            self.moves
        ):  # correlated inputs all pull the same way, which the diagonal misses
            step /= np.maximum(np.abs(step).sum(axis=2, keepdims=True), 1)
        self._move(step, objective, overshot)
        if not self.stages_left:
            decrement = _dot(gradient, step).ravel()
            self.done = bool((~overshot & (decrement <= _LAST_DECREMENT * self.rows)).all())
        elif self.steps % _STEPS_IN_A_STAGE == 0:
            self._next_stage(sums)

    def _direction(self, gradient: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        """The two-loop recursion (Nocedal and Wright, algorithm 7.4), for all fits at once."""
        penalties, step, kept = self.penalties[:, None], gradient, []
        scaling = 1 / np.maximum(diagonal + penalties, 1e-6)
        changes = self.changes + penalties * self.moves
        for move, change in zip(self.moves[::-1], changes[::-1], strict=True):
            weight = _ratio(np.ones(1), _dot(move, change))
            share = weight * _dot(move, step)
            step = step - share * change
            kept.append((move, change, weight, share))
        if kept:
            move, change = kept[0][:2]
            factor = _ratio(_dot(move, change), _dot(change, scaling * change))
            scaling = scaling * np.where(factor > 0, factor, 1)
        step = scaling * step
        for move, change, weight, share in reversed(kept):
            step = step + move * (share - weight * _dot(change, step))
        return step

    def _next_stage(self, sums: Arrays) -> None:
        self._update_variances(sums, np.zeros(len(self.rows)))
        self.stages_left -= 1
        if not self.chooses_penalty:
            self.stages_left = min(self.stages_left, 2) * bool(self.variances.any())
        elif self.held_out > 0.999 * self.best_held_out:
            self.penalties[:, 1:] *= _FALL if self.held_out > self.best_held_out else 1
            self.stages_left = 0
        elif self.stages_left:
            self.penalties[:, 1:] /= _FALL
        self.best_held_out, self.objective = self.held_out, np.full(len(self.rows), np.inf)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second).sum(axis=(1, 2), keepdims=True)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """It is 0 where `below` is not positive, so that a pair without curvature has no effect."""
    return np.where(below > 1e-30, above / np.maximum(below, 1e-30), 0)
