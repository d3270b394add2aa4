"""Counts: a model gives the log of a row's rate, in units of the federation's mean rate.

An encoded target is the count, and the count that the mean rate would give over the row's exposure.
"""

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
from sarto_core.tasks.families import LogLink, Pair
from sarto_core.tasks.measures import FEWEST_EVENTS, Measured, measure_calibration

if TYPE_CHECKING:
    import torch

_FIRST_SHAPES = 0.01, 10.0
_HIGHEST_OUTPUT = 20.0


class Poisson(LogLink):
    """Counts whose variance is their mean."""

    model, ratio = "Poisson", "rate ratio"
    may_scatter: ClassVar[bool] = True

    def response(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.float64)

    def tallies(self, response: np.ndarray, among: np.ndarray | None = None) -> Pair:
        return response[:, :1], response[:, 1:]

    def loss(
        self, margins: np.ndarray, response: np.ndarray, among: np.ndarray | None = None
    ) -> np.ndarray:
        count, usual = response.T
        logs = np.minimum(margins[..., 0], self._HIGHEST) + np.log(usual)
        return np.exp(logs) - count + count * (np.log(np.maximum(count, 1)) - logs)

    def derivatives(
        self, margins: np.ndarray, response: np.ndarray, among: np.ndarray | None = None
    ) -> Pair:
        expected = self.mean(margins) * response[:, 1:]
        return expected - response[:, :1], expected

    def dispersion(self, mean_deviance: np.ndarray) -> np.ndarray:
        """Real counts mostly scatter more than Poisson's, and would else be shrunk too little."""
        return np.maximum(mean_deviance, 1)


class NegativeBinomial(Poisson):
    """Counts whose variance is μ + αμ², where α is the `shape`."""

    model = "negative binomial"
    may_scatter = False
    shape: float

    def __init__(self, shape: float) -> None:
        self.shape = shape

    def with_shape(self, shape: float) -> Self:
        return type(self)(shape)

    def loss(
        self, margins: np.ndarray, response: np.ndarray, among: np.ndarray | None = None
    ) -> np.ndarray:
        (count, usual), shape = response.T, self.shape
        logs = np.minimum(margins[..., 0], self._HIGHEST) + np.log(usual)
        spread = np.log1p(shape * np.exp(logs)) - np.log1p(shape * count)
        return count * (np.log(np.maximum(count, 1)) - logs) + (count + 1 / shape) * spread

    def derivatives(
        self, margins: np.ndarray, response: np.ndarray, among: np.ndarray | None = None
    ) -> Pair:
        excess, expected = super().derivatives(margins, response)
        spread = 1 + self.shape * expected
        return excess / spread, expected * (1 + self.shape * response[:, :1]) / spread**2

    def usual_curvature(self, mean: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return mean * weight / (1 + self.shape * mean * weight)

    def dispersion(self, mean_deviance: np.ndarray) -> np.ndarray:
        return np.ones_like(mean_deviance)

    def shape_derivatives(self, margins: np.ndarray, response: np.ndarray) -> np.ndarray:
        from scipy.special import digamma, polygamma

        count, size = response[:, 0], 1 / self.shape
        mean = self.mean(margins[:, 0]) * response[:, 1]
        # These two are of the log-likelihood by the size 1/α.
        first = digamma(count + size) - digamma(size) - np.log1p(mean / size)
        first += (mean - count) / (size + mean)
        second = polygamma(1, count + size) - polygamma(1, size) + mean / (size * (size + mean))
        second -= (mean - count) / (size + mean) ** 2
        mixed = size * mean * (count - mean) / (size + mean) ** 2
        return np.stack([size * first, -size * first - size**2 * second, mixed])


class Count(Task):
    """Predicts how often something happens, over an exposure if the rows have one."""

    name = "count"
    METRICS: ClassVar = {
        "deviance": Metric("deviance", "mean Poisson deviance; lower is better", True),
        "rmse": Metric("RMSE", "typical error, in the target's units; lower is better", True),
        "mae": Metric("MAE", "mean absolute error; lower is better", True),
        "loss": LOSS,
    }

    @property
    def outputs(self) -> int:
        return 1

    @staticmethod
    def impossible(values: np.ndarray) -> np.ndarray:
        return (values < 0) | (values % 1 > 0)

    def encode(self, values: np.ndarray) -> np.ndarray:
        counts, exposures = values.T if values.ndim > 1 else (values, np.ones(len(values)))
        return np.column_stack([counts, exposures * self._usual_rate]).astype(np.float32)

    def constants(self) -> dict[str, Any]:
        return {"target_mean": self.target.target_mean}

    def strata(self, y: np.ndarray) -> np.ndarray:
        return (y[:, 0] > 0).astype(int)

    def torch_loss(self, device: "torch.device") -> TorchLoss:
        """The half deviance, over a usual row's curvature, so that one rate suits counts of any size."""
        import torch

        family, usual = self.family(), 1 if self._has_exposure else max(self._usual_rate, 1)
        scale = min(1 / float(family.usual_curvature(np.ones(()), np.array(usual))), 4)

        def loss(outputs: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            count, logs = y[:, 0], outputs[:, 0].float().clamp(max=_HIGHEST_OUTPUT) + y[:, 1].log()
            if shape := family.shape:
                spread = torch.log1p(shape * logs.exp()) - torch.log1p(shape * count)
                rest = (count + 1 / shape) * spread
            else:
                rest = logs.exp() - count
            return scale * (count * (count.clamp(min=1).log() - logs) + rest)

        return loss

    def family(self) -> Poisson:
        """Any α gives the right means, so all but `glm` keep the one that the target's moments give."""
        if not (self.target.target and self.target.target.overdispersed):
            return Poisson()
        by_chance = 0 if self._has_exposure else 1 / self._usual_rate
        shape = (self.target.target_std / self._usual_rate) ** 2 - by_chance
        return NegativeBinomial(float(np.clip(shape, *_FIRST_SHAPES)))

    @property
    def link_units(self) -> tuple[float, float]:
        return np.log(self._usual_rate), 1.0

    def _row_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.family().loss(outputs.astype(float), y.astype(float))

    def _scores(self, model: Predictions, y: np.ndarray, losses: np.ndarray, slow: bool) -> Scores:
        errors = np.subtract(*self.as_numbers(model, y))
        return {
            "deviance": float(_deviances(model, y).mean()),
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "mae": float(np.abs(errors).mean()),
        }

    def row_gains(
        self, metric: str, new: Predictions, old: Predictions, y: np.ndarray
    ) -> np.ndarray | None:
        if metric == "deviance":
            return _deviances(old, y) - _deviances(new, y)
        return super().row_gains(metric, new, old, y)

    def performance(self, model: Predictions, y: np.ndarray) -> dict[str, Measured | None]:
        if np.count_nonzero(y[:, 0]) < FEWEST_EVENTS:
            return {}
        margins, response = model.outputs[:, 0].astype(float), y.astype(float)
        found = measure_calibration(Poisson(), margins, response, robust=True)
        return {"deviance": Measured.mean_of(_deviances(model, y)), **found}

    def as_numbers(self, model: Predictions, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return y[:, 0].astype(float), Poisson().mean(model.outputs[:, 0].astype(float)) * y[:, 1]

    def columns(self, model: Predictions) -> dict[str, np.ndarray]:
        """The log of each row's exposure has been added to its output."""
        return {"prediction": np.exp(model.outputs[:, 0].astype(float)) * self._usual_rate}

    def to_onnx(self, add: AddNode, outputs: str, calibration: Calibration) -> list[GraphOutput]:
        rates = add("Exp", add("Gather", outputs, 0, axis=1))
        add("Mul", rates, self._usual_rate, out="prediction")
        return [GraphOutput("prediction", float, "the expected count")]

    @property
    def _has_exposure(self) -> bool:
        return bool(self.target.target and self.target.target.exposure)

    @property
    def _usual_rate(self) -> float:
        return self.target.target_mean if self.target.target_mean > 0 else 1.0


def _deviances(model: Predictions, y: np.ndarray) -> np.ndarray:
    return 2 * np.maximum(Poisson().loss(model.outputs.astype(float), y.astype(float)), 0)
