import numpy as np
import pytest
import statsmodels.api as sm
from scipy.linalg import block_diag
from sklearn.linear_model import LogisticRegression

from sarto_core.errors import UserError
from sarto_core.tabular.glm import glm_fitter
from sarto_core.tabular.glm.effects import adapt_glm, glm_terms
from sarto_core.tabular.glm.quasi_newton import QuasiNewton
from sarto_core.tasks.families import Binomial, Gaussian, Multinomial
from tests.fitters import federate, problem_of, rows_of


def fitted(problem, tables, steps=140):
    fitter, clients = glm_fitter(problem), [rows_of(problem, *table) for table in tables]
    federate(fitter, glm_terms, clients, steps)
    return fitter, clients


def sites(count, rows, inputs, intercepts, slopes, seed=0):
    random = np.random.default_rng(seed)
    common = random.normal(size=inputs) / np.sqrt(inputs)
    for _ in range(count):
        x = random.normal(size=(rows, inputs)).astype(np.float32).astype(float)
        margin = x @ random.normal(common, slopes) + random.normal(0, intercepts)
        yield x, margin + random.logistic(size=rows)


def test_with_client_effects_it_is_the_pooled_penalised_fit():
    tables = [(x, 1 * (y > 0)) for x, y in sites(4, 150, 3, intercepts=1, slopes=0.7)]
    fitter, clients = fitted(problem_of(Binomial(), 3), tables)
    # A ridge of 1 on columns that are scaled by their priors' deviations is the same penalty.
    designs = [sm.add_constant(x) for x, _ in tables]
    shared, personal = fitter.penalties[0] ** -0.5, np.sqrt(fitter.variances[0])
    wide = np.hstack([np.vstack(designs) * shared, block_diag(*(x * personal for x in designs))])
    pooled = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    pooled.fit(wide, np.concatenate([y for _, y in tables]))
    ours = [adapt_glm(fitter.problem, rows, fitter.result(), True).margins for rows in clients]
    assert fitter.done and personal.min() > 0.2
    np.testing.assert_allclose(np.vstack(ours)[:, 0], pooled.decision_function(wide), atol=1e-6)


def test_the_spread_of_intercepts_is_that_of_a_mixed_model():
    tables = list(sites(30, 40, 2, intercepts=0.8, slopes=0))
    fitter, _ = fitted(problem_of(Gaussian(), 2, penalty=0, effects="intercept"), tables)
    x, y = map(np.concatenate, zip(*tables, strict=True))
    mixed = sm.MixedLM(y, sm.add_constant(x), np.repeat(np.arange(30), 40)).fit()
    assert fitter.details()["intercept_spread"] == pytest.approx(np.sqrt(mixed.cov_re[0, 0]), 0.01)
    np.testing.assert_allclose(fitter.coefficients[0, 0], mixed.fe_params, atol=1e-3)


@pytest.mark.parametrize(("slopes", "low", "high"), [(0, 0, 0.08), (0.5, 0.4, 0.6)])
def test_the_data_chooses_how_far_slopes_may_differ(slopes, low, high):
    fitter, _ = fitted(problem_of(Gaussian(), 4), list(sites(20, 200, 4, 0.5, slopes)))
    assert low <= fitter.details()["slope_spread"] < high


def test_a_fit_never_sees_its_fold():
    problem, tables = problem_of(Gaussian(), 3, folds=3), list(sites(3, 60, 3, 1, 0.3))
    spoilt = [(x, np.where(np.arange(60) % 3 == 1, -y, y)) for x, y in tables]
    first, second = (fitted(problem, each, steps=4)[0].coefficients for each in (tables, spoilt))
    np.testing.assert_array_equal(first[1], second[1])
    assert np.abs(first - second)[[0, 2, 3]].max(axis=2).min() > 0.1


def test_separation_is_named_and_a_penalty_ends_it():
    tables = [(x, 1 * (x[:, 1] > 0)) for x, _ in sites(2, 50, 2, 0, 0)]
    plain, _ = fitted(problem_of(Binomial(), 2, penalty=0, effects="none"), tables)
    (warning,) = plain.warnings()
    assert "separated by" in warning and "x1" in warning
    penalised, _ = fitted(problem_of(Binomial(), 2), tables)
    assert penalised.done and not penalised.warnings()


def test_a_fit_that_is_cut_short_says_so():
    fitter, _ = fitted(problem_of(Gaussian(), 2), list(sites(3, 50, 2, 1, 1)), steps=2)
    assert fitter.warnings() == ["The linear model has not converged in 2 steps. Raise rounds."]


@pytest.mark.parametrize(("family", "inputs"), [(Binomial(), 2000), (Multinomial(3), 300)])
def test_thousands_of_coefficients_converge_to_the_pooled_fit(family, inputs):
    cuts = [0] if family.size == 1 else [-1, 1]
    tables = [(x, np.digitize(y, cuts)) for x, y in sites(3, 200, inputs, 0, 0)]
    fitter, _ = fitted(problem_of(family, inputs, penalty=50.0, effects="none"), tables)
    x, y = map(np.concatenate, zip(*tables, strict=True))
    pooled = LogisticRegression(C=1 / 50, tol=1e-10, max_iter=1000).fit(x, y)
    assert isinstance(fitter, QuasiNewton) and fitter.done
    np.testing.assert_allclose(fitter.result()["coefficients"][0, :, 1:], pooled.coef_, atol=1e-3)


def test_a_wide_model_lowers_its_penalty_while_held_out_rows_gain():
    tables = [(x, x[:, :20].sum(axis=1) + y / 10) for x, y in sites(3, 500, 700, 0, 0)]
    fitter, _ = fitted(problem_of(Gaussian(), 700, folds=3), tables)
    assert fitter.done and fitter.held_out < 0.5  # of a variance of 20


def test_a_model_past_the_limit_is_refused():
    with pytest.raises(UserError, match="300,000 coefficients, and the limit is 200,000"):
        glm_fitter(problem_of(Multinomial(1000), 299))
    with pytest.raises(UserError, match="effects=slopes takes 400"):
        glm_fitter(problem_of(Binomial(), 700, effects="slopes"))
