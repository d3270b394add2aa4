"""Exponential families with their canonical links: the losses that `glm` and `trees` lower.

A margin is a prediction on the link's scale. With a canonical link, the loss's gradient by the
margin is `mean − response`, and its second derivative is the variance. The last axis of every array
has `size` entries.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

AddNode = Callable[..., str]
"""Adds an operator to an ONNX graph, as in `add("Mul", name, 2.0)`, and names its result."""


class Family(ABC):
    """The distribution of a target around its mean."""

    size = 1
    """How many margins a row has."""
    has_dispersion: ClassVar[bool] = False
    """The loss is a log-likelihood only once it is divided by a variance that must be estimated."""

    def response(self, y: np.ndarray) -> np.ndarray:
        """Return, for each encoded target, what the mean estimates."""
        return y.astype(np.float64)[:, None]

    def average(self, total: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Estimate a mean from the sum of some rows' responses. Its link is always finite."""
        return total / np.maximum(rows, 1)

    def outputs(self, margins: np.ndarray) -> np.ndarray:
        """Return the outputs that the task takes. They are linear in the margins."""
        return margins

    @abstractmethod
    def mean(self, margins: np.ndarray) -> np.ndarray:
        """Invert the link."""

    @abstractmethod
    def link(self, mean: np.ndarray) -> np.ndarray:
        """Return the margins that have this mean."""

    @abstractmethod
    def link_to_onnx(self, add: AddNode, mean: str) -> str:
        """Add `link` to a graph of doubles."""

    @abstractmethod
    def variance(self, mean: np.ndarray) -> np.ndarray:
        """Return the diagonal of the loss's Hessian by the margins."""

    @abstractmethod
    def loss(self, margins: np.ndarray, response: np.ndarray) -> np.ndarray:
        """Return each row's half deviance."""

    def hessian(self, x: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Return the summed loss's Hessian by the coefficients of `x`, margin after margin."""
        root = x * np.sqrt(self.variance(mean))
        return root.T @ root

    def hessian_times(self, mean: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Multiply each row's Hessian by its margins with a direction."""
        return self.variance(mean) * direction


class Gaussian(Family):
    """A quantity, under squared error."""

    has_dispersion = True

    def mean(self, margins: np.ndarray) -> np.ndarray:
        return margins

    def link(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def link_to_onnx(self, add: AddNode, mean: str) -> str:
        return mean

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def loss(self, margins: np.ndarray, response: np.ndarray) -> np.ndarray:
        return ((margins - response) ** 2)[..., 0] / 2


class Binomial(Family):
    """Two classes. The margin is the second one's log-odds."""

    def average(self, total: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (total + 0.5) / (rows + 1)

    def outputs(self, margins: np.ndarray) -> np.ndarray:
        return np.concatenate([np.zeros_like(margins), margins], axis=-1)

    def mean(self, margins: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-np.maximum(margins, -80)))

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean) - np.log1p(-mean)

    def link_to_onnx(self, add: AddNode, mean: str) -> str:
        return add("Log", add("Div", mean, add("Sub", 1.0, mean)))

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def loss(self, margins: np.ndarray, response: np.ndarray) -> np.ndarray:
        softplus = np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins)))
        return (softplus - margins * response)[..., 0]


class Multinomial(Family):
    """More than two classes, with a logit for each."""

    def __init__(self, classes: int) -> None:
        self.size = classes

    def response(self, y: np.ndarray) -> np.ndarray:
        return np.eye(self.size)[y]

    def average(self, total: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (total + 1 / self.size) / (rows + 1)

    def mean(self, margins: np.ndarray) -> np.ndarray:
        odds = np.exp(margins - margins.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def link_to_onnx(self, add: AddNode, mean: str) -> str:
        return add("Log", mean)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def loss(self, margins: np.ndarray, response: np.ndarray) -> np.ndarray:
        shifted = margins - margins.max(axis=-1, keepdims=True)
        return np.log(np.exp(shifted).sum(axis=-1)) - (shifted * response).sum(axis=-1)

    def hessian(self, x: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """A row adds (diag p − ppᵀ) ⊗ xxᵀ."""
        width = x.shape[1]
        scaled = (mean[:, :, None] * x[:, None, :]).reshape(len(x), self.size * width)
        hessian, blocks = -scaled.T @ scaled, scaled.T @ x
        for start in range(0, len(hessian), width):
            block = slice(start, start + width)
            hessian[block, block] += blocks[block]
        return hessian

    def hessian_times(self, mean: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return mean * (direction - (mean * direction).sum(axis=-1, keepdims=True))
