"""A client's half of boosting: its sums of the target, its counts for the bins, then its histograms."""

import numpy as np

from sarto_core.tabular.fitting import Adapted, Arrays, Problem
from sarto_core.tabular.folds import FoldedRows
from sarto_core.tabular.predictor import sum_trees
from sarto_core.tabular.shrinkage import intercept_sums, widened
from sarto_core.tabular.trees.binning import Columns, bin_rows, count_on_grid
from sarto_core.tabular.trees.histogram import add_rows, add_trees
from sarto_core.tasks.families import Family

_LEVEL_PRIOR_ROWS = 10
_OFFSET_STEPS = 12


def trees_terms(problem: Problem, rows: FoldedRows, request: Arrays, memory: Arrays) -> Arrays:
    """Return the client's terms for the stage that `request` shows."""
    trained = rows.trained_on(problem.folds)
    if "average" not in request:
        counts = np.stack([trained.sum(axis=1, dtype=float), np.ones(len(trained))])
        outcome, weight = problem.family.totals(rows.response, trained)
        return {"counts": counts, "response": outcome, "weight": weight}
    if "edges" not in request:
        x = rows.x()[trained.any(axis=0)]
        levels = _levels(problem.family, rows, request["average"])
        return {"grid": count_on_grid(Columns.of(problem), x, levels)}
    return _histograms(problem, rows, request, memory)


def _histograms(problem: Problem, rows: FoldedRows, request: Arrays, memory: Arrays) -> Arrays:
    family, edges, trained = problem.family, request["edges"], rows.trained_on(problem.folds)
    if rows.binned is None or rows.binned[0] != edges.tobytes():
        rows.binned = edges.tobytes(), bin_rows(Columns.of(problem), rows.x(), edges)
    bins, level = rows.binned[1], len(edges) - 1
    levels = np.searchsorted(edges[level], _levels(family, rows, request["average"])) + 1
    if not memory:
        start = family.link(request["average"])[:, None].repeat(len(rows), axis=1)
        memory |= {"margins": start.astype(np.float32), "trees": np.array(0)}
        memory["offsets"] = np.zeros(request["average"].shape)
    margins, new = memory["margins"].copy(), slice(memory["trees"] - request["first"], None)
    for fit in range(problem.folds):
        bins[:, level] = levels[fit]
        trees = (request[name][fit, new] for name in ("columns", "rights", "leaves"))
        add_trees(bins, *trees, margins[fit])
    offsets, freedom = _step_offsets(family, rows, margins, memory["offsets"], request["variances"])
    memory |= {"margins": margins, "offsets": offsets}
    memory["trees"] = request["first"] + request["leaves"].shape[1]
    margins = margins + offsets[:, None]
    losses = family.loss(margins, rows.response)
    derivatives = np.empty((problem.folds, family.size, len(rows)), np.complex64)
    by_row = derivatives.transpose(0, 2, 1)
    by_row.real, by_row.imag = family.derivatives(margins, rows.response, trained)
    histogram = np.zeros((family.size, request["slots"]), np.complex64)
    for fit in range(problem.folds):
        bins[:, level] = levels[fit]
        trees = (
            request[n][fit] for n in ("open_columns", "open_rights", "layout", "firsts", "widths")
        )
        add_rows(bins, np.flatnonzero(trained[fit]), derivatives[fit], *trees, histogram)
    held_out = rows.held_out
    loss = (losses * held_out).sum(axis=1)
    totals, memory["loss"] = [loss, loss - memory.get("loss", loss), held_out.sum(axis=1)], loss
    totals += [(offsets**2).sum(axis=1), freedom.sum(axis=1), (freedom**2).mean(axis=1)]
    return {"histogram": histogram.T.copy().view(np.float32), "totals": np.array(totals)}


def adapt_trees(problem: Problem, rows: FoldedRows, shared: Arrays, personal: bool) -> Adapted:
    """Return a client's trees: with its own level and offset if they are `personal`."""
    family, x, average = problem.family, rows.x(), shared["average"]
    levels = _levels(family, rows, average) * personal
    # A question about the level has one answer at this client.
    nodes = {name: shared[name] for name in ("inputs", "thresholds", "children", "values", "roots")}
    fit_of = np.maximum(nodes["inputs"] - x.shape[1], 0)
    settled = np.where(levels[fit_of] > nodes["thresholds"], -np.inf, np.inf).astype(np.float32)
    about_level = nodes["inputs"] >= x.shape[1]
    nodes["thresholds"] = np.where(about_level, settled, nodes["thresholds"])
    nodes["inputs"] = np.where(about_level, 0, nodes["inputs"])
    by_fit = [nodes | {"roots": nodes["roots"][shared["fits"] == n]} for n in range(len(average))]
    margins = np.stack([sum_trees(trees, x) for trees in by_fit]) + family.link(average)[:, None]
    offsets = np.zeros(average.shape)
    variances = widened(family, rows, margins, shared["variances"], shared["dispersion"])
    for _ in range(_OFFSET_STEPS * personal):
        offsets, _ = _step_offsets(family, rows, margins, offsets, variances)
    nodes["values"] = nodes["values"] / np.float32(len(average))
    weights = nodes | {"offset": (family.link(average) + offsets).mean(axis=0)}
    return Adapted(weights, rows.out_of_fold(family.levelled(margins + offsets[:, None])))


def _levels(family: Family, rows: FoldedRows, average: np.ndarray) -> np.ndarray:
    """For each fit, how far the client's target lies above the federation's. Of classes, the last."""
    trained, last = rows.trained_on(len(average)), average[:, -1]
    outcome, weight = (total[:, -1] for total in family.totals(rows.response, trained))
    count = trained.sum(axis=1)
    each = np.where(weight > 0, weight / np.maximum(count, 1), 1)
    excess = (outcome - weight * last) / (count + _LEVEL_PRIOR_ROWS)
    return (excess / np.sqrt(family.variance(last) * each)).astype(np.float32)


def _step_offsets(
    family: Family,
    rows: FoldedRows,
    margins: np.ndarray,
    offsets: np.ndarray,
    variances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """One Newton step on each fit's offsets, and their degrees of freedom."""
    gradient, hessian = intercept_sums(family, rows, margins + offsets[:, None])
    # Several classes' steps add up, since each ignores the others.
    damping = 2 if family.size > 1 else 1
    step = (variances * gradient + offsets) / (variances * hessian * damping + 1)
    return offsets - step.clip(-1, 1), variances * hessian / (variances * hessian + 1)
