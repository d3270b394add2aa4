"""Scores of a model's outputs. A score that is not defined for the rows is `None`."""

import numpy as np

from sarto_core.data.schema import Schema
from sarto_core.evaluation.calibration import Calibration, log_softmax

Scores = dict[str, float | None]
LOWER_IS_BETTER = frozenset({"loss", "rmse", "mae"})
RANKING = ("auroc", "auprc")
"""These need a sort for each class, which `score(ranking=False)` saves."""


def metrics_for(classes: int) -> tuple[str, ...]:
    """The scores of a task with this many classes, or of regression for 0."""
    if classes == 0:
        return ("rmse", "mae", "loss")
    binary = ("sensitivity", "specificity") if classes == 2 else ()
    return ("accuracy", "balanced_accuracy", "auroc", "auprc", *binary, "loss")


def goodness(metric: str, value: float | None) -> float:
    """`value`, signed so that more is better. An undefined score is the worst."""
    if value is None:
        return -np.inf
    return -value if metric in LOWER_IS_BETTER else value


def row_losses(outputs: np.ndarray, y: np.ndarray, schema: Schema) -> np.ndarray:
    """What training lowers: weighted cross-entropy, or the squared standardised error."""
    if not np.isfinite(outputs).all():
        return np.full(len(y), np.inf)
    if schema.task == "regression":
        return ((outputs.astype(np.float64) - y.reshape(outputs.shape)) ** 2).mean(axis=1)
    losses = -log_softmax(outputs)[np.arange(len(y)), y]
    return losses * np.asarray(schema.class_weights)[y] if schema.class_weights else losses


def score(
    outputs: np.ndarray,
    y: np.ndarray,
    schema: Schema,
    decision: Calibration | None = None,
    *,
    ranking: bool = True,
) -> Scores:
    """`loss` is that of the outputs themselves; the other scores are of what `decision` makes."""
    scores: Scores = dict.fromkeys(metrics_for(len(schema.classes)))
    if len(y) == 0 or not np.isfinite(outputs).all():
        return scores
    losses = row_losses(outputs, y, schema)
    scores["loss"] = float(losses.mean())
    if schema.task == "regression":
        scores["rmse"] = float(np.sqrt(losses.mean()) * schema.target_std)
        scores["mae"] = float(np.sqrt(losses).mean() * schema.target_std)
        return scores
    decision = decision or Calibration()
    right = decision.predicted(outputs) == y
    recall = {int(label): float(right[y == label].mean()) for label in np.unique(y)}
    scores["accuracy"] = float(right.mean())
    scores["balanced_accuracy"] = float(np.mean(list(recall.values())))
    if schema.outputs == 2:
        scores["sensitivity"], scores["specificity"] = recall.get(1), recall.get(0)
    if ranking and len(recall) > 1:
        scores |= ranking_scores(decision.log_probabilities(outputs), y)
    return scores


def ranking_scores(log_probabilities: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Of the second of two classes, or the mean over those in `y`, which has two at least."""
    if log_probabilities.shape[1] == 2:
        # Log-odds keep apart the rows whose probability rounds to 1.
        areas = [_areas(log_probabilities[:, 1] - log_probabilities[:, 0], y == 1)]
    else:
        areas = [_areas(log_probabilities[:, label], y == label) for label in np.unique(y)]
    return dict(zip(RANKING, map(float, np.mean(areas, axis=0)), strict=True))


def _areas(confidence: np.ndarray, positive: np.ndarray) -> tuple[float, float]:
    """AUROC and average precision from one sort.

    scikit-learn gives the same values, but its checks cost a millisecond for each class, model,
    split and client, which is minutes for a few hundred writers of 62 characters.
    """
    order = np.argsort(-confidence)
    ends = np.flatnonzero(np.append(np.diff(confidence[order]) != 0, True))
    hits = np.cumsum(positive[order])[ends]
    misses = ends + 1 - hits
    new_hits, new_misses = np.diff(hits, prepend=0), np.diff(misses, prepend=0)
    auroc = (new_misses * (hits - new_hits / 2)).sum() / (hits[-1] * misses[-1])
    return auroc, (new_hits * hits / (ends + 1)).sum() / hits[-1]
