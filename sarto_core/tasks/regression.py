"""Regression: a model predicts `(value − target_mean) / target_std`, under squared error."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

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
from sarto_core.tasks.families import Family, Gaussian

if TYPE_CHECKING:
    import torch


class Regression(Task):
    """Predicts one or more quantities for each row."""

    name = "regression"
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
    ) -> np.ndarray:
        ours, theirs = (self.row_losses(model.outputs, y) for model in (new, old))
        if metric == "mae":
            return (np.sqrt(theirs) - np.sqrt(ours)) * self.target.target_std
        if metric == "rmse":  # a gain in RMSE is the gain in MSE over the sum of the two RMSEs
            both = np.sqrt(ours.mean()) + np.sqrt(theirs.mean())
            return (theirs - ours) * self.target.target_std / (both or 1)
        return theirs - ours

    def columns(self, model: Predictions) -> dict[str, np.ndarray]:
        first, *further = self._in_units(model.outputs).T
        return {"prediction": first} | {f"prediction_{n}": v for n, v in enumerate(further, 2)}

    def to_onnx(self, add: AddNode, outputs: str, calibration: Calibration) -> list[GraphOutput]:
        scaled = add("Mul", add("Gather", outputs, 0, axis=1), self.target.target_std)
        add("Add", scaled, self.target.target_mean, out="prediction")
        return [GraphOutput("prediction", float, "in the target's own units")]

    def _standardise(self, values: np.ndarray) -> np.ndarray:
        return (values - self.target.target_mean) / self.target.target_std

    def _in_units(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.astype(np.float64) * self.target.target_std + self.target.target_mean
