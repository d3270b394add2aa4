"""Several yes-or-no targets: a model gives the log-odds of each. One that was not recorded is NaN."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from sarto_core.tasks.base import (
    LOSS,
    AddNode,
    Calibration,
    GraphOutput,
    Metric,
    Predictions,
    Scores,
    Task,
    TorchLoss,
)
from sarto_core.tasks.classification import Classification
from sarto_core.tasks.families import Binomial, Family, Pair
from sarto_core.tasks.measures import Measured, areas, measure_events

if TYPE_CHECKING:
    import torch


class Binomials(Binomial):
    """Independent yes-or-no outcomes."""

    def __init__(self, size: int) -> None:
        self.size = size

    def response(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.float64)

    def tallies(self, response: np.ndarray, among: np.ndarray | None = None) -> Pair:
        return 1.0 * (response == 1), 1.0 * ~np.isnan(response)

    def outputs(self, margins: np.ndarray) -> np.ndarray:
        return margins

    def loss(
        self, margins: np.ndarray, response: np.ndarray, among: np.ndarray | None = None
    ) -> np.ndarray:
        outcome, recorded = self.tallies(response)
        return (super().loss(margins[..., None], outcome[..., None]) * recorded).sum(axis=-1)

    def derivatives(
        self, margins: np.ndarray, response: np.ndarray, among: np.ndarray | None = None
    ) -> Pair:
        outcome, recorded = self.tallies(response)
        gradient, curvature = super().derivatives(margins, outcome)
        return gradient * recorded, curvature * recorded


class Multilabel(Task):
    """Predicts the probability of each target. A score is the mean over the targets that define it."""

    name = "multilabel"
    needs_table = True
    METRICS: ClassVar[dict[str, Metric]] = {
        **{name: Classification.METRICS[name] for name in ("auroc", "auprc", "log_loss")},
        "loss": LOSS,
    }

    def __str__(self) -> str:
        return f"{self.outputs} targets"

    @property
    def outputs(self) -> int:
        return len(self.margin_names)

    @property
    def margin_names(self) -> list[str]:
        assert self.target.target
        return self.target.target.labels

    def encode(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(values), self.outputs).astype(np.float32)

    def example_targets(self, rows: int) -> np.ndarray:
        return self.encode(np.add.outer(np.arange(rows), np.arange(self.outputs)) % 2)

    def is_complete(self, y: np.ndarray) -> bool:
        return not np.isnan(y).all(axis=0).any()

    def torch_loss(self, device: "torch.device") -> TorchLoss:
        """The sum over the targets, so that each one's head learns as fast as it would by itself."""
        from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

        def loss(outputs: "torch.Tensor", y: "torch.Tensor") -> "torch.Tensor":
            each = cross_entropy(outputs.float(), y.nan_to_num(), reduction="none")
            return (each * ~y.isnan()).sum(dim=1)

        return loss

    def family(self) -> Family:
        return Binomials(self.outputs)

    def _row_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.family().loss(outputs.astype(float), y)

    def _scores(self, model: Predictions, y: np.ndarray, losses: np.ndarray, slow: bool) -> Scores:
        each, means = self._each(model, y, slow).values(), Scores()
        for metric in ("auroc", "auprc", "log_loss"):
            defined = [score for scores in each if (score := scores.get(metric)) is not None]
            means[metric] = float(np.mean(defined)) if defined else None
        return means

    def scores_by_target(self, model: Predictions, y: np.ndarray) -> dict[str, Scores]:
        return self._each(model, y, slow=True)

    def performance(self, model: Predictions, y: np.ndarray) -> dict[str, Measured | None]:
        return measure_events(model.outputs.astype(float), y.astype(float))

    def as_numbers(self, model: Predictions, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return y, self.family().mean(model.outputs.astype(float))

    def stopping_metric(self, metric: str) -> str:
        return "loss"

    def columns(self, model: Predictions) -> dict[str, np.ndarray]:
        chances = self.family().mean(model.outputs.astype(float)).T
        return dict(zip(self._column_names(), chances, strict=True))

    def to_onnx(self, add: AddNode, outputs: str, calibration: Calibration) -> list[GraphOutput]:
        add("Reciprocal", add("Add", add("Exp", add("Neg", outputs)), 1.0), out="probabilities")
        return [GraphOutput("probabilities", float, "of each target", self._column_names())]

    def _column_names(self) -> list[str]:
        return [f"p_{name}" for name in self.margin_names]

    def _each(self, model: Predictions, y: np.ndarray, slow: bool) -> dict[str, Scores]:
        found: dict[str, Scores] = {}
        for name, outputs, labels in zip(self.margin_names, model.outputs.T, y.T, strict=True):
            if not (known := ~np.isnan(labels)).any():
                continue
            log_odds, labels = outputs[known].astype(float), labels[known]
            losses = Binomial().loss(log_odds[:, None], labels[:, None])
            found[name] = {"log_loss": float(losses.mean())}
            if slow and 0 < labels.sum() < len(labels):
                ranking = map(float, areas(log_odds, labels == 1))
                found[name] |= dict(zip(("auroc", "auprc"), ranking, strict=True))
        return found
