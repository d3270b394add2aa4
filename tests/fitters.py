"""Runs the two halves of a model for tables over several clients' arrays, with no Flower."""

import numpy as np

from sarto_core.config.tables import CategoryFeature, NumberFeature
from sarto_core.data.inputs import TableInputs
from sarto_core.tabular.fitting import Problem
from sarto_core.tabular.folds import NEVER_HELD_OUT, FoldedRows


def problem_of(family, numbers, categories=0, folds=1, flagged=False, **settings):
    features = {f"x{n}": NumberFeature(flag_missing=flagged) for n in range(numbers)}
    if categories:
        features["kind"] = CategoryFeature(categories=[str(n) for n in range(categories)])
    return Problem(family, TableInputs(features=features), folds, 0, settings)


def rows_of(problem, x, y):
    """With one fold no row is held out."""
    fold = (
        np.arange(len(y)) % problem.folds if problem.folds > 1 else np.full(len(y), NEVER_HELD_OUT)
    )
    return FoldedRows([x.astype(np.float32)], problem.family.response(y), fold, problem.folds)


def federate(fitter, terms, clients, steps=140):
    memories = [{} for _ in clients]
    while steps and not fitter.done:
        request, steps = fitter.request(), steps - 1
        replies = [
            terms(fitter.problem, c, request, m) for c, m in zip(clients, memories, strict=True)
        ]
        assert all(replies[0][name].shape == like.shape for name, like in fitter.expected().items())
        fitter.update({name: sum(r[name].astype(float) for r in replies) for name in replies[0]})
    return memories
