"""From steps taken to ε, and back from ε to a noise level, by Opacus's RDP accountant."""

import warnings
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from sarto_core.errors import UserError

Spending = tuple[float, float, int]
"""A noise level, a sampling rate, and the steps taken with them."""


def epsilon_of(spendings: Iterable[Spending], delta: float) -> float:
    parts = [steps * _rdp_of_a_step(noise, rate) for noise, rate, steps in spendings if steps]
    if not parts:
        return 0.0
    from opacus.accountants import RDPAccountant
    from opacus.accountants.analysis.rdp import get_privacy_spent

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order is")  # the bound holds, if less tightly
        orders = RDPAccountant.DEFAULT_ALPHAS
        return float(get_privacy_spent(orders=orders, rdp=sum(parts), delta=delta)[0])


@lru_cache(maxsize=4096)
def noise_for(epsilon: float, delta: float, rate: float, steps: int) -> float:
    """Enough that `steps` steps spend at most `epsilon`, and within 1% of it."""
    from opacus.accountants.utils import get_noise_multiplier

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order is")
        try:
            return get_noise_multiplier(
                target_epsilon=epsilon,
                target_delta=delta,
                sample_rate=rate,
                steps=steps,
                accountant="rdp",
                epsilon_tolerance=epsilon / 100,
            )
        except ValueError as error:
            raise UserError(
                f"No noise gives privacy.epsilon={epsilon:g} at privacy.delta={delta:g}. Raise one."
            ) from error


@lru_cache(maxsize=4096)
def _rdp_of_a_step(noise: float, rate: float) -> np.ndarray:
    from opacus.accountants import RDPAccountant
    from opacus.accountants.analysis.rdp import compute_rdp

    orders = RDPAccountant.DEFAULT_ALPHAS
    return np.asarray(compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=orders))
