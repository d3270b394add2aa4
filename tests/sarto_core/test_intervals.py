import numpy as np
import pytest
from scipy import stats
from scipy.special import logit

from sarto_core.evaluation.intervals import calibration_bins, gain_between
from sarto_core.tasks.base import Predictions
from tests import toys


def model(margins):
    return Predictions(np.stack([np.zeros(len(margins)), margins], axis=1))


def schema(metric, classes=2, **values):
    return toys.schema(classes=classes).model_copy(update={"metric": metric, **values})


def gain_of(wins, losses, rows):
    ours, theirs = np.ones(rows), np.ones(rows)
    theirs[:wins], ours[wins : wins + losses] = -1, -1
    return gain_between(model(ours), model(theirs), np.ones(rows, int), schema("accuracy"))


def test_accuracy_has_the_interval_of_bonett_and_price():
    gain = gain_of(wins=14, losses=4, rows=98)
    margin = 1.959964 * np.sqrt((0.15 + 0.05 - 0.1**2) / 100)
    assert (gain.value, gain.low, gain.high) == pytest.approx((10 / 98, 0.1 - margin, 0.1 + margin))


def test_a_few_wins_are_not_a_clear_gain_as_by_the_sign_test():
    assert gain_of(3, 0, 3).low < 0
    assert gain_of(5, 0, 200).low < 0 < gain_of(6, 0, 200).low


def test_finding_two_positives_among_many_rows_proves_nothing():
    y = np.array([1, 1] + [0] * 500)
    gain = gain_between(model(y - 0.5), model(-np.ones(502)), y, schema("balanced_accuracy"))
    assert gain.low < 0
    assert gain.value == 0.5


def test_errors_have_the_paired_t_interval_in_the_targets_units():
    ours, theirs, y = np.random.default_rng(0).normal(size=(3, 30))
    models = [Predictions(outputs[:, None]) for outputs in (ours, theirs)]
    gain = gain_between(*models, y, schema("mae", 0, target_std=7.0))
    paired = stats.ttest_rel(7 * abs(theirs - y), 7 * abs(ours - y))
    assert (gain.low, gain.high) == pytest.approx(tuple(paired.confidence_interval()))
    gain = gain_between(*models, y, schema("rmse", 0, target_std=7.0))
    squared = stats.ttest_rel((theirs - y) ** 2, (ours - y) ** 2).confidence_interval()
    assert gain.value == pytest.approx(
        7 * (np.mean((theirs - y) ** 2) ** 0.5 - np.mean((ours - y) ** 2) ** 0.5)
    )
    assert gain.low / gain.high == pytest.approx(squared.low / squared.high)
    assert (gain.low + gain.high) / 2 == pytest.approx(gain.value)


@pytest.mark.parametrize("metric", ["balanced_accuracy", "sensitivity", "auroc", "auprc"])
@pytest.mark.slow
def test_equally_good_models_are_seldom_told_apart_and_a_better_one_is(metric):
    random, y = np.random.default_rng(0), (np.arange(150) % 10 == 0).astype(int)

    def noisy(y, signal):
        return model(signal * (y - 0.5) + random.normal(size=len(y)))

    gains = [gain_between(noisy(y, 1.5), noisy(y, 1.5), y, schema(metric)) for _ in range(100)]
    assert sum(gain.low > 0 or gain.high < 0 for gain in gains) <= 10
    y = np.tile(y, 10)
    assert gain_between(noisy(y, 2.5), noisy(y, 0.5), y, schema(metric)).low > 0


def test_too_few_positives_give_no_interval_and_one_class_no_gain():
    y, ours, theirs = np.array([1] * 4 + [0] * 16), model(-np.arange(20.0)), model(np.zeros(20))
    gain = gain_between(ours, theirs, y, schema("auroc"))
    assert (gain.value, gain.low, gain.high) == (0.5, None, None)
    assert gain_between(ours, theirs, 0 * y, schema("auroc")) is None


def test_calibration_bins_never_hold_fewer_than_ten_rows():
    y = np.array([1] * 6 + [0] * 4 + [1] + [0] * 9)
    margins = logit(np.repeat([0.8, 0.2], 10))
    bins = calibration_bins(model(margins), y, schema("accuracy"))
    found = [[entry.rows, entry.predicted, entry.observed] for entry in bins]
    np.testing.assert_allclose(found, [[10, 0.2, 0.1], [10, 0.8, 0.6]])
    assert calibration_bins(model(margins[:9]), y[:9], schema("accuracy")) == []


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "auroc", "loss"])
def test_ten_like_visits_of_each_patient_prove_no_more_than_one(metric):
    ours, theirs, y = np.random.default_rng(0).normal(size=(3, 40))
    y = (y > 0).astype(int)
    once = gain_between(model(ours + y), model(theirs), y, schema(metric))
    tenfold = model(np.repeat(ours + y, 10)), model(np.repeat(theirs, 10)), np.repeat(y, 10)
    grouped = gain_between(*tenfold, schema(metric), np.repeat(np.arange(40), 10))
    assert (grouped.low, grouped.high) == pytest.approx((once.low, once.high))
    by_row = gain_between(*tenfold, schema(metric))
    assert by_row.high - by_row.low < (once.high - once.low) / 2


def test_folds_add_a_margin_for_the_luck_of_fitting():
    y, schema = np.ones(100, dtype=int), toys.schema(classes=2)
    new, old = (model(np.full(100, np.log(odds))) for odds in (3, 1))
    folded = schema.model_copy(update={"metric": "log_loss", "cross_validated": True})
    gain = gain_between(new, old, y, folded)
    assert (gain.low, gain.high) == pytest.approx(np.log(1.5) + np.array([-0.035, 0.035]))
