"""Lets the data choose the variances of normal priors, by MacKay's (1992) fixed point.

A variance becomes the sum of its effects' squares over their degrees of freedom. An effect's degrees
of freedom, from 0 to 1, say how far the rows and not the prior have set it. Variances are in units of
the dispersion.
"""

import numpy as np

from sarto_core.tabular.folds import FoldedRows
from sarto_core.tasks.families import Family

_UNUSUAL = 2.5
"""In standard deviations."""
_LARGEST_CHANGE = 10.0
_BOUNDS = 1e-8, 1e8


def freedom_between_clients(freedom: np.ndarray, squared: np.ndarray) -> np.ndarray:
    """Take from the clients' summed degrees of freedom those that their common mean uses, as REML does."""
    return np.maximum(freedom - squared / np.maximum(freedom, 1e-300), 0)


def next_variances(
    variances: np.ndarray, squares: np.ndarray, freedom: np.ndarray, pooling: float = 0.0
) -> np.ndarray:
    """Return new variances. Those along the last axis are pulled together by `pooling` degrees.

    A variance of 0 stays 0, and one that the rows say nothing of stays as it is.
    """
    common = squares.sum(axis=-1, keepdims=True) / (freedom.sum(axis=-1, keepdims=True) + 1e-300)
    informed = freedom.sum(axis=-1, keepdims=True) > 1e-9
    found = np.where(
        informed, (squares + pooling * common) / (freedom + pooling + 1e-300), variances
    )
    return found.clip(*_BOUNDS).clip(variances / _LARGEST_CHANGE, variances * _LARGEST_CHANGE)


def intercept_sums(
    family: Family, rows: FoldedRows, margins: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and Hessian of each fit's loss by a constant that is added to its margins."""
    trained = rows.trained_on(len(margins))
    gradient, curvature = family.derivatives(margins, rows.response, trained)
    return (trained[:, None] @ gradient)[:, 0], (trained[:, None] @ curvature)[:, 0]


def widened(
    family: Family,
    rows: FoldedRows,
    margins: np.ndarray,
    variances: np.ndarray,
    dispersion: np.ndarray,
) -> np.ndarray:
    """Return the variance of one client's intercept for each fit: larger, if it is unlike the others.

    A normal prior would hold such a client near the rest, whatever its rows say. `margins` are
    those without the intercept.
    """
    gradient, hessian = intercept_sums(family, rows, margins)
    hessian = np.maximum(hessian, 1e-9)
    excess = (gradient / hessian) ** 2 / dispersion[:, None] - _UNUSUAL**2 * (
        1 / hessian + variances
    )
    return variances + (variances > 0) * excess.max(axis=1, keepdims=True).clip(0, 10)
