"""The accountant, against the Gaussian mechanism's closed form and against Opacus."""

import math

import pytest
from opacus.accountants import PRVAccountant, RDPAccountant
from scipy.stats import norm

from sarto_core.accounting import epsilon_of, noise_for


def by_opacus(kind, spendings, delta):
    accountant = kind()
    accountant.history = spendings
    return accountant.get_epsilon(delta)


@pytest.mark.parametrize(("noise", "steps"), [(3.73, 1), (20, 21), (0.6, 3), (400, 1)])
def test_without_sampling_it_is_the_exact_curve(noise, steps):
    """Balle and Wang (2018), theorem 8."""
    epsilon, mu = epsilon_of([(noise, 1.0, steps)], 1e-5), math.sqrt(steps) / noise
    delta = norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
    assert 0.98e-5 < delta <= 1e-5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "spendings", [[(1.0, 0.05, 20)], [(1.0, 0.05, 1000)], [(1.4, 0.1, 120), (7.0, 1.0, 1)]]
)
def test_with_sampling_it_lies_within_the_error_of_the_prv_accountant(spendings):
    upper = by_opacus(PRVAccountant, spendings, 1e-5)  # at most 0.02 above the true ε
    assert upper - 0.02 < epsilon_of(spendings, 1e-5) < upper
    assert epsilon_of(spendings, 1e-5) < 0.93 * by_opacus(RDPAccountant, spendings, 1e-5)


def test_a_delta_beyond_the_grid_takes_the_renyi_bound():
    spendings = [(1.0, 0.05, 20)]
    assert epsilon_of(spendings, 1e-12) == by_opacus(RDPAccountant, spendings, 1e-12)


@pytest.mark.parametrize("epsilon", [0.2, 3, 50])
def test_the_noise_uses_the_budget_and_no_more(epsilon):
    noise = noise_for(epsilon, 1e-5, 0.1, 100)
    assert 0.995 * epsilon <= epsilon_of([(noise, 0.1, 100)], 1e-5) <= epsilon
