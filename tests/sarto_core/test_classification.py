import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn import metrics

from sarto_core.tasks import task_of
from sarto_core.tasks.base import Calibration, Predictions
from sarto_core.tasks.classification.calibration import log_probabilities, predicted_classes
from tests import toys

NO_ROWS = np.empty((0, 2)), np.empty(0, dtype=np.int64)


def binary(metric="balanced_accuracy", weights=None):
    return toys.schema(classes=2).model_copy(update={"metric": metric, "class_weights": weights})


def fit(val, train, schema):
    return task_of(schema).calibrate(val, train, schema.metric)


def score(logits, y, schema, calibration=None):
    return task_of(schema).score(Predictions(logits, calibration or Calibration()), y)


def probabilities(calibration, logits):
    return np.exp(log_probabilities(Predictions(logits, calibration)))


def outputs(margins):
    return np.stack([np.zeros(len(margins)), margins], axis=1)


def rare(count, seed):
    """3% positives, two standard deviations above the rest, and their true log-odds."""
    random = np.random.default_rng(seed)
    y = (random.random(count) < 0.03).astype(np.int64)
    return 2 * (random.normal(size=count) + 2 * y) - 2 + logit(0.03), y


def test_class_weights_are_undone_and_with_no_validation_rows_the_threshold_is_the_prevalence():
    train = outputs(np.zeros(100)), np.array([0] * 96 + [1] * 4)
    calibration = fit(NO_ROWS, train, binary(weights=[0.5, 12.0]))
    assert probabilities(calibration, outputs([0.0]))[0] == pytest.approx([0.96, 0.04])
    assert calibration.threshold == pytest.approx(5 / 102)
    assert predicted_classes(Predictions(outputs([0.1, 0.3]), calibration)).tolist() == [0, 1]


def test_many_rows_repair_a_model_that_is_too_sure_and_biased():
    odds, y = rare(50_000, 0)
    calibration = fit(*[(outputs(3 * odds + 2), y)] * 2, binary())
    chances = probabilities(calibration, outputs(3 * odds + 2))[:, 1]
    assert np.abs(chances - expit(odds)).max() < 0.03
    assert calibration.threshold == pytest.approx(0.03, abs=0.01)


def test_for_accuracy_the_likelier_class_is_predicted():
    odds, y = rare(500, 0)
    assert fit(*[(outputs(odds), y)] * 2, binary("accuracy")).threshold == 0.5


def test_on_a_handful_of_positives_the_threshold_beats_the_best_cut_and_always_no():
    (odds, y), (seen, trained_on), ours, best_cut = rare(20_000, 0), rare(400, 1), [], []
    for seed in range(2, 32):
        few, labels = rare(80, seed)
        if labels.any():
            calibration = fit((outputs(few), labels), (outputs(seen), trained_on), binary())
            ours.append(score(outputs(odds), y, binary(), calibration)["balanced_accuracy"])
            alarms, found, cuts = metrics.roc_curve(labels, few)
            above = odds >= cuts[np.argmax(found - alarms)]
            best_cut.append((above[y == 1].mean() + 1 - above[y == 0].mean()) / 2)
    assert min(ours) > 0.8  # the best possible is Φ(1) = 0.841
    assert np.mean(ours) > np.mean(best_cut) + 0.03
    assert score(outputs(odds), y, binary())["balanced_accuracy"] < 0.67


@pytest.mark.parametrize("margin", [0.0, 1e30, -1e30, np.nan])
@pytest.mark.parametrize("labels", [[0, 0], [1, 1], [0, 1]])
def test_degenerate_rows_give_a_usable_calibration(margin, labels):
    calibration = fit(*[(outputs([margin] * 2), np.array(labels))] * 2, binary())
    assert probabilities(calibration, outputs([1.0])).sum() == pytest.approx(1)


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_are_those_of_scikit_learn_on_the_calibrated_probabilities(classes):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=300)
    logits = (random.normal(size=(300, classes)) + np.eye(classes)[y]).round(1)
    calibration = Calibration(scale=0.5, threshold=0.3 if classes == 2 else None)
    scores = score(logits, y, toys.schema(classes=classes), calibration)
    chances = softmax(logits / 2, axis=1)
    predicted = chances[:, 1] > 0.3 if classes == 2 else chances.argmax(axis=1)
    truth, ranked = (y, chances[:, 1]) if classes == 2 else (np.eye(classes)[y], chances)
    expected = {
        "accuracy": metrics.accuracy_score(y, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
        "auroc": metrics.roc_auc_score(truth, ranked),
        "auprc": metrics.average_precision_score(truth, ranked),
        "log_loss": metrics.log_loss(y, chances),
        "loss": metrics.log_loss(y, softmax(logits, axis=1)),
    }
    if classes == 2:
        expected["specificity"], expected["sensitivity"] = metrics.recall_score(
            y, predicted, average=None
        )
    assert scores == pytest.approx(expected, abs=3e-3)  # rounding breaks ties differently


def test_rows_of_one_class_have_no_auroc():
    scores = score(outputs([1.0, -1.0]), np.array([1, 1]), binary())
    assert (scores["auroc"], scores["auprc"], scores["specificity"]) == (None, None, None)
    assert scores["sensitivity"] == 0.5
