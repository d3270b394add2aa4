"""Rewrites trees over bins as the plain threshold nodes, over encoded rows, that `predictor` runs.

A missing value's direction becomes a node on its flag, and a set of categories a chain of nodes.
"""

import numpy as np

from sarto_core.tabular.fitting import Arrays
from sarto_core.tabular.predictor import LEAF
from sarto_core.tabular.trees.binning import Columns

Question = tuple[int, float, bool]
"""An input, a threshold, and whether a row above it goes right."""


def flatten(
    columns: Columns,
    edges: np.ndarray,
    asked: np.ndarray,
    rights: np.ndarray,
    leaves: np.ndarray,
    counts: np.ndarray,
) -> Arrays:
    """Return the nodes of each fit's first `counts` trees, and as `fits` the fit of each root.

    Fit k finds the client's level k places after the last input.
    """
    nodes: list[list] = []
    places: dict[int, tuple[int, int, int]] = {}
    splits, inner = rights.max(axis=3).tolist(), asked.shape[2]

    def add(fit: int, tree: int, node: int) -> int:
        while node < inner and not splits[fit][tree][node]:
            node = 2 * node + 1
        first = len(nodes)
        if node >= inner:
            nodes.append([LEAF, 0.0, first, first])
            places[first] = fit, tree, node - inner
            return first
        bits = int.from_bytes(rights[fit, tree, node].tobytes(), "little")
        questions, otherwise = _questions(columns, edges, int(asked[fit, tree, node]), bits, fit)
        nodes.extend([*question[:2], n + 1, 0] for n, question in enumerate(questions, first))
        # The last question's "no" leads to the node that follows it.
        sides = {side: add(fit, tree, 2 * node + 1 + side) for side in (otherwise, not otherwise)}
        for place, (_, _, side) in enumerate(questions, first):
            nodes[place][3] = sides[side]
        return first

    roots = [add(fit, tree, 0) for fit, count in enumerate(counts) for tree in range(count)]
    table = np.array(nodes, dtype=float).reshape(-1, 4)
    values = np.zeros((len(nodes), leaves.shape[3]), np.float32)
    values[list(places)] = leaves[tuple(np.array(list(places.values()), int).reshape(-1, 3).T)]
    return {
        "inputs": table[:, 0].astype(np.int32),
        "thresholds": table[:, 1].astype(np.float32),
        "children": table[:, 2:].astype(np.int32),
        "values": values,
        "roots": np.array(roots, np.int32),
        "fits": np.repeat(np.arange(len(counts)), counts),
    }


def _questions(
    columns: Columns, edges: np.ndarray, column: int, bits: int, fit: int
) -> tuple[list[Question], bool]:
    """The questions of one split in turn, and whether a row that answers no to all goes right."""
    missing, bits = bool(bits & 1), bits >> 1
    if column >= len(columns.numbers):
        places = columns.categories[column - len(columns.numbers)]
        apart = [place for n, place in enumerate(places) if bool(bits >> n & 1) != missing]
        return [(place, 0.5, not missing) for place in apart], missing
    below = (bits & -bits).bit_length() - 1  # the bins that go left
    threshold = -np.inf if below == 0 else edges[column, below - 1] if bits else np.inf
    place, flag = columns.numbers[column] + fit * (column == columns.level), columns.flags[column]
    return [*([] if flag is None else [(flag, 0.5, missing)]), (place, threshold, True)], False
