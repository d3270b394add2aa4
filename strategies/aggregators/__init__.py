"""Rules that make one model of many. A rule is a function on a matrix with a row for each client."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from sarto_core.config.defences import Aggregator as Settings
from sarto_core.config.defences import Mean, Robust
from strategies.aggregators.coordinates import mean, median, trimmed_mean
from strategies.aggregators.distances import (
    distances_to,
    geometric_median,
    krum_ranking,
    mean_of,
    mix_neighbours,
    squared_distances,
)
from strategies.aggregators.updates import Matrix

_FAR_OFF = 3.0
"""An update lies far off at this many times the median distance from the result."""


class Aggregate(NamedTuple):
    """A rule's result, with the rows that it left out or found far off."""

    update: torch.Tensor
    left_out: Sequence[int] = ()
    far_off: Sequence[int] = ()


Aggregator = Callable[[Matrix, Sequence[int]], Aggregate]
"""From a clients × numbers matrix of updates, and the clients' training rows."""


def aggregator_for(settings: Settings) -> Aggregator:
    """Return the rule that the settings name."""
    if isinstance(settings, Mean):
        return lambda updates, rows: Aggregate(mean(updates, rows, settings.cap))
    return partial(_robust, settings)


def _robust(settings: Robust, updates: Matrix, rows: Sequence[int]) -> Aggregate:
    """Row counts are ignored: a hostile client could claim any."""
    f = settings.f_among(len(updates))
    mixed = mix_neighbours(updates, f) if settings.nnm else updates
    left_out: list[int] = []
    distances = None
    match settings.name:
        case "trimmed_mean":
            result = trimmed_mean(mixed, f)
        case "geometric_median":
            result = geometric_median(mixed)
        case "krum" | "multi_krum" if len(updates) >= 3:
            # Blanchard et al., 2017. (0, 1, 2, 4, 9, 10, 12) with f = 2 gives 2, and 3.2.
            apart = squared_distances(mixed)
            order, kept = krum_ranking(apart, f), 1 if settings.name == "krum" else len(updates) - f
            distances = np.sqrt(apart[order[0]]) if kept == 1 and not settings.nnm else None
            result, left_out = mean_of(mixed, order[:kept]), sorted(order[kept:])
        case _:  # also Krum, in a round that has lost all but two of its clients
            result = median(mixed)
    if distances is None:
        distances = distances_to(result, updates)
    far_off = np.flatnonzero(distances > _FAR_OFF * np.median(distances)).tolist()
    return Aggregate(result, left_out, far_off)
