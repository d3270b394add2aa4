"""Classification: a model gives a logit for each class, under weighted cross-entropy."""

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from sarto_core.tasks.base import (
    LOSS,
    AddNode,
    Calibration,
    GraphOutput,
    Labelled,
    Metric,
    Predictions,
    Scores,
    Task,
    TorchLoss,
)
from sarto_core.tasks.classification.calibration import (
    fit_calibration,
    log_probabilities,
    log_softmax,
    predicted_classes,
)
from sarto_core.tasks.families import Binomial, Family, Multinomial
from sarto_core.tasks.measures import Measured, areas, measure_events

if TYPE_CHECKING:
    import torch

_TIE_BREAK = 1e-3
"""The weight of the loss beside a mistake, when models are compared."""


class Classification(Task):
    """Predicts one of two or more classes. Of two, the second is the positive one."""

    name = "classification"
    has_classes = has_private_glm = True
    METRICS: ClassVar = {
        "accuracy": Metric("accuracy", "rows predicted rightly"),
        "balanced_accuracy": Metric(
            "balanced accuracy", "the same, with each class counting equally"
        ),
        "auroc": Metric("AUROC", "ranking of rows; guessing scores 50%", is_slow=True),
        "auprc": Metric("AUPRC", "ranking of rare rows; guessing scores their share", is_slow=True),
        "sensitivity": Metric("sensitivity", "rows of “{1}” that are found"),
        "specificity": Metric("specificity", "rows of “{0}” that are not flagged"),
        "log_loss": Metric(
            "log loss", "error of the probabilities; lower is better", True, beside="auroc"
        ),
        "loss": LOSS,
    }

    def __str__(self) -> str:
        return f"{self.outputs} classes"

    @property
    def outputs(self) -> int:
        return len(self.target.classes)

    def example_targets(self, rows: int) -> np.ndarray:
        return np.arange(rows) % self.outputs

    def strata(self, y: np.ndarray) -> np.ndarray:
        return y

    def random_targets(self, y: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return random.integers(self.outputs, size=len(y))

    def convert_outputs(self, outputs: np.ndarray, to: Self) -> np.ndarray:
        """Restate logits as a model trained under other class weights would give them.

        Training with class weights multiplies each class's odds by its weight.
        """
        ours, theirs = self.target.class_weights, to.target.class_weights
        return outputs if ours == theirs else outputs + np.log(theirs or 1.0) - np.log(ours or 1.0)

    def torch_loss(self, device: "torch.device") -> TorchLoss:
        """Return the weighted cross-entropy of each row.

        Torch's own mean divides by the batch's weights, which cancels them in a batch of one class.
        """
        import torch

        weights = self.target.class_weights
        tensor = torch.tensor(weights, device=device) if weights else None
        return partial(torch.nn.functional.cross_entropy, weight=tensor, reduction="none")

    def family(self) -> Family:
        return Binomial() if self.outputs == 2 else Multinomial(self.outputs)

    def _row_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -log_softmax(outputs)[np.arange(len(y)), y] * self._row_weights(y)

    @property
    def metrics(self) -> list[str]:
        undefined = () if self.outputs == 2 else ("sensitivity", "specificity")
        return [name for name in self.METRICS if name not in undefined]

    def _scores(self, model: Predictions, y: np.ndarray, losses: np.ndarray, slow: bool) -> Scores:
        right = predicted_classes(model) == y
        counts = zip(np.bincount(y, right).tolist(), np.bincount(y).tolist(), strict=True)
        recall = {label: hits / rows for label, (hits, rows) in enumerate(counts) if rows}
        scores: Scores = {
            "accuracy": float(right.mean()),
            "balanced_accuracy": float(np.mean(list(recall.values()))),
            "log_loss": float(_log_losses(model, y).mean()),
        }
        if self.outputs == 2:
            scores["sensitivity"], scores["specificity"] = recall.get(1), recall.get(0)
        if slow and len(recall) > 1:
            logs = log_probabilities(model)
            if self.outputs == 2:  # log-odds keep apart the rows whose probability rounds to 1
                found = [areas(logs[:, 1] - logs[:, 0], y == 1)]
            else:
                found = [areas(logs[:, label], y == label) for label in recall]
            scores["auroc"], scores["auprc"] = np.mean(found, axis=0).tolist()
        return scores

    def row_gains(
        self, metric: str, new: Predictions, old: Predictions, y: np.ndarray
    ) -> np.ndarray | None:
        if metric == "log_loss":
            return _log_losses(old, y) - _log_losses(new, y)
        return super().row_gains(metric, new, old, y)

    def hits(
        self, metric: str, model: Predictions, y: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        weights = {
            "accuracy": np.ones(len(y)),
            "balanced_accuracy": 1 / np.bincount(y)[y],
            "sensitivity": 1.0 * (y == 1),
            "specificity": 1.0 * (y == 0),
        }
        return (predicted_classes(model) == y, weights[metric]) if metric in weights else None

    def performance(self, model: Predictions, y: np.ndarray) -> dict[str, Measured | None]:
        """Each of a table's several classes is set against the rest, and their mean is taken."""
        if self.outputs > 2 and self.target.target is None:
            return {}
        logs = log_probabilities(model)
        if self.outputs == 2:
            return measure_events(logs[:, 1:] - logs[:, :1], y[:, None].astype(float))
        log_odds = logs - np.log(np.maximum(-np.expm1(logs), 1e-15))
        return measure_events(log_odds, 1.0 * (y[:, None] == np.arange(self.outputs)))

    def as_numbers(self, model: Predictions, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = np.exp(log_probabilities(model))
        return y, chances[:, 1] if self.outputs == 2 else chances

    def selection_costs(self, outputs: np.ndarray, y: np.ndarray, metric: str) -> np.ndarray:
        """Where the metric counts right answers, this is the Brier score.

        Cross-entropy has no bound, so a few sure mistakes would lose to a timid model that makes more.
        """
        counts_answers = metric in ("accuracy", "balanced_accuracy")
        if self.user_loss or not (counts_answers and np.isfinite(outputs).all()):
            return self.row_losses(outputs, y)
        errors = np.exp(log_softmax(outputs))
        errors[np.arange(len(y)), y] -= 1
        return self._row_weights(y) * np.square(errors).sum(axis=1)

    def error_costs(self, outputs: np.ndarray, y: np.ndarray, votes: np.ndarray) -> np.ndarray:
        wrong = votes.argmax(axis=1) != y
        return self._row_weights(y) * wrong + _TIE_BREAK * self.row_losses(outputs, y)

    def stopping_metric(self, metric: str) -> str:
        """Name the metric that picks the best pass: the loss, where the run's metric is noisy.

        A score that hangs on a rare class, or on a threshold not yet chosen, would pick a lucky
        early pass. That weak `alone` would then show as a gain.
        """
        return "loss" if self.outputs == 2 and metric != "accuracy" else metric

    @property
    def calibrates_on_training_rows(self) -> bool:
        return self.outputs == 2

    def calibrate(self, val: Labelled, train: Labelled, metric: str) -> Calibration:
        if not all(np.isfinite(outputs).all() for outputs, _ in (val, train)):
            return Calibration()
        weights = self.target.class_weights or [1.0] * self.outputs
        return fit_calibration(val, train, weights, balanced=self._balances(metric))

    def decision(self, val: Labelled, train: Labelled, metric: str) -> Calibration:
        """For true probabilities, the best balanced accuracy is at the positives' own share."""
        shift = (-np.log(self.target.class_weights or [1.0] * self.outputs)).tolist()
        if self.outputs != 2:
            return Calibration(shift=shift)
        share = float(train[1].sum() + 1) / (len(train[1]) + 2)
        return Calibration(shift=shift, threshold=share if self._balances(metric) else 0.5)

    def _balances(self, metric: str) -> bool:
        """Whether a threshold aims at balanced accuracy. Log loss takes none, so a rare class decides."""
        if metric == "log_loss":
            return bool(self.target.class_weights)
        return metric not in ("accuracy", "loss")

    def forecasts(self, model: Predictions, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Forecast an event: the second of two classes or, among more, the predicted one."""
        event = np.ones_like(y) if self.outputs == 2 else predicted_classes(model)
        return np.exp(log_probabilities(model)[np.arange(len(y)), event]), event == y

    def columns(self, model: Predictions) -> dict[str, np.ndarray]:
        labels = np.array(self.target.classes)[predicted_classes(model)]
        chances = np.exp(log_probabilities(model)).T
        return {"prediction": labels, **dict(zip(self._column_names(), chances, strict=True))}

    def to_onnx(self, add: AddNode, outputs: str, calibration: Calibration) -> list[GraphOutput]:
        logits = add("Add", add("Mul", outputs, calibration.scale), calibration.shift)
        chances = add("Softmax", logits, axis=1, out="probabilities")
        if calibration.threshold is None:
            number = add("ArgMax", outputs, axis=1, keepdims=0)
        else:
            above = add("Greater", add("Gather", chances, 1, axis=1), calibration.threshold)
            number = add("Cast", above, to=int)
        add("Gather", np.array(self.target.classes), number, out="prediction")
        return [
            GraphOutput("prediction", str, "the predicted class"),
            GraphOutput(chances, float, "in the order of `classes`", self._column_names()),
        ]

    def _column_names(self) -> list[str]:
        return [f"p_{name}" for name in self.target.classes]

    def _row_weights(self, y: np.ndarray) -> Any:
        return np.take(self.target.class_weights, y) if self.target.class_weights else 1.0


def _log_losses(model: Predictions, y: np.ndarray) -> np.ndarray:
    return -log_probabilities(model)[np.arange(len(y)), y]
