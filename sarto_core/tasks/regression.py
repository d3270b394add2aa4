"""Regression: a model predicts `(value − target_mean) / target_std`, under squared error."""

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
from sarto_core.tasks.families import Family, Gaussian
from sarto_core.tasks.measures import INTERCEPT, Measured, measure_calibration

if TYPE_CHECKING:
    import torch

COVERAGE = 0.9
"""The share of a client's new rows that a prediction interval is to hold."""


class Regression(Task):
    """Predicts one or more quantities for each row."""

    name = "regression"
    is_scaled = has_private_glm = True
    METRICS: ClassVar = {
        "rmse": Metric("RMSE", "typical error, in the target's units; lower is better", True),
        "mae": Metric("MAE", "mean absolute error; lower is better", True),
        "loss": LOSS,
    }

    def encode(self, values: np.ndarray) -> np.ndarray:
        return self._standardise(values).astype(np.float32)

    def constants(self) -> dict[str, Any]:
        return {"target_mean": self.target.target_mean, "target_std": self.target.target_std}

    def random_targets(self, y: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return random.standard_normal(y.shape, dtype=np.float32)

    def convert_outputs(self, outputs: np.ndarray, to: Self) -> np.ndarray:
        same = self.constants() == to.constants()
        return outputs if same else to._standardise(self._in_units(outputs))

    def convert_targets(self, y: np.ndarray, to: Self) -> np.ndarray:
        return self.convert_outputs(y, to)

    def torch_loss(self, device: "torch.device") -> TorchLoss:
        from torch.nn.functional import mse_loss

        def loss(outputs: "torch.Tensor", y: "torch.Tensor") -> "torch.Tensor":
            if y.dim() > 1:
                return mse_loss(outputs.float(), y, reduction="none").mean(dim=1)
            return mse_loss(outputs[:, 0].float(), y, reduction="none")

        return loss

    def family(self) -> Family:
        return Gaussian()

    @property
    def link_units(self) -> tuple[float, float]:
        return self.target.target_mean, self.target.target_std

    def _row_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return ((outputs.astype(np.float64) - y.reshape(outputs.shape)) ** 2).mean(axis=1)

    def _scores(self, model: Predictions, y: np.ndarray, losses: np.ndarray, slow: bool) -> Scores:
        std = self.target.target_std
        return {
            "rmse": float(np.sqrt(losses.mean()) * std),
            "mae": float(np.sqrt(losses).mean() * std),
        }

    def row_gains(
        self, metric: str, new: Predictions, old: Predictions, y: np.ndarray
    ) -> np.ndarray | None:
        if metric not in ("mae", "rmse"):
            return super().row_gains(metric, new, old, y)
        ours, theirs = (self._row_losses(model.outputs, y) for model in (new, old))
        if metric == "mae":
            return (np.sqrt(theirs) - np.sqrt(ours)) * self.target.target_std
        # A gain in RMSE is the gain in MSE over the sum of the two RMSEs.
        both = np.sqrt(ours.mean()) + np.sqrt(theirs.mean())
        return (theirs - ours) * self.target.target_std / (both or 1)

    def performance(self, model: Predictions, y: np.ndarray) -> dict[str, Measured | None]:
        if self.outputs > 1:
            return {}
        std, margins = self.target.target_std, model.outputs[:, 0].astype(float)
        squares = Measured.mean_of((margins - y) ** 2)
        root = np.sqrt(squares.value)
        found = measure_calibration(Gaussian(), margins, Gaussian().response(y), robust=True)
        found[INTERCEPT] = (bias := found[INTERCEPT]) and bias.times(std)
        return {"rmse": Measured(root, squares.influence / (2 * root or 1)).times(std), **found}

    def as_numbers(self, model: Predictions, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._in_units(y), self._in_units(model.outputs).reshape(y.shape)

    def calibrate(self, val: Labelled, train: Labelled, metric: str) -> Calibration:
        """Set the prediction interval by the client's own held-out errors, as conformal prediction does.

        A new row is as likely to have any rank among n of them, so the one of rank 0.9(n + 1) covers
        90%. Where there is no such rank, errors are taken to be normal, with one more of the
        target's own size, since so few may all be small by luck.
        """
        from scipy.special import ndtri, stdtrit

        if self.outputs > 1 or not np.isfinite(val[0]).all():
            return Calibration()
        errors, upper = np.abs(val[0][:, 0].astype(float) - val[1]), (1 + COVERAGE) / 2
        if COVERAGE * (len(errors) + 1) <= len(errors):
            return Calibration(reach=np.quantile(errors, COVERAGE, method="weibull"))
        if len(errors):
            errors = np.append(errors, 1)
            return Calibration(reach=stdtrit(len(errors), upper) * np.sqrt(np.mean(errors**2)))
        return Calibration(reach=ndtri(upper))  # of the target itself

    def columns(self, model: Predictions) -> dict[str, np.ndarray]:
        first, *further = self._in_units(model.outputs).T
        ends = {name: first + gap for name, gap in self._ends(model.calibration).items()}
        return {"prediction": first, **ends} | {
            f"prediction_{n}": values for n, values in enumerate(further, 2)
        }

    def to_onnx(self, add: AddNode, outputs: str, calibration: Calibration) -> list[GraphOutput]:
        scaled = add("Mul", add("Gather", outputs, 0, axis=1), self.target.target_std)
        add("Add", scaled, self.target.target_mean, out="prediction")
        made = [GraphOutput("prediction", float, "in the target's own units")]
        for name, gap in self._ends(calibration).items():
            add("Add", "prediction", gap, out=name)
            made.append(
                GraphOutput(name, float, f"an end of the {COVERAGE:.0%} prediction interval")
            )
        return made

    def _ends(self, calibration: Calibration) -> dict[str, float]:
        if calibration.reach is None:
            return {}
        reach = calibration.reach * self.target.target_std
        return {"low": -reach, "high": reach}

    def _standardise(self, values: np.ndarray) -> np.ndarray:
        return (values - self.target.target_mean) / self.target.target_std

    def _in_units(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.astype(np.float64) * self.target.target_std + self.target.target_mean
