"""A client's half of the GLM: it solves for its own effects, and eliminates them from its terms."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from sarto_core.tabular.fitting import Adapted, Arrays, Problem
from sarto_core.tabular.folds import FoldedRows
from sarto_core.tabular.glm.sizes import sends_hessian
from sarto_core.tabular.shrinkage import widened
from sarto_core.tasks.families import Family

_MOST_STEPS, _MOST_HALVINGS = 50, 30
_LEAST_VARIANCE = 1e-3
"""It keeps one event that was all but ruled out from setting the scatter of all."""


@dataclass
class _Design:
    """A client's rows with an intercept, less the inputs that are 0 in all of them."""

    family: Family
    x: Any
    """An array, which is sparse only where it is too wide for a Hessian."""
    used: np.ndarray
    response: np.ndarray
    trained: np.ndarray

    @classmethod
    def of(cls, family: Family, rows: FoldedRows, fits: int) -> "_Design":
        if (x := rows.sparse) is not None:
            return cls(family, x, np.arange(x.shape[1]), rows.response, rows.trained_on(fits))
        x = rows.x()
        used = np.flatnonzero(np.append(True, x.any(axis=0)))
        design = np.ones((len(x), len(used)))
        design[:, 1:] = x[:, used[1:] - 1]
        return cls(family, design, used, rows.response, rows.trained_on(fits))

    def part(self, columns: np.ndarray) -> "_Design":
        x = self.x if columns.all() else self.x[:, columns]
        x = x if isinstance(x, np.ndarray) else x.toarray()
        return _Design(self.family, x, self.used[columns], self.response, self.trained)

    def margins(self, coefficients: np.ndarray) -> np.ndarray:
        if isinstance(self.x, np.ndarray):
            return self.x @ coefficients.transpose(0, 2, 1)
        return np.stack([self.x @ of_fit.T for of_fit in coefficients])

    def summed(self, by_row: np.ndarray, *, squared: bool = False) -> np.ndarray:
        """Each input's sum over the rows, weighted by fits × margins × rows."""
        x = self.x**2 if squared else self.x
        if isinstance(x, np.ndarray):
            return by_row @ x
        return (by_row.reshape(-1, x.shape[0]) @ x).reshape(*by_row.shape[:2], -1)

    def loss(self, margins: np.ndarray) -> np.ndarray:
        return (self.family.loss(margins, self.response, self.trained) * self.trained).sum(axis=1)

    def derivatives(self, margins: np.ndarray) -> list[np.ndarray]:
        """Fits × margins × rows, and 0 for a row that is held out."""
        both = self.family.derivatives(margins, self.response, self.trained)
        return [(part * self.trained[..., None]).transpose(0, 2, 1) for part in both]

    def hessian(self, margins: np.ndarray) -> np.ndarray:
        fits = zip(margins, self.trained, strict=True)
        return np.stack(
            [
                self.family.hessian(self.x[rows], of_fit[rows], self.response[rows])
                for of_fit, rows in fits
            ]
        )


def glm_terms(problem: Problem, rows: FoldedRows, request: Arrays, memory: Arrays) -> Arrays:
    """Return the loss, gradient and curvature by the shared coefficients, and sums for the shrinkage."""
    shared, variances = request["coefficients"], request["variances"]
    fits, size, width = shared.shape
    design = _Design.of(family := problem.family_in(request), rows, fits)
    effects, margins = _solve_effects(design, shared, variances, memory.get("effects"))
    memory["effects"], (by_margin, weights) = effects, design.derivatives(margins)
    gradient, curvature = np.zeros(shared.shape), np.zeros(shared.shape)
    gradient[..., design.used] = design.summed(by_margin)
    if sends_hessian(problem):
        places = (np.arange(size)[:, None] * width + design.used).ravel()
        whole = np.zeros((fits, size * width, size * width))
        whole[:, places[:, None], places] = _eliminate(
            design.hessian(margins), np.tile(variances[:, design.used], size)
        )
        curvature = np.diagonal(whole, axis1=1, axis2=2).reshape(shared.shape)
        hessian = whole.reshape(fits, -1).take(upper_triangle(size * width), axis=1)
    else:
        curvature[..., design.used] = design.summed(weights, squared=True)
        hessian = curvature = curvature / (1 + variances[:, None] * curvature)
    losses, squares = family.loss(margins, rows.response), (effects**2).sum(axis=1)
    loss = (losses * design.trained).sum(axis=1) if family.rowwise else design.loss(margins)
    freedom, further = curvature * variances[:, None], {}
    if "shape" in request:
        kept = design.trained[-1]
        *by_shape, mixed = family.shape_derivatives(margins[-1, kept], rows.response[kept])
        further["shape"] = np.append(np.sum(by_shape, axis=1), np.zeros(width))
        further["shape"][2 + design.used] = mixed @ design.x[kept]
    if family.may_scatter:  # Pearson's statistic
        further["scatter"] = (by_margin**2 / np.maximum(weights, _LEAST_VARIANCE)).sum(axis=(1, 2))
    return further | {
        "rows": design.trained.sum(axis=1, dtype=float),
        "loss": loss,
        "objective": loss + (squares / np.where(variances, variances, 1)).sum(axis=1) / 2,
        "held_out": np.array([losses[~design.trained].sum(), (~design.trained).sum()]),
        "gradient": gradient,
        "hessian": hessian,
        "effects": np.stack([squares, freedom.sum(axis=1), (freedom**2).mean(axis=1)]),
    }


def adapt_glm(problem: Problem, rows: FoldedRows, shared: Arrays, personal: bool) -> Adapted:
    """Return a client's linear model: with its own effects if it is `personal`."""
    design = _Design.of(problem.family_in(shared), rows, len(shared["coefficients"]))
    _, coefficients, margins = _adapted(design, rows, shared, personal)
    return Adapted(
        {"coefficients": coefficients[-1]}, rows.out_of_fold(design.family.levelled(margins))
    )


def own_coefficients(
    problem: Problem, rows: FoldedRows, shared: Arrays, about: Arrays
) -> tuple[np.ndarray, Arrays]:
    """Return the coefficients that a client keeps, and `about` the shared ones restated for them.

    Their covariance is that of its effects given β, and that of β as far as the effects let it through.
    """
    design = _Design.of(problem.family_in(shared), rows, len(shared["coefficients"]))
    variances, coefficients, margins = _adapted(design, rows, shared, personal=True)
    if not variances.any():
        return coefficients[-1], about
    if "covariance" not in about:
        return coefficients[-1], {}
    (size, width), through = coefficients.shape[1:], np.eye(len(about["covariance"]))
    places, hessian = (np.arange(size)[:, None] * width + design.used).ravel(), 0 * through
    hessian[np.ix_(places, places)] = design.hessian(margins)[-1]
    prior = np.tile(variances[-1], size)
    within = np.linalg.solve(through + prior[:, None] * hessian, np.diag(prior))
    through -= within @ hessian
    covariance = through @ about["covariance"] @ through.T + shared["dispersion"][-1] * within
    return coefficients[-1], {"covariance": covariance} | {
        name: about[name] for name in ("folding", "runaway") if name in about
    }


def _adapted(
    design: _Design, rows: FoldedRows, shared: Arrays, personal: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each fit's variances at this client, its coefficients, and its margins."""
    coefficients, variances = shared["coefficients"], shared["variances"] * personal
    margins = design.margins(coefficients[..., design.used])
    variances[:, :1] = widened(design.family, rows, margins, variances[:, :1], shared["dispersion"])
    effects, margins = _solve_effects(design, coefficients, variances, None)
    return variances, coefficients + effects, margins


@lru_cache(maxsize=2)
def upper_triangle(size: int) -> np.ndarray:
    """Return the places, in a flat symmetric matrix, of the entries that travel."""
    return np.ravel_multi_index(np.triu_indices(size), (size, size))


def _solve_effects(
    design: _Design, shared: np.ndarray, variances: np.ndarray, start: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The effects that suit `shared`, by Newton steps with halving, and the margins with them."""
    effects, base = np.zeros(shared.shape), design.margins(shared[..., design.used])
    part = design.part(variances[:, design.used].max(axis=0) > 0)
    if not len(part.used):
        return effects, base
    precision = 1 / variances[:, None, part.used]

    def evaluate(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        margins = base + part.margins(point)
        return part.loss(margins) + (precision * point**2).sum(axis=(1, 2)) / 2, margins

    point = (effects if start is None else start)[..., part.used]
    objective, margins = evaluate(point)
    for _ in range(_MOST_STEPS):
        gradient = part.derivatives(margins)[0] @ part.x + precision * point
        hessian = part.hessian(margins)
        np.einsum("fii->fi", hessian)[:] += np.tile(precision[:, 0], part.family.size)
        step = np.linalg.solve(hessian, gradient.reshape(len(point), -1, 1)).reshape(point.shape)
        foretold = objective - (gradient * step).sum(axis=(1, 2)) / 2
        rounding = 1e-11 * (1 + np.abs(objective))
        for _ in range(_MOST_HALVINGS):
            reached, margins = evaluate(point - step)
            if not (worse := reached > objective + rounding).any():
                break
            step[worse] /= 2
        point, objective = point - step, reached
        if (np.abs(reached - foretold) < 1e-10 + rounding).all():  # the loss is quadratic here
            break
    effects[..., part.used] = point
    return effects, margins


def _eliminate(hessian: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The Schur complement H − H(H + 1/τ)⁻¹H, over the coefficients that have effects."""
    if not len(varying := np.flatnonzero(variances.any(axis=0))):
        return hessian
    rows = hessian[:, varying]
    inner = rows[:, :, varying]
    np.einsum("fii->fi", inner)[:] += 1 / variances[:, varying]
    return hessian - rows.transpose(0, 2, 1) @ np.linalg.solve(inner, rows)
