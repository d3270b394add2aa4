"""The schema's statistics where `data.schema` gives only public ranges. They can take noise.

A value is held within its range, and becomes z in −1 to 1. A row adds 1, z and 2z² − 1 to its column's
terms, so with k columns it moves them by at most √(3k).
"""

import math
from collections.abc import Mapping

import numpy as np

from sarto_core.config.tables import DeclaredSchema, Range
from sarto_core.data.schema import Schema

TERMS = 3
BUDGET_SHARE = 0.1
"""Of a private run's budget, in the terms in which Gaussian mechanisms add up."""


def ranges_of(declared: DeclaredSchema | None) -> dict[str | None, Range]:
    """Return the range of each column that has one, and the target's under `None`."""
    if declared is None:
        return {}
    ranges = {name: getattr(feature, "range", None) for name, feature in declared.features.items()}
    return {name: ends for name, ends in [*ranges.items(), (None, declared.target_range)] if ends}


def range_terms(values: np.ndarray, ends: Range) -> np.ndarray:
    """Return one column's terms."""
    low, high = ends
    z = (2 * (values[~np.isnan(values)].clip(low, high) - low) / (high - low)) - 1
    return np.array([len(z), z.sum(), (2 * z**2 - 1).sum()])


def with_range_totals(
    draft: Schema, ranges: Mapping[str | None, Range], totals: np.ndarray, noise: float
) -> Schema:
    """Return the schema with the scales that the totals give. `noise` is each total's deviation.

    As the noise grows, a mean goes to the middle of its range, and a deviation to a quarter of it.
    """
    features, changes = dict(getattr(draft.inputs, "features", {})), {}
    for (name, (low, high)), (count, first, second) in zip(ranges.items(), totals, strict=True):
        if count < 1:
            continue
        error = (noise / count) ** 2
        mean = float(np.clip(first / count / (1 + error / 0.25), -1, 1))
        variance = np.clip((second / count + 1) / 2 - mean**2, math.sqrt(error), 1)
        variance += (0.25 - variance) * error / (error + 0.05)
        half = (high - low) / 2
        centre, std = low + half * (1 + mean), half * (math.sqrt(variance) or 0.5)
        if name is None:
            changes = {"target_mean": centre, "target_std": std}
        else:
            features[name] = features[name].model_copy(update={"mean": centre, "std": std})
    inputs = draft.inputs.model_copy(update={"features": features})
    return draft.model_copy(update={"inputs": inputs, **changes})
