"""The ε of Gaussian mechanisms on Poisson samples, from their privacy loss distributions.

Each loss is spread over the two nearest points of a grid, in the way that can only raise δ (Doroshenko
et al., 2022), and losses are added by FFT (Koskela, Jälkö and Honkela, 2020). The result is an upper
bound within about 0.1% of the true ε. Rényi accounting gives some 10% more, and serves for the δ and ε
that floating point puts out of the grid's reach.
"""

import logging
import math
import warnings
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib import import_module

import numpy as np

from sarto_core.errors import UserError

Spending = tuple[float, float, int]
"""A noise level, a sampling rate, and the steps taken with them."""
_POINTS = 1 << 15
_WIDEST, _LEAST_DELTA = 512, 1e-9
_MOST_NOISE = 1e6


def epsilon_of(spendings: Iterable[Spending], delta: float) -> float:
    """Return the ε of some Gaussian mechanisms together, for a row that is added or removed."""
    steps_by_kind: Counter[tuple[float, float]] = Counter()
    precision = 0.0
    for noise, rate, steps in spendings:
        if rate < 1:
            steps_by_kind[noise, rate] += steps
        else:  # without sampling, Gaussian mechanisms add up to one
            precision += steps / noise**2
    merged = [(noise, rate, steps) for (noise, rate), steps in steps_by_kind.items() if steps]
    merged += [(precision**-0.5, 1.0, 1)] if precision else []
    return _epsilon(tuple(merged), delta) if merged else 0.0


@lru_cache(maxsize=4096)
def noise_for(
    epsilon: float, delta: float, rate: float, steps: int, beside: tuple[Spending, ...] = ()
) -> float:
    """Return the noise at which `steps` steps and `beside` spend at most `epsilon`, to within 0.5%."""

    def spent(noise: float) -> float:
        return epsilon_of([(noise, rate, max(steps, 1)), *beside], delta)

    too_little, enough = 0.0, 4.0
    while spent(enough) > epsilon:
        too_little, enough = enough, 2 * enough
        if enough > _MOST_NOISE:
            raise UserError(
                f"No noise gives privacy.epsilon={epsilon:g} at privacy.delta={delta:g}. Raise one."
            )
    while spent(enough) < 0.995 * epsilon and enough > 1.0001 * too_little:
        middle = (too_little + enough) / 2
        too_little, enough = (middle, enough) if spent(middle) > epsilon else (too_little, middle)
    return enough


@lru_cache(maxsize=4096)
def _epsilon(spendings: tuple[Spending, ...], delta: float) -> float:
    width = 2.0
    while width <= _WIDEST and delta >= _LEAST_DELTA:
        losses = (np.arange(_POINTS) - _POINTS // 2) * (2 * width / _POINTS)
        steps = [count for _, _, count in spendings]
        removing = [_one_step(noise, rate, losses) for noise, rate, _ in spendings]
        adding = [np.roll((masses * np.exp(-losses))[::-1], 1) for masses in removing]
        spills = [_off_the_grid(masses, steps, losses) for masses in (removing, adding)]
        if max(spills) < delta / 100:
            return max(
                _read_off(masses, steps, losses, delta - spill)
                for masses, spill in zip((removing, adding), spills, strict=True)
            )
        width *= 2
    return _renyi_epsilon(spendings, delta)


def _one_step(noise: float, rate: float, losses: np.ndarray) -> np.ndarray:
    """The chance of each loss, with the row in the data. What is missing from 1 is infinite loss."""
    from scipy.special import ndtr

    with np.errstate(divide="ignore"):
        excess = np.exp(losses) if rate == 1 else np.expm1(losses) + rate
        outputs = 0.5 + noise**2 * np.log(np.maximum(excess, 0) / rate)

    def between(mean: float) -> np.ndarray:
        z = (outputs - mean) / noise
        return np.where(z[1:] < 0, np.diff(ndtr(z)), -np.diff(ndtr(-z)))

    without = between(0)
    with_row = (1 - rate) * without + rate * between(1)
    upper = (with_row - np.exp(losses[:-1]) * without) / -np.expm1(losses[0] - losses[1])
    upper = upper.clip(0, with_row)
    masses = np.append(with_row - upper, 0) + np.append(0, upper)
    masses[0] = 0  # its mirror image is not on the grid
    return masses


def _off_the_grid(masses: list[np.ndarray], steps: list[int], losses: np.ndarray) -> float:
    """Bound the chance that a loss is infinite or, by Chernoff, that their sum leaves the grid."""
    infinite = sum(n * max(1 - mass.sum(), 1e-16) for mass, n in zip(masses, steps, strict=True))
    powers = np.array([1, 2, 4, 8, 16, 32, 64, 128, 512])[:, None]
    tilted = np.exp(powers * (losses / losses[-1]))
    moments = sum(n * np.log(tilted @ mass + 1e-300) for mass, n in zip(masses, steps, strict=True))
    return infinite + math.exp(min(0, np.min(moments - powers[:, 0])))


def _read_off(
    masses: list[np.ndarray], steps: list[int], losses: np.ndarray, delta: float
) -> float:
    """Find the least ε with δ(ε) = E[(1 − e^(ε − loss))₊] ≤ `delta`."""
    spectra = (np.fft.rfft(np.fft.ifftshift(m)) ** n for m, n in zip(masses, steps, strict=True))
    total, positive = np.fft.irfft(np.prod(list(spectra), axis=0)), losses[_POINTS // 2 :]
    chances = total[: len(positive)].clip(min=0)
    above, scaled = (np.cumsum(c[::-1])[::-1] for c in (chances, chances * np.exp(-positive)))
    first = int(np.argmax(above - np.exp(positive) * scaled <= delta))
    return max(0.0, math.log((above[first] - delta) / scaled[first])) if first else 0.0


@cache
def load_opacus() -> None:
    """Import Opacus, without the handler that it would give the root logger."""
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)
    try:
        import_module("opacus")
    finally:
        root.removeHandler(placeholder)


def _renyi_epsilon(spendings: tuple[Spending, ...], delta: float) -> float:
    load_opacus()
    from opacus.accountants import RDPAccountant

    accountant = RDPAccountant()
    accountant.history = list(spendings)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order is")  # the bound holds, if less tightly
        return float(accountant.get_epsilon(delta))
