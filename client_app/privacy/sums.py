"""Releases a table's bounded sums with Gaussian noise: the GLM's terms, and the schema's statistics."""

import math
from typing import Any

import numpy as np

from client_app.passes import Trained
from client_app.privacy.ledger import STATISTICS, Ledger, PlannedPass
from client_app.privacy.mechanism import Mechanism
from client_app.privacy.randomness import SecureRandom
from sarto_core.accounting import noise_for
from sarto_core.config.defences import DpSgd
from sarto_core.data.merging.ranges import BUDGET_SHARE


def noised_term(
    exact: np.ndarray, ledger: Ledger, privacy: DpSgd, asked: PlannedPass
) -> tuple[np.ndarray, float] | None:
    """Return a sum with noise, and that noise's deviation. It costs as much as `asked.steps` steps.

    No row moves `exact` by more than 1. The result is `None` once the budget is spent.
    """

    def add_noise(mechanism: Mechanism) -> Trained:
        noise = mechanism.noise / math.sqrt(asked.steps)
        noised: dict[str, Any] = {
            "sum": SecureRandom().noised(exact, noise),
            "noise": np.array(noise),
        }
        return Trained(noised, {}, 0, 0, 1, 0, False)

    released = ledger.release(asked, privacy, add_noise)
    if released is None:
        return None
    return np.asarray(released.weights["sum"]), released.weights["noise"].item()


def noised_statistics(
    exact: np.ndarray, ledger: Ledger, privacy: DpSgd
) -> dict[str, np.ndarray] | None:
    """Return the terms of `ranges` with noise, and its variance. `None` at the site's limit."""
    noise = noise_for(privacy.epsilon, privacy.delta, 1.0, 1) / math.sqrt(BUDGET_SHARE)
    sensitivity, terms = math.sqrt(exact.size), {"terms": exact}
    noised = ledger.release_summary(terms, sensitivity, noise, STATISTICS, privacy.shared_by)
    variance = np.array((noise * sensitivity) ** 2 / (privacy.shared_by or 1))
    return None if noised is None else {"terms": noised["terms"], "variance": variance}
