"""Clusters from distances, and how convincing they are."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform

_MOST_CLUSTERS = 20


class Cut(NamedTuple):
    labels: np.ndarray
    """From 0, without gaps."""
    silhouette: float


def best_cut(distance: np.ndarray) -> Cut:
    """The cut of an average-linkage tree that has the best silhouette.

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
