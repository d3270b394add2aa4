"""Blends several models' margins: base + Σₖ wₖ(marginₖ − base), with no weight below 0.

The weights lower the out-of-fold loss, as one Newton step from equal weights sees it. They need not
sum to 1, so the blend also calibrates. The federation's are shrunk toward equal weights, and a client's
toward the federation's. A fold is predicted with weights that only the other folds have set.
"""

import numpy as np

from sarto_core.tabular.fitting import Arrays
from sarto_core.tabular.folds import FoldedRows, other_folds
from sarto_core.tasks.families import Family

_FEDERATION_PRIOR_ROWS, _CLIENT_PRIOR_ROWS = 500, 1000
_FREE_SCALE = 0.9


def blend_terms(family: Family, rows: FoldedRows, base: np.ndarray, margins: np.ndarray) -> Arrays:
    """Return each fold's rows, gradient and Hessian. `margins` is parts × rows × margins."""
    centred, held_out = margins - base, rows.held_out
    mean = family.mean(base + centred.mean(axis=0))
    gradient = np.einsum("prm,rm->rp", centred, mean - rows.response)
    hessian = np.einsum("prm,qrm->rpq", centred, family.hessian_times(mean, centred))
    return {
        "rows": held_out.sum(axis=1, dtype=float),
        "gradient": held_out @ gradient,
        "hessian": np.tensordot(held_out, hessian, 1),
    }


def federation_blend(sums: Arrays) -> Arrays:
    """Return each fit's `weights`, and as `hessian` what one row tells of them."""
    rows, gradient, hessian = (other_folds(sums[name]) for name in ("rows", "gradient", "hessian"))
    prior = {
        "weights": np.full(gradient.shape, 1 / gradient.shape[1]),
        "hessian": hessian / np.maximum(rows, 1)[:, None, None],
    }
    # It takes many rows to tell the parts apart, and far fewer to scale them all together.
    along = prior["hessian"].sum(axis=2, keepdims=True)
    scaling = along * along.transpose(0, 2, 1) / (along.sum(axis=1, keepdims=True) + 1e-300)
    looser = prior | {"hessian": prior["hessian"] - _FREE_SCALE * scaling}
    return prior | {"weights": _shrunk(sums, looser, _FEDERATION_PRIOR_ROWS)}


def client_blend(terms: Arrays, federation: Arrays) -> np.ndarray:
    """Return a client's weights for each fit."""
    return _shrunk(terms, federation, _CLIENT_PRIOR_ROWS)


def _shrunk(terms: Arrays, prior: Arrays, prior_rows: int) -> np.ndarray:
    from scipy.optimize import nnls

    found, parts = [], prior["weights"].shape[1]
    by_fit = other_folds(terms["gradient"]), other_folds(terms["hessian"])
    for gradient, hessian, centre, unit in zip(
        *by_fit, prior["weights"], prior["hessian"], strict=True
    ):
        precision = prior_rows * (unit + (1e-3 * np.trace(unit) / parts + 1e-12) * np.eye(parts))
        # ½wᵀAw − bᵀw is ½‖Rw − R⁻ᵀb‖² and a constant, where A = RᵀR.
        values, vectors = np.linalg.eigh(hessian + precision)
        roots = np.sqrt(np.maximum(values, 1e-12))
        linear = hessian.mean(axis=1) - gradient + precision @ centre
        found.append(nnls(roots[:, None] * vectors.T, vectors.T @ linear / roots)[0])
    return np.array(found)
