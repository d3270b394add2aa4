"""Clusters from distances, and how convincing they are."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import pdist, squareform

from sarto_core.bundle import Weights
from sarto_core.seeds import stream

_MOST_CLUSTERS = 20


class Cut(NamedTuple):
    """A clustering, and its silhouette."""

    labels: np.ndarray
    """From 0, without gaps."""
    silhouette: float


def best_cut(distance: np.ndarray) -> Cut:
    """Return the cut of an average-linkage tree that has the best silhouette.

    A client that stands alone is no cluster: it scores 0, and joins the nearest. Otherwise one
    outlier would make all the rest look like a tight group.
    """
    from sklearn.metrics import silhouette_samples

    count, best = len(distance), Cut(np.zeros(len(distance), dtype=int), 0.0)
    if count < 4 or not distance.any():
        return best
    tree = linkage(squareform(distance, checks=False), "average")
    for cut in cut_tree(tree, range(2, min(count - 2, _MOST_CLUSTERS) + 1)).T:
        sizes = np.bincount(cut)
        groups, grouped = np.flatnonzero(sizes > 1), sizes[cut] > 1
        if len(groups) < 2:
            continue
        scores = silhouette_samples(
            distance[grouped][:, grouped], cut[grouped], metric="precomputed"
        )
        if scores.sum() / count > best.silhouette:
            nearest = np.argmin(
                [distance[:, cut == group].mean(axis=1) for group in groups], axis=0
            )
            best = Cut(
                np.where(grouped, np.searchsorted(groups, cut), nearest), scores.sum() / count
            )
    return best


_BINS = 1 << 14
"""Cosines of folded updates are off by about 1 / √bins, which is below 0.01."""


def folded_update(trained: Weights, base: Weights, parameters: list[str]) -> torch.Tensor:
    """Return `trained − base` as a count sketch: short, and with nearly the same inner products."""
    update = torch.cat([(trained[n].double() - base[n]).flatten() for n in parameters if n in base])
    if len(update) <= _BINS:
        return update
    padded = torch.nn.functional.pad(update, (0, -len(update) % _BINS))
    signs = stream(0, "signs").integers(2, size=len(padded), dtype=np.int8) * 2 - 1
    return torch.from_numpy((padded.numpy() * signs).reshape(-1, _BINS).sum(axis=0))


def halves(updates: np.ndarray) -> tuple[list[int], float]:
    """Split two or more rows in two. Return the smaller side, and the silhouette of their groups.

    Rows are compared by the cosine of what sets each apart from their mean. A side is made of whole
    groups, of which there may be more than two.
    """
    apart = np.nan_to_num(pdist(updates - updates.mean(axis=0), "cosine"), nan=1).clip(min=0)
    labels, silhouette = best_cut(distance := squareform(apart))
    if not labels.any():
        labels = np.arange(len(updates))
    members = [labels == group for group in range(labels.max() + 1)]
    between = [distance[a][:, b].mean() for a, b in combinations(members, 2)]
    side = cut_tree(linkage(between, "average"), 2)[labels, 0]
    return np.flatnonzero(side == np.bincount(side).argmin()).tolist(), silhouette
