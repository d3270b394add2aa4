"""Survival: a model gives the log of a row's relative hazard, and each client has its own baseline.

An encoded target is the time, and 1 if it ended in the event or 0 if it was censored.
"""

from bisect import bisect_right
from typing import TYPE_CHECKING, ClassVar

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
from sarto_core.tasks.families import Family
from sarto_core.tasks.measures import FEWEST_EVENTS, Measured, measure_calibration
from sarto_core.tasks.survival.cox import Cox
from sarto_core.tasks.survival.scores import baseline_hazard, brier_terms, concordance

if TYPE_CHECKING:
    import torch

_FURTHEST = 300.0
"""An output is held within this, so that its exponential is finite and above 0."""


class Survival(Task):
    """Predicts how soon an event comes, from rows of which some were not followed until it came."""

    name = "survival"
    needs_table = True
    rowwise = False
    METRICS: ClassVar = {
        "c_index": Metric("C-index", "ranking of rows by time; guessing scores 50%", is_slow=True),
        "brier": Metric("Brier score", "error of the predicted risk; lower is better", True),
        "loss": LOSS,
    }

    @property
    def outputs(self) -> int:
        return 1

    @property
    def horizon(self) -> float:
        """The time at which the Brier score is taken. By default it is the mean time, rounded."""
        given = self.target.target and self.target.target.horizon
        return given or float(f"{self.target.target_mean:.2g}")

    @staticmethod
    def impossible(values: np.ndarray) -> np.ndarray:
        return (values < 0) | (values > np.finfo(np.float32).max)

    def example_targets(self, rows: int) -> np.ndarray:
        return self.encode(np.column_stack([1 + np.arange(rows), np.arange(rows) % 2]))

    def strata(self, y: np.ndarray) -> np.ndarray:
        return y[:, 1].astype(int)

    def torch_loss(self, device: "torch.device") -> TorchLoss:
        """Cox's loss within a batch, as in DeepSurv. Its mean is that of the batch's events."""
        import torch

        def loss(outputs: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            logs, (earliness, order) = outputs[:, 0].float(), (-y[:, 0]).sort()
            last = torch.searchsorted(earliness, -y[:, 0], right=True) - 1
            competing = logs[order].logcumsumexp(dim=0)[last]
            return y[:, 1] * (competing - logs) / y[:, 1].mean().clamp(min=1 / len(y))

        return loss

    def family(self) -> Family:
        return Cox()

    def _row_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return Cox().loss(outputs, Cox().response(y))

    def _scores(self, model: Predictions, y: np.ndarray, losses: np.ndarray, slow: bool) -> Scores:
        ranking = concordance(model.outputs[:, 0], y[:, 0], y[:, 1] == 1) if slow else None
        errors = self._errors(model, y)
        return {
            "c_index": ranking.value if ranking else None,
            "brier": None if errors is None else float(errors.mean()),
        }

    def performance(self, model: Predictions, y: np.ndarray) -> dict[str, Measured | None]:
        """The baseline is the client's own, so there is no intercept to be wrong."""
        if y[:, 1].sum() < FEWEST_EVENTS:
            return {}
        margins, errors = model.outputs[:, 0].astype(float), self._errors(model, y)
        return {
            "c_index": concordance(margins, y[:, 0], y[:, 1] == 1),
            "brier": None if errors is None else Measured.mean_of(errors),
            **measure_calibration(Cox(), margins, Cox().response(y), robust=False),
        }

    def stopping_metric(self, metric: str) -> str:
        return "loss"

    @property
    def calibrates_on_training_rows(self) -> bool:
        return True

    def calibrate(self, val: Labelled, train: Labelled, metric: str) -> Calibration:
        both = np.concatenate([val[0], train[0]]), np.concatenate([val[1], train[1]])
        return self.decision(val, both, metric)

    def decision(self, val: Labelled, train: Labelled, metric: str) -> Calibration:
        outputs, y = train
        if not (len(y) and np.isfinite(outputs).all()):
            return Calibration()
        return Calibration(baseline=baseline_hazard(_held(outputs), y[:, 0], y[:, 1] == 1))

    def columns(self, model: Predictions) -> dict[str, np.ndarray]:
        columns = {"prediction": model.outputs[:, 0].astype(float)}
        if (at := model.calibration.at) is not None:
            columns["risk"] = _risks(model, at)
        return columns

    def to_onnx(self, add: AddNode, outputs: str, calibration: Calibration) -> list[GraphOutput]:
        add("Gather", outputs, 0, axis=1, out="prediction")
        made = [GraphOutput("prediction", float, "the log relative hazard: higher means sooner")]
        if (at := calibration.at) is not None:
            relative = add("Exp", add("Clip", "prediction", -_FURTHEST, _FURTHEST))
            spared = add("Exp", add("Mul", relative, -_hazard(calibration, at)))
            add("Sub", 1.0, spared, out="risk")
            made.append(
                GraphOutput("risk", float, f"the probability of the event by the time {at:g}")
            )
        return made

    def _errors(self, model: Predictions, y: np.ndarray) -> np.ndarray | None:
        """`None` unless some row was followed beyond the horizon."""
        at = float(np.float32(model.calibration.at or self.horizon))
        if model.calibration.baseline is None or not 0 < at < y[:, 0].max():
            return None
        return brier_terms(_risks(model, at), y[:, 0], y[:, 1] == 1, at)


def _held(outputs: np.ndarray) -> np.ndarray:
    return outputs[:, 0].astype(float).clip(-_FURTHEST, _FURTHEST)


def _hazard(calibration: Calibration, at: float) -> float:
    """The times were stored in single precision."""
    steps = calibration.baseline or []
    passed = bisect_right(steps, float(np.float32(at)), key=lambda step: step[0])
    return steps[passed - 1][1] if passed else 0.0


def _risks(model: Predictions, at: float) -> np.ndarray:
    return -np.expm1(-_hazard(model.calibration, at) * np.exp(_held(model.outputs)))
