"""Measures of validation and of survival, against other libraries and values worked out by hand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given
from hypothesis import strategies as st
from lifelines.utils import concordance_index
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, roc_auc_score
from statsmodels.stats.meta_analysis import combine_effects

from sarto_core.evaluation.validation import combine
from sarto_core.tasks.count import NegativeBinomial, Poisson
from sarto_core.tasks.measures import INTERCEPT, SLOPE, measure_events
from sarto_core.tasks.survival import Survival
from sarto_core.tasks.survival.cox import Cox
from sarto_core.tasks.survival.scores import baseline_hazard, brier_terms, concordance


def error_of(measured):
    return np.linalg.norm(measured.influence)


def lives(rows=120, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 2))
    time = np.ceil(random.exponential(8 / np.exp(x[:, 0])))
    return x, time, random.random(rows) < 0.7


def test_discrimination_and_calibration_have_the_textbooks_errors():
    random = np.random.default_rng(0)
    margins = random.normal(size=300).round(1)
    y = 1.0 * (random.random(300) < expit(0.7 * margins - 0.5))
    found = measure_events(margins[:, None], y[:, None])
    assert found["auroc"].value == pytest.approx(roc_auc_score(y, margins))
    assert found["brier"].value == pytest.approx(brier_score_loss(y, expit(margins)))
    wins = (1 + np.sign(margins[y == 1, None] - margins[y == 0])) / 2
    delong = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    assert error_of(found["auroc"]) == pytest.approx(delong**0.5)
    fits = {
        SLOPE: sm.GLM(y, sm.add_constant(margins), sm.families.Binomial()),
        INTERCEPT: sm.GLM(y, np.ones(300), sm.families.Binomial(), offset=margins),
    }
    for name, model in fits.items():
        fit = model.fit(tol=1e-12)
        assert (found[name].value, error_of(found[name])) == pytest.approx(
            (fit.params[-1], fit.bse[-1])
        )


def test_separated_outcomes_have_no_calibration_slope():
    margins = np.linspace(-1, 1, 20)[:, None]
    found = measure_events(margins, 1.0 * (margins > 0))
    assert found[SLOPE] is None
    assert found["auroc"].value == 1


@pytest.mark.parametrize("values", [[0.6, 0.72, 0.85, 0.9, 0.78], [0.8, 0.81, 0.79, 0.8, 0.8]])
def test_sites_are_combined_by_random_effects_on_the_logit_scale(values):
    values, errors = np.array(values), np.array([0.05, 0.03, 0.02, 0.04, 0.01])
    clients = [
        {"honest": True, "estimates": {"auroc": {"value": value, "se": error}}}
        for value, error in zip(values, errors, strict=True)
    ]
    ours = combine([*clients, clients[0] | {"honest": False}])["auroc"]
    variances = (errors / values / (1 - values)) ** 2
    theirs = combine_effects(logit(values), variances, method_re="pm", atol=1e-12, maxiter=999)
    margin = stats.t.ppf(0.975, 4) * max(theirs.sd_eff_w_re, theirs.sd_eff_w_re_hksj)
    reach = stats.t.ppf(0.975, 3) * np.sqrt(theirs.sd_eff_w_re**2 + theirs.tau2)
    expected = expit(theirs.mean_effect_re + np.array([0, -margin, margin, -reach]))
    assert [ours[key] for key in ("value", "low", "high", "new_low")] == pytest.approx(expected)
    assert (ours["tau"] ** 2, ours["i2"]) == pytest.approx((theirs.tau2, max(theirs.i2, 0)))


@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.integers(0, 6), st.booleans()), min_size=1, max_size=40
    )
)
def test_the_c_index_is_that_of_lifelines_whatever_is_tied(rows):
    risk, time, event = map(np.array, zip(*rows, strict=True))
    try:
        expected = concordance_index(time, -risk, event)
    except ZeroDivisionError:
        assert concordance(risk, time, event) is None
    else:
        assert concordance(risk, time, event).value == pytest.approx(expected)


def test_the_error_of_the_c_index_is_about_the_jackknifes():
    x, time, event = lives()
    others = (np.arange(120) != row for row in range(120))
    without = [concordance_index(time[kept], -x[kept, 0], event[kept]) for kept in others]
    jackknife = np.std(without) * np.sqrt(119)
    assert error_of(concordance(x[:, 0], time, event)) == pytest.approx(jackknife, rel=0.04)


def test_a_censored_row_hands_its_weight_to_those_that_outlive_it():
    time, event = np.array([1.0, 2, 3, 5]), np.array([True, False, True, False])
    terms = brier_terms(np.array([0.8, 0.5, 0.6, 0.1]), time, event, at=4)
    assert terms == pytest.approx([0.2**2, 0, 1.5 * 0.4**2, 1.5 * 0.1**2])


def test_the_baseline_hazard_is_breslows():
    time, event = np.array([1.0, 2, 2, 3]), np.array([True, True, True, False])
    found = baseline_hazard(np.log([1, 2, 3, 4]), time, event)
    np.testing.assert_allclose(found, [(1, 0.1), (2, 0.1 + 2 / 9), (3, 0.1 + 2 / 9)])


def test_coxs_loss_and_derivatives_are_efrons():
    x, time, event = lives()
    beta, cox, theirs = np.array([0.6, -0.3]), Cox(), sm.PHReg(time, x, event, ties="efron")
    margins, response = (x @ beta)[:, None], cox.response(np.column_stack([time, event]))
    gradient, curvature = cox.derivatives(margins, response)
    assert cox.loss(margins, response).sum() == pytest.approx(-theirs.loglike(beta))
    np.testing.assert_allclose(x.T @ gradient[:, 0], -theirs.score(beta))
    np.testing.assert_allclose(cox.hessian(x, margins, response), -theirs.hessian(beta))
    np.testing.assert_allclose(
        curvature[:, 0], cox.hessian(np.eye(120), margins, response).diagonal(), atol=1e-12
    )


def test_a_networks_survival_loss_is_breslows_for_each_event():
    x, time, event = lives()
    loss = Survival(None).torch_loss(torch.device("cpu"))
    found = loss(torch.tensor(x[:, :1]), torch.tensor(np.column_stack([time, event]))).mean()
    theirs = sm.PHReg(time, pd.DataFrame(x[:, :1]), event).loglike(np.ones(1))
    assert float(found) == pytest.approx(-theirs / event.sum(), rel=1e-5)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Poisson(), sm.families.Poisson()),
        (NegativeBinomial(0.7), sm.families.NegativeBinomial(alpha=0.7)),
    ],
)
def test_the_loss_of_a_count_is_half_its_deviance(ours, theirs):
    counts, usual, margins = np.array([0.0, 1, 7]), np.array([0.5, 2, 3]), np.array([0.3, -1, 0.2])
    losses = ours.loss(margins[:, None], np.column_stack([counts, usual]))
    np.testing.assert_allclose(2 * losses, theirs.resid_dev(counts, usual * np.exp(margins)) ** 2)
