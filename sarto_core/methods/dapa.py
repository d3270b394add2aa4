"""What both sides of DAPA know of a sketch: its classes, its sensitivity and its budget."""

import math
from statistics import NormalDist
from typing import NamedTuple

from sarto_core.accounting import noise_for
from sarto_core.config import Config
from sarto_core.config.defences import DpSgd
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError

TARGET_EDGES = tuple(NormalDist().inv_cdf(fifth / 5) for fifth in range(1, 5))
"""A standardised target falls into five bins, which stand in for classes."""
_EPSILON, _DELTA = 4.0, 1e-5


class Budget(NamedTuple):
    """The ε and δ that a sketch may spend."""

    epsilon: float
    delta: float


def sketch_classes(schema: Schema) -> int:
    """Return the number of a sketch's classes. A numeric target is cut into bins."""
    return len(schema.classes) or len(TARGET_EDGES) + 1


def sketch_sensitivity(config: Config) -> float:
    """Return the most that one row can change a sketch, in the L2 norm.

    A row adds 1 to a count, a vector of norm 1 to a sum, and its squares, of norm at most 1.
    """
    return math.sqrt(3) if config.algorithm.settings["features"] else 1.0


def sketch_noise(config: Config) -> float:
    """Return the multiple of the sensitivity that each release of a sketch gets as noise."""
    budget = sketch_budget(config)
    return noise_for(*budget, 1.0, config.algorithm.settings["sketches"]) if budget else 0.0


def sketch_budget(config: Config) -> Budget | None:
    """Return a sketch's budget, or `None` if it is exact. Under DP-SGD it is part of the run's."""
    asked, privacy = config.algorithm.settings["epsilon"], config.privacy
    if not isinstance(privacy, DpSgd):
        return (
            None
            if asked in (None, "none")
            else Budget(_EPSILON if asked == "auto" else asked, _DELTA)
        )
    if asked == "auto":
        return Budget(min(_EPSILON, 0.6 * privacy.epsilon), privacy.delta)
    if asked in (None, "none") or asked > 0.9 * privacy.epsilon:
        raise UserError(
            f"privacy.epsilon={privacy.epsilon:g} covers the sketch and the weights together, so "
            f"algorithm.epsilon can be at most {0.9 * privacy.epsilon:g}. Lower it, or leave it out."
        )
    return Budget(asked, privacy.delta)
