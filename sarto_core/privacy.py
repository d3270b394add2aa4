"""What both sides know of differential privacy: a client's account of it."""

import logging
import warnings
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from importlib import import_module
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sarto_core.config.fields import StrictModel
from sarto_core.errors import UserError

Epsilon = Annotated[float, Field(ge=0, le=1e12)]


class Spent(StrictModel):
    """The privacy that a client has spent."""

    epsilon: Epsilon
    """Of all the runs that the client's ledger knows."""
    epsilon_of_run: Epsilon
    delta: Annotated[float, Field(gt=0, lt=1)]
    noise: Epsilon | None
    steps: Annotated[int, Field(ge=0)]


def coverage(clients: Iterable[Mapping[str, Any]]) -> str:
    """Say what ε covers, given the clients' entries in a run's results."""
    if all(client["chosen"] is None for client in clients):
        return (
            "ε covers each row, in all that the sites sent, so their row counts are approximate. "
            "Each site has its scores and its final model in its own report."
        )
    return (
        "ε covers each training row, in everything trained on it that left the client. It does not "
        "cover the scores and the choice of models shown here, or a simulation's exact row counts."
    )


Spending = tuple[float, float, int]
"""A noise level, a sampling rate, and the steps taken with them."""
_MOST_NOISE = 1e6


@cache
def load_opacus() -> None:
    """Import Opacus, without the handler that it would give the root logger."""
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)
    try:
        import_module("opacus")
    finally:
        root.removeHandler(placeholder)


def epsilon_of(spendings: Iterable[Spending], delta: float) -> float:
    """Return the ε of some Gaussian mechanisms together, by Rényi accounting."""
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
def noise_for(
    epsilon: float, delta: float, rate: float, steps: int, beside: tuple[Spending, ...] = ()
) -> float:
    """Return the noise at which `steps` steps and `beside` spend at most `epsilon`, to within 1%."""

    def spent(noise: float) -> float:
        return epsilon_of([(noise, rate, max(steps, 1)), *beside], delta)

    too_little, enough = 0.0, 4.0
    while spent(enough) > epsilon:
        too_little, enough = enough, 2 * enough
        if enough > _MOST_NOISE:
            raise UserError(
                f"No noise gives privacy.epsilon={epsilon:g} at privacy.delta={delta:g}. Raise one."
            )
    while spent(enough) < 0.99 * epsilon:
        middle = (too_little + enough) / 2
        too_little, enough = (middle, enough) if spent(middle) > epsilon else (too_little, middle)
    return enough


@lru_cache(maxsize=4096)
def _rdp_of_a_step(noise: float, rate: float) -> np.ndarray:
    load_opacus()
    from opacus.accountants import RDPAccountant
    from opacus.accountants.analysis.rdp import compute_rdp

    orders = RDPAccountant.DEFAULT_ALPHAS
    return np.asarray(compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=orders))
