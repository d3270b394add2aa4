"""Blends several models' margins: base + Σₖ wₖ(marginₖ − base), with no weight below 0.

The weights lower the out-of-fold loss, as one Newton step from equal weights sees it. They need not
sum to 1, so the blend also calibrates. The federation's have a normal prior about equal weights, and
a client's about the federation's. A fold is predicted with weights that only the other folds have set.
"""

import numpy as np

from sarto_core.tabular.fitting import Arrays
from sarto_core.tabular.folds import FoldedRows, other_folds
from sarto_core.tasks.families import Family

_FEDERATION_SPREAD, _CLIENT_SPREAD = 0.25, 0.07
"""The priors' standard deviations."""


def blend_terms(family: Family, rows: FoldedRows, base: np.ndarray, margins: np.ndarray) -> Arrays:
    """Return each fold's rows, loss, gradient and Hessian. `margins` is parts × rows × margins."""
    centred, held_out, even = margins - base, rows.held_out, margins.mean(axis=0)
    by_margin, curvature = family.derivatives(even, rows.response)
    if not family.rowwise and curvature.any():  # what moves all rows alike changes nothing
        centred -= np.average(centred, axis=1, weights=curvature[:, 0], keepdims=True)
    gradient = np.einsum("prm,rm->rp", centred, by_margin)
    turned = family.hessian_times(even, rows.response, centred)
    hessian = np.einsum("prm,qrm->rpq", centred, turned)
    return {
        "rows": held_out.sum(axis=1, dtype=float),
        "loss": held_out @ family.loss(even, rows.response),
        "gradient": held_out @ gradient,
        "hessian": np.tensordot(held_out, hessian, 1),
    }


def federation_blend(family: Family, sums: Arrays, spread: float = _FEDERATION_SPREAD) -> Arrays:
    """Return each fit's `weights`, and the `dispersion` that the best blend leaves."""
    rows, loss, gradient, hessian = (
        other_folds(sums[name]) for name in ("rows", "loss", "gradient", "hessian")
    )
    parts = gradient.shape[1]
    explained = np.einsum("fp,fpq,fq->f", gradient, np.linalg.pinv(hessian), gradient)
    left = np.maximum(2 * loss - explained, 1e-12) / np.maximum(rows - parts, 1)
    dispersion = np.where(rows > parts, family.dispersion(left), 1)
    prior = {"weights": np.full(gradient.shape, 1 / parts), "dispersion": dispersion}
    return prior | {"weights": _shrunk(sums, prior, spread)}


def client_blend(terms: Arrays, federation: Arrays) -> np.ndarray:
    """Return a client's weights for each fit."""
    return _shrunk(terms, federation, _CLIENT_SPREAD)


def _shrunk(terms: Arrays, prior: Arrays, spread: float) -> np.ndarray:
    from scipy.optimize import nnls

    found, precisions = [], prior["dispersion"] / spread**2
    by_fit = other_folds(terms["gradient"]), other_folds(terms["hessian"]), prior["weights"]
    for gradient, hessian, centre, precision in zip(*by_fit, precisions, strict=True):
        # ½wᵀAw − bᵀw is ½‖Rw − R⁻ᵀb‖² and a constant, where A = RᵀR.
        values, vectors = np.linalg.eigh(hessian)
        roots = np.sqrt(np.maximum(values, 0) + precision)
        linear = hessian.mean(axis=1) - gradient + precision * centre
        found.append(nnls(roots[:, None] * vectors.T, vectors.T @ linear / roots)[0])
    return np.array(found)
