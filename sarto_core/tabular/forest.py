"""A client's own forest of extremely randomised trees (Geurts et al., 2006), which never leaves it.

Each tree leaves out one fold. The trees that left a fold out predict it, and all of them are kept.
"""

import numpy as np

from sarto_core.seeds import derive_seed
from sarto_core.tabular.fitting import Adapted, Arrays, Problem
from sarto_core.tabular.folds import FoldedRows
from sarto_core.tabular.predictor import LEAF, sum_trees

_TREES, _LEAF_ROWS, _INPUT_SHARE = 80, 3, 0.5
_MOST_ROWS, _MOST_INPUTS = 4000, 100
"""For one tree, and for one split. They bound the forest's time and size."""
_PRIOR_ROWS = 1.0
"""Added to each leaf at the client's mean, so that no probability or rate is 0."""


def fit_forest(problem: Problem, rows: FoldedRows) -> Adapted:
    """Grow the forest. Its trees sum to a mean, whose link is the margin."""
    x, family, each = rows.x(), problem.family, -(-_TREES // problem.folds)
    random = np.random.RandomState(derive_seed(problem.seed, "forest") % 2**32)
    margins, forests = np.zeros((len(rows), family.size)), []
    for trained, held_out in zip(rows.trained_on(problem.folds), rows.held_out, strict=True):
        forests.append(_grow(problem, x[trained], rows.response[trained], each, random))
        margins[held_out] = family.link(sum_trees(forests[-1], x[held_out]) / each)
    forest = _joined(forests)
    forest["values"] /= len(forest["roots"])
    return Adapted(forest, margins)


def _grow(
    problem: Problem, x: np.ndarray, response: np.ndarray, count: int, random: np.random.RandomState
) -> Arrays:
    from sklearn import config_context
    from sklearn.tree import ExtraTreeRegressor

    outcome, weight = problem.family.tallies(response)
    average = problem.family.average(outcome.sum(axis=0), weight.sum(axis=0))
    if not len(x):
        x, outcome, weight = np.zeros((1, x.shape[1]), np.float32), average[None], np.ones((1, 1))
    # Splits follow what a row has beyond the outcome that its weight would give.
    excess = outcome + (1 - weight) * average
    prior = _PRIOR_ROWS * np.maximum(weight.mean(axis=0), 1e-9)
    inputs = int(np.clip(_INPUT_SHARE * x.shape[1], 1, _MOST_INPUTS))
    model = ExtraTreeRegressor(
        min_samples_leaf=_LEAF_ROWS, max_features=inputs, random_state=random
    )
    trees = []
    with config_context(skip_parameter_validation=True):
        for _ in range(count):
            some = random.randint(len(x), size=_MOST_ROWS) if len(x) > _MOST_ROWS else slice(None)
            tree = model.fit(x[some], excess[some], check_input=False).tree_
            sizes = tree.n_node_samples[:, None]
            outcomes = sizes * tree.value[..., 0]
            if (weight != 1).any():
                leaves = tree.apply(x[some])
                outcomes, sizes = np.zeros((2, *outcomes.shape))
                np.add.at(outcomes, leaves, outcome[some])
                np.add.at(sizes, leaves, weight[some])
            trees.append(
                {
                    "inputs": np.maximum(tree.feature, LEAF),
                    "thresholds": tree.threshold,
                    "children": np.column_stack([tree.children_left, tree.children_right]),
                    "values": (outcomes + prior * average) / (sizes + prior),
                    "roots": np.zeros(1),
                }
            )
    return _joined(trees)


def _joined(ensembles: list[Arrays]) -> Arrays:
    starts = np.cumsum([0, *(len(trees["inputs"]) for trees in ensembles)])

    def join(name: str, dtype: type, *, moved: bool = False) -> np.ndarray:
        parts = zip(ensembles, starts, strict=False)
        return np.concatenate([t[name] + n if moved else t[name] for t, n in parts]).astype(dtype)

    return {
        "inputs": join("inputs", np.int32),
        **{name: join(name, np.float32) for name in ("thresholds", "values")},
        **{name: join(name, np.int32, moved=True) for name in ("children", "roots")},
    }
