"""From DAPA's sketches to distances, clusters, and the weights that each client gives the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from sarto_core.bundle import Weights
from strategies.clustering import best_cut

_CONVINCING, _CONVINCING_DOMAINS = 0.25, 0.2
"""The least silhouette of clusters that are believed."""
_LEAST_DEPARTURE = 0.005
"""Of a mean squared departure, for features of norm 1. Chance leaves less after shrinking, but in
few dimensions its directions alone often look like domains."""


class Mixtures(NamedTuple):
    """Each client's rows, as a diagonal Gaussian for each class."""

    shares: np.ndarray
    """Clients × classes."""
    points: np.ndarray
    """Clients × classes × (means, then standard deviations). The squared Wasserstein distance of
    two Gaussians is that of their points: N(0, 1) against N(3, 4) costs 10."""


def mixtures(sketches: Sequence[Weights], rows: np.ndarray, noise: float) -> Mixtures:
    """Estimate each client's class shares and feature distributions from its sketch.

    `noise` is the standard deviation on each number. A sketch is held to what rows can give.
    """
    counts, sums, squares = (
        np.stack([sketch[part].double().numpy() for sketch in sketches])
        for part in ("counts", "sums", "squares")
    )
    limit = (rows + 5 * noise)[:, None]
    counts = np.where(counts > 2 * noise, np.minimum(counts, limit), 0)
    counts[counts.sum(axis=1) == 0] = 1e-9  # nothing shows above the noise
    longest = (counts + noise * (4 + np.sqrt(sums.shape[2])))[..., None]
    for part in sums, squares:
        part *= np.minimum(1, longest / np.linalg.norm(part, axis=2, keepdims=True).clip(min=1e-30))
    total = counts.sum(axis=0)[:, None].clip(min=1)
    held = (counts > 0)[..., None]
    pooled, second = ((part * held).sum(axis=0) / total for part in (sums, squares))
    variance = (second - pooled**2).clip(0, 1)
    means = _shrunk(sums, counts, pooled, variance, noise)
    seconds = _shrunk(
        squares, counts, second, 2 * variance * (second.clip(0, 1) + pooled**2), noise
    )
    # What is left of the noise in the means must not show again in the spreads.
    spreads = np.sqrt((seconds - (pooled if noise else means) ** 2).clip(0, 1))
    return Mixtures(counts / counts.sum(axis=1, keepdims=True), np.concatenate([means, spreads], 2))


def _shrunk(
    sums: np.ndarray, counts: np.ndarray, pooled: np.ndarray, variance: np.ndarray, noise: float
) -> np.ndarray:
    """Empirical Bayes: a mean moves toward the federation's, by the share of it that is error."""
    n = counts[..., None].clip(min=1)
    deviation, trust = sums / n - pooled, np.broadcast_to(counts[..., None] ** 2, sums.shape)
    error = variance / n + (noise / n) ** 2
    between = max(0.0, (trust * (deviation**2 - error)).sum() / max(trust.sum(), 1e-30))
    return pooled + deviation * (counts[..., None] >= 1) * between / (between + error + 1e-30)


def distances(clients: Mixtures, penalty: float) -> np.ndarray:
    """Return the cost of moving one client's rows onto another's.

    Mass stays within its class where it can, and the rest is spread in proportion, at `penalty`
    more. That plan is the optimal one for two classes, and near it when the penalty is large.
    """
    shares, points = clients
    norms = np.square(points).sum(axis=2)
    costs = np.zeros((len(shares), len(shares)))
    for i, (share, point) in enumerate(zip(shares, points, strict=True)):
        stays = np.minimum(share, shares[:i])
        sent, taken = share - stays, shares[:i] - stays
        moved = sent.sum(axis=1)
        kept = (stays * np.square(points[:i] - point).sum(axis=2)).sum(axis=1)
        origin, target = (
            np.einsum("jc,cd->jd", sent, point),
            np.einsum("jc,jcd->jd", taken, points[:i]),
        )
        cross = (origin * target).sum(axis=1) / moved.clip(min=1e-12)
        carried = (sent * norms[i] + taken * norms[:i]).sum(axis=1) - 2 * cross
        costs[i, :i] = kept + carried.clip(min=0) + penalty * moved
    return costs + costs.T


def feature_distances(clients: Mixtures) -> np.ndarray:
    """Return the mean cost between two clients' rows of the same class, whatever their mixes of classes."""
    shares, points = clients
    costs = np.zeros((len(shares), len(shares)))
    for i, (share, point) in enumerate(zip(shares, points, strict=True)):
        common = np.minimum(share, shares[:i])
        summed = (common * np.square(points[:i] - point).sum(axis=2)).sum(axis=1)
        costs[i, :i] = summed / common.sum(axis=1).clip(min=1e-12)
    return costs + costs.T


def over_median(distance: np.ndarray, least: float) -> np.ndarray:
    """Divide distances by their median, or by `least` if that is larger.

    Without a `least` divisor, clients that differ only by chance would seem far apart.
    """
    apart = distance[distance > 0]
    return distance / max(least, np.median(apart)) if len(apart) else distance


def find_domains(clients: Mixtures) -> np.ndarray:
    """Return a label for each client, by how its classes look, whatever its mix of them.

    Two clients are alike if their class means depart from the federation's in the same direction.
    """
    shares, points = clients.shares[..., None], clients.points
    means = points[..., : points.shape[2] // 2]
    pooled = (shares * means).sum(axis=0) / shares.sum(axis=0).clip(min=1e-12)
    departures = ((means - pooled) * np.sqrt(shares)).reshape(len(means), -1)
    if np.square(departures).sum(axis=1).mean() < _LEAST_DEPARTURE:
        return np.zeros(len(means), dtype=int)
    departures /= np.linalg.norm(departures, axis=1, keepdims=True).clip(min=1e-6)
    distance = (1 - departures @ departures.T).clip(min=0) * (1 - np.eye(len(means)))
    if best_cut(distance).silhouette <= _CONVINCING_DOMAINS:
        return np.zeros(len(means), dtype=int)
    # Noise adds about as much to every distance, which would hide the gap between near domains.
    floor = distance[np.triu_indices(len(means), 1)].min()
    return best_cut((distance - floor).clip(min=0)).labels


def find_clusters(distance: np.ndarray) -> np.ndarray:
    """Return a label for each client: the cut with the best silhouette, if that is convincing."""
    labels, silhouette = best_cut(distance)
    return labels * (silhouette > _CONVINCING)


def affinities(distance: np.ndarray, rows: np.ndarray, tau: float) -> np.ndarray:
    """Return aᵢⱼ ∝ nⱼ·exp(−Dᵢⱼ / τ), with rows that sum to 1."""
    return softmax(np.log(rows) - distance / tau, axis=1) if tau else np.eye(len(rows))


def two_level(affinity: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return each client's weights for the others' models.

    A client's own cluster counts by affinity. Any other counts as its mean, by its affinity mass.
    """
    same = labels[:, None] == labels
    mass = np.stack([affinity[:, labels == k].sum(axis=1) for k in range(labels.max() + 1)], axis=1)
    return np.where(same, affinity, mass[:, labels] * rows / (same * rows).sum(axis=1))
