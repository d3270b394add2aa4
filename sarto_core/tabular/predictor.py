"""Runs an ensemble of trees on encoded rows, in NumPy or as ONNX.

An ensemble is five arrays. A node with `inputs` of `LEAF` gives its row of `values`. Any other leads
to its second child if that input is above its threshold, and else to its first. Children come after
their parents, and may have several. Each tree starts at one of `roots`.
"""

import numpy as np

from sarto_core.compiling import compiled
from sarto_core.tabular.fitting import Arrays
from sarto_core.tasks.families import AddNode

LEAF = -1
_ROWS_AT_ONCE = 256


def sum_trees(trees: Arrays, x: np.ndarray) -> np.ndarray:
    """Return the sum of the trees' leaves for each row."""
    inner = np.flatnonzero(trees["inputs"] != LEAF)
    if (trees["children"][inner] <= inner[:, None]).any():
        raise ValueError("A tree has a loop.")
    total = np.zeros((len(x), trees["values"].shape[1]))
    nodes = (trees[name] for name in ("inputs", "thresholds", "children", "values", "roots"))
    _add_leaves(np.require(x, np.float32, ["C", "W"]), *nodes, total)
    return total


@compiled
def _add_leaves(
    x: np.ndarray,
    inputs: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    values: np.ndarray,
    roots: np.ndarray,
    total: np.ndarray,
) -> None:
    """A block of rows goes down a tree step by step, so that no row waits for another's comparison."""
    nodes, going = np.empty(_ROWS_AT_ONCE, np.uint32), np.empty(_ROWS_AT_ONCE, np.uint32)
    for first in range(0, len(x), _ROWS_AT_ONCE):
        block = x[first : first + _ROWS_AT_ONCE]
        for root in roots:
            for row in range(len(block)):
                nodes[row], going[row] = root, row
            count = len(block) * (inputs[root] != LEAF)
            while count:
                before, count = count, 0
                for place in range(before):
                    row = going[place]
                    node = nodes[row]
                    above = block[row, np.uint32(inputs[node])] > thresholds[node]
                    nodes[row], going[count] = children[node, np.uint8(above)], row
                    count += inputs[nodes[row]] != LEAF
            for row in range(len(block)):
                for margin in range(values.shape[1]):
                    total[first + row, margin] += values[nodes[row], margin]


def trees_to_onnx(add: AddNode, trees: Arrays, x: str) -> str:
    """Add `sum_trees` to a graph, from floats to doubles. There must be a tree."""
    inputs, values, roots = trees["inputs"], trees["values"], trees["roots"]
    numbers, size = np.arange(len(inputs)), values.shape[1]
    tree = np.searchsorted(roots, numbers, side="right") - 1
    local, is_leaf = numbers - roots[tree], inputs == LEAF
    children = np.where(is_leaf[:, None], 0, trees["children"] - roots[tree][:, None])
    total = add(
        "TreeEnsembleRegressor",
        x,
        domain="ai.onnx.ml",
        n_targets=size,
        nodes_treeids=tree.tolist(),
        nodes_nodeids=local.tolist(),
        nodes_featureids=np.maximum(inputs, 0).tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_GT").tolist(),
        nodes_values=trees["thresholds"].tolist(),
        nodes_falsenodeids=children[:, 0].tolist(),
        nodes_truenodeids=children[:, 1].tolist(),
        target_treeids=tree[is_leaf].repeat(size).tolist(),
        target_nodeids=local[is_leaf].repeat(size).tolist(),
        target_ids=list(range(size)) * int(is_leaf.sum()),
        target_weights=values[is_leaf].ravel().tolist(),
    )
    return add("Cast", total, to=float)
