"""The compiled loops over a client's rows.

A layout is fits × levels × sampled columns × (column, shift, phase, start). Bin b > 0 of a column
counts in slot `start + ((b + phase) >> shift)` of its node, and a missing value in slot `start`.
Merging neighbouring bins keeps messages small, and a random phase lets other trees cut elsewhere.
A level's nodes lie one after the other, from `firsts[fit, level]`, and each has `widths[fit, level]` slots.
"""

import numpy as np

from sarto_core.compiling import compiled, unchecked


@compiled
def _descend(
    bins: np.ndarray, rows: np.ndarray, columns: np.ndarray, rights: np.ndarray, levels: int
) -> np.ndarray:
    """Return each row's node among those that are `levels` below the root, counted from 0."""
    above = (1 << levels) - 1
    if rights.shape[1] != 32 or min(len(rights), len(columns)) < above:
        raise ValueError("A tree has too few nodes.")
    names, nodes = columns.astype(np.uint32), np.zeros(len(rows), np.uint32)
    if names.max() >= bins.shape[1]:
        raise ValueError("A tree asks for a column that there is not.")
    for _ in range(levels):
        _step_down(bins, rows, names, rights, nodes)
    nodes -= np.uint32(above)
    return nodes


@unchecked
def _step_down(
    bins: np.ndarray, rows: np.ndarray, names: np.ndarray, rights: np.ndarray, nodes: np.ndarray
) -> None:
    for index in range(len(rows)):
        node = nodes[index]
        found = bins[np.uint64(rows[index]), names[node]]
        nodes[index] = 2 * node + 1 + ((rights[node, np.uint8(found >> 3)] >> (found & 7)) & 1)


@compiled
def add_trees(
    bins: np.ndarray,
    columns: np.ndarray,
    rights: np.ndarray,
    leaves: np.ndarray,
    margins: np.ndarray,
) -> None:
    """Add the leaves of some finished trees of one fit to its margins."""
    depth, rows = int(np.log2(leaves.shape[1])), np.arange(len(bins))
    for tree in range(len(leaves)):
        for row, leaf in enumerate(_descend(bins, rows, columns[tree], rights[tree], depth)):
            for margin in range(margins.shape[1]):
                margins[row, margin] += leaves[tree, leaf, margin]


@compiled
def add_rows(
    bins: np.ndarray,
    rows: np.ndarray,
    derivatives: np.ndarray,
    columns: np.ndarray,
    rights: np.ndarray,
    layout: np.ndarray,
    firsts: np.ndarray,
    widths: np.ndarray,
    histogram: np.ndarray,
) -> None:
    """Add each row's derivatives to the histograms of the open nodes of one fit.

    A gradient and its Hessian are the two parts of one complex number, so that one addition does both.
    """
    for level in range(len(layout)):
        sampled, width = layout[level], widths[level]
        nodes = _descend(bins, rows, columns[level], rights[level], level)
        nodes *= np.uint32(width)
        slots = np.empty((len(sampled), 256), np.uint32)
        for place in range(len(sampled)):
            _, shift, phase, start = sampled[place]
            for found in range(256):
                slot = start + ((found + phase) >> shift if found else 0)
                slots[place, found] = max(min(slot, width - 1), 0)
        names = sampled[:, 0].astype(np.uint32)
        for margin in range(len(derivatives)):
            sums = histogram[margin, firsts[level] : firsts[level] + (width << level)]
            if not 0 < width <= len(sums) >> level or names.max() >= bins.shape[1]:
                raise ValueError("The histogram's layout does not fit it.")
            _accumulate(bins, rows, nodes, names, slots, derivatives[margin], sums)


@unchecked
def _accumulate(
    bins: np.ndarray,
    rows: np.ndarray,
    nodes: np.ndarray,
    names: np.ndarray,
    slots: np.ndarray,
    derivatives: np.ndarray,
    sums: np.ndarray,
) -> None:
    for index in range(len(rows)):
        row, node = np.uint64(rows[index]), nodes[index]
        pair = derivatives[row]
        for place in range(len(names)):
            sums[node + slots[place, bins[row, names[place]]]] += pair
