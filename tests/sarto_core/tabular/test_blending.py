import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sarto_core.tabular.blending import blend_terms, client_blend, federation_blend
from sarto_core.tabular.folds import assign_folds
from sarto_core.tabular.forest import fit_forest
from sarto_core.tasks.families import Binomial, Gaussian
from tests.fitters import problem_of, rows_of

PROBLEM = problem_of(Gaussian(), 1, folds=3)


def terms(weights, rows, seed=0, spoil=None, noise=1):
    random = np.random.default_rng(seed)
    margins = random.normal(size=(3, rows, 1))
    y = np.tensordot(weights, margins, 1)[:, 0] + noise * random.normal(size=rows)
    y[np.arange(rows) % 3 == spoil] *= -1
    return blend_terms(Gaussian(), rows_of(PROBLEM, margins[0], y), np.zeros(1), margins)


def test_many_rows_set_the_weights_and_none_is_negative():
    found = federation_blend(Gaussian(), terms([0.9, 0.3, -0.5], 100_000))["weights"]
    np.testing.assert_allclose(found[-1], [0.9, 0.3, 0], atol=0.015)


def test_a_part_that_leaves_no_noise_takes_all_the_weight():
    found = federation_blend(Gaussian(), terms([1, 0, 0], 30, noise=0))["weights"]
    np.testing.assert_allclose(found[-1], [1, 0, 0], atol=1e-6)


def test_a_client_moves_toward_its_own_weights_by_its_rows():
    # A prior of 0.07 beside a noise of 1 is worth 204 rows.
    federation = federation_blend(Gaussian(), terms([1, 0, 0], 200_000))
    few, as_many_as_the_prior = (
        client_blend(terms([0, 1, 0], n, 1, noise=0), federation) for n in (1, 204)
    )
    np.testing.assert_allclose(few[-1], [1, 0, 0], atol=0.05)
    np.testing.assert_allclose(as_many_as_the_prior[-1], [0.5, 0.5, 0], atol=0.1)


def test_a_fold_does_not_set_the_weights_that_predict_it():
    clean, spoilt = (
        federation_blend(Gaussian(), terms([1, 0, 0], 900, 0, f))["weights"] for f in (None, 1)
    )
    np.testing.assert_allclose(clean[1], spoilt[1], atol=1e-12)
    assert np.abs(clean - spoilt)[[0, 2, 3], 0].min() > 0.2


def test_the_forest_predicts_a_fold_without_it():
    problem, random = problem_of(Binomial(), 5, folds=4), np.random.default_rng(0)
    x, noise = random.normal(size=(800, 5)), random.integers(2, size=800)
    learnt, guessed = (
        fit_forest(problem, rows_of(problem, x, y)) for y in (1 * (x[:, 0] > 0), noise)
    )
    assert np.mean((learnt.margins[:, 0] > 0) == (x[:, 0] > 0)) > 0.95
    assert np.mean((guessed.margins[:, 0] > 0) == noise) < 0.56


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 15)), min_size=1), st.integers(2, 6))
def test_folds_share_out_each_class_and_keep_groups_whole(rows, folds):
    (classes, groups), random = np.array(rows).T, np.random.default_rng(0)
    fold = assign_folds(classes, None, folds, random)
    assert all(np.ptp(np.bincount(fold[classes == c], minlength=folds)) <= 1 for c in range(3))
    fold = assign_folds(classes, groups, folds, random)
    assert len(set(zip(groups, fold, strict=True))) == len(set(groups))
