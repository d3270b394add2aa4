"""The parts that an algorithm's file may list, and how a client joins them into one model."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sarto_core.tabular.blending import blend_terms, client_blend, federation_blend
from sarto_core.tabular.fitting import Adapted, Arrays, Fitter, Problem, Terms, fit_locally
from sarto_core.tabular.folds import FoldedRows
from sarto_core.tabular.forest import fit_forest
from sarto_core.tabular.glm import glm_fitter
from sarto_core.tabular.glm.effects import adapt_glm, glm_terms
from sarto_core.tabular.trees.grower import Grower
from sarto_core.tabular.trees.terms import adapt_trees, trees_terms

_STEPS_ALONE = 140
_SPREAD_ALONE = 0.4
"""Wider than a federation's: a baseline that is held to equal weights would make others look good."""
BLEND, UNCERTAINTY = "blend", "uncertainty"


class SharedPart(NamedTuple):
    """A part that the federation fits, and that each client then adapts to its rows."""

    fitter: Callable[[Problem], Fitter]
    terms: Terms
    adapt: Callable[[Problem, FoldedRows, Arrays, bool], Adapted]


SHARED = {
    "glm": SharedPart(glm_fitter, glm_terms, adapt_glm),
    "trees": SharedPart(Grower, trees_terms, adapt_trees),
}
LOCAL = {"forest": fit_forest}


def adapt_parts(
    problem: Problem, rows: FoldedRows, shared: Mapping[str, Arrays], *, personal: bool = True
) -> dict[str, Adapted]:
    """Make a client's parts from the federation's. Only a `personal` model takes anything of its rows."""
    return {
        name: SHARED[name].adapt(problem, rows, shared[name], personal)
        if name in SHARED
        else LOCAL[name](problem, rows)
        for name in problem.parts
        if personal or name in SHARED
    }


def terms_of_blend(
    problem: Problem, rows: FoldedRows, shared: Mapping[str, Arrays], parts: Mapping[str, Adapted]
) -> Arrays:
    """Return a client's terms for the weights of its parts."""
    margins = np.stack([part.margins for part in parts.values()])
    return blend_terms(problem.family, rows, _base(problem, shared), margins)


def personal_model(
    problem: Problem, rows: FoldedRows, shared: Mapping[str, Arrays], parts: Mapping[str, Adapted]
) -> Adapted:
    """Join a client's parts, with weights of its own."""
    weights = np.ones((1, 1))
    if len(parts) > 1:
        weights = client_blend(terms_of_blend(problem, rows, shared, parts), shared[BLEND])
        # Of a target that the client has never recorded, only the shared parts know anything.
        if not (recorded := problem.family.tallies(rows.response)[1].any(axis=0)).all():
            among_shared = _taken_over(weights, [name in SHARED for name in parts])
            weights = np.where(recorded, weights[..., None], among_shared[..., None])
    return _joined(rows, _base(problem, shared), parts, weights)


def shared_model(problem: Problem, rows: FoldedRows, shared: Mapping[str, Arrays]) -> Adapted:
    """Join the parts that all clients have alike. They take over the weight of the others."""
    parts, weights = adapt_parts(problem, rows, shared, personal=False), np.ones((1, 1))
    if len(parts) > 1:
        kept = [name in parts for name in problem.parts]
        weights = _taken_over(shared[BLEND]["weights"], kept)[:, kept]
    return _joined(rows, _base(problem, shared), parts, weights)


def model_alone(problem: Problem, rows: FoldedRows) -> Adapted:
    """Fit and join the parts on one client's rows."""
    shared = {
        name: fit_locally(SHARED[name].fitter(problem), SHARED[name].terms, rows, _STEPS_ALONE)
        for name in shared_names(problem.parts)
    }
    parts, weights = adapt_parts(problem, rows, shared), np.ones((1, 1))
    if len(parts) > 1:
        terms = terms_of_blend(problem, rows, shared, parts)
        weights = federation_blend(problem.family, terms, _SPREAD_ALONE)["weights"]
    return _joined(rows, _base(problem, shared), parts, weights)


def sums_of(name: str) -> str:
    """Name the group of a reply that holds a part's terms."""
    return f"{name}_sums"


def shared_names(parts: Sequence[str]) -> list[str]:
    """Return those of `parts` that the federation fits."""
    return [name for name in parts if name in SHARED]


def _base(problem: Problem, shared: Mapping[str, Arrays]) -> np.ndarray:
    """The margin about which a blend scales its parts. A single part is not scaled."""
    if len(problem.parts) == 1:
        return np.zeros(problem.family.size)
    return problem.family.link(shared["trees"]["average"].mean(axis=0))


def _taken_over(weights: np.ndarray, kept: Sequence[bool]) -> np.ndarray:
    """Each fit's weights, with that of all parts given to those that are `kept`."""
    left = (weights + 1e-9) * kept
    return left * (weights.sum(axis=1) / left.sum(axis=1))[:, None]


def _joined(
    rows: FoldedRows, base: np.ndarray, parts: Mapping[str, Adapted], weights: np.ndarray
) -> Adapted:
    """`weights` is fits × parts, and may go on × margins. The last fit is the model that is kept."""
    by_row = np.atleast_3d(weights)[np.minimum(rows.fold, len(weights) - 1)]
    centred = np.stack([part.margins for part in parts.values()]) - base
    model = {"base": base * (1 - weights[-1].sum(axis=0))}
    for (name, part), weight in zip(parts.items(), weights[-1], strict=True):
        if weight.any():
            model |= {f"{name}.{key}": array for key, array in part.weights.items()}
            model[f"{name}.weight"] = np.array(weight)
    return Adapted(model, base + np.einsum("rpm,prm->rm", by_row, centred))
