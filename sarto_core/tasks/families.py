"""The losses that `glm` and `trees` lower. By default, an exponential family with its canonical link.

A margin is a prediction on the link's scale. With a canonical link, the loss's gradient by the
margin is `mean − response`, and its second derivative is the variance. The last axis of margins has
`size` entries, the one before it is the rows, and a first one may be the fits.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np

AddNode = Callable[..., str]
"""Adds an operator to an ONNX graph, as in `add("Mul", name, 2.0)`, and names its result."""
Pair = tuple[np.ndarray, np.ndarray]
_ROWS_AT_ONCE = 8192


class Family(ABC):
    """The distribution of a target around its mean.

    Where a method takes `among`, that marks the rows of each fit. Only a loss that compares rows
    with each other needs it.
    """

    size = 1
    """How many margins a row has."""
    model: ClassVar[str] = "generalised linear"
    ratio: ClassVar[str | None] = None
    """What the exponential of a coefficient is called, if it means anything."""
    has_dispersion: ClassVar[bool] = False
    """The loss is a log-likelihood only once it is divided by a variance that must be estimated."""
    may_scatter: ClassVar[bool] = False
    """Real outcomes often scatter more than its variance says, by a factor that `glm` estimates."""
    rowwise: ClassVar[bool] = True
    """A row's loss is its own. Else only the differences between a client's margins count."""
    longest_step: ClassVar[float] = np.inf
    """The most that a tree's leaf may move a margin, before its rate."""
    shape: float | None = None
    """A further parameter that `glm` estimates, by `shape_derivatives` and `with_shape`."""

    def response(self, y: np.ndarray) -> np.ndarray:
        """Return the encoded targets of one client, as the other methods take them."""
        return y.astype(np.float64)[:, None]

    def tallies(self, response: np.ndarray, among: np.ndarray | None = None) -> Pair:
        """Return each row's outcome and weight. A mean is the sum of the one over that of the other."""
        return response, np.ones(response.shape)

    def totals(self, response: np.ndarray, among: np.ndarray) -> Pair:
        """Return each fit's sums of the `tallies`."""
        outcome, weight = (among[:, None] @ part for part in self.tallies(response, among))
        return outcome[:, 0], weight[:, 0]

    def average(self, total: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Estimate a mean from the sums of some rows' `tallies`. Its link is always finite."""
        return total / np.maximum(weight, 1)

    def levelled(self, margins: np.ndarray) -> np.ndarray:
        """Return several fits' margins in a form in which one fit's can stand beside another's."""
        return margins

    def informative(self, response: np.ndarray) -> int:
        """Count the rows that tell two models apart."""
        return len(response)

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
        """Return the variance of a row of weight 1."""

    @abstractmethod
    def loss(
        self, margins: np.ndarray, response: np.ndarray, among: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each row's half deviance."""

    def derivatives(
        self, margins: np.ndarray, response: np.ndarray, among: np.ndarray | None = None
    ) -> Pair:
        """Return the summed loss's gradient by the margins, and the diagonal of its Hessian."""
        mean = self.mean(margins)
        return mean - response, self.variance(mean)

    def usual_curvature(self, mean: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return the second derivative that a row of this mean and weight can be expected to have."""
        return self.variance(mean) * weight

    def hessian(self, x: np.ndarray, margins: np.ndarray, response: np.ndarray) -> np.ndarray:
        """Return the Hessian of one fit's summed loss by the coefficients of `x`, margin after margin."""
        hessian = np.zeros((self.size * x.shape[1],) * 2)
        for start in range(0, len(x), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            self._add_hessian(hessian, x[some], margins[some], response[some])
        return hessian

    def hessian_times(
        self, margins: np.ndarray, response: np.ndarray, direction: np.ndarray
    ) -> np.ndarray:
        """Multiply each row's Hessian by its margins with a direction."""
        return self.derivatives(margins, response)[1] * direction

    def dispersion(self, mean_deviance: np.ndarray) -> np.ndarray:
        """Return by how much the loss is too large for a log-likelihood. Shrinkage allows for that."""
        return (
            np.maximum(mean_deviance, 1e-12) if self.has_dispersion else np.ones_like(mean_deviance)
        )

    def shape_derivatives(self, margins: np.ndarray, response: np.ndarray) -> np.ndarray:
        """Return, for each row, three derivatives of its loss by the log of `shape`: the first, the
        second, and the one that is also by its margin."""
        raise NotImplementedError

    def with_shape(self, shape: float) -> Self:
        """Return the family with another `shape`."""
        raise NotImplementedError

    def _add_hessian(
        self, hessian: np.ndarray, x: np.ndarray, margins: np.ndarray, response: np.ndarray
    ) -> None:
        width = x.shape[1]
        for number, curvature in enumerate(self.derivatives(margins, response)[1].T):
            block, root = (
                slice(number * width, (number + 1) * width),
                x * np.sqrt(curvature)[:, None],
            )
            hessian[block, block] += root.T @ root


class LogLink(Family):
    """A family of rates, which are in units of the usual one."""

    longest_step = 3.0
    _HIGHEST = 40.0

    def average(self, total: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return (total + 0.5) / (weight + 0.5)

    def mean(self, margins: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(margins, self._HIGHEST))

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def link_to_onnx(self, add: AddNode, mean: str) -> str:
        return add("Log", mean)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean


class Gaussian(Family):
    """A quantity, under squared error."""

    model = "linear"
    has_dispersion = True

    def mean(self, margins: np.ndarray) -> np.ndarray:
        return margins

    def link(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def link_to_onnx(self, add: AddNode, mean: str) -> str:
        return mean

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def loss(
        self, margins: np.ndarray, response: np.ndarray, among: np.ndarray | None = None
    ) -> np.ndarray:
        return ((margins - response) ** 2)[..., 0] / 2


class Binomial(Family):
    """Two classes. The margin is the second one's log-odds."""

    model, ratio = "logistic", "odds ratio"

    def average(self, total: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return (total + 0.5) / (weight + 1)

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

    def loss(
        self, margins: np.ndarray, response: np.ndarray, among: np.ndarray | None = None
    ) -> np.ndarray:
        softplus = np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins)))
        return (softplus - margins * response)[..., 0]


class Multinomial(Family):
    """More than two classes, with a logit for each."""

    model, ratio = "multinomial logistic", "odds ratio"

    def __init__(self, classes: int) -> None:
        self.size = classes

    def response(self, y: np.ndarray) -> np.ndarray:
        return np.eye(self.size)[y]

    def average(self, total: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return (total + 1 / self.size) / (weight + 1)

    def mean(self, margins: np.ndarray) -> np.ndarray:
        odds = np.exp(margins - margins.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def link_to_onnx(self, add: AddNode, mean: str) -> str:
        return add("Log", mean)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def loss(
        self, margins: np.ndarray, response: np.ndarray, among: np.ndarray | None = None
    ) -> np.ndarray:
        shifted = margins - margins.max(axis=-1, keepdims=True)
        return np.log(np.exp(shifted).sum(axis=-1)) - (shifted * response).sum(axis=-1)

    def hessian_times(
        self, margins: np.ndarray, response: np.ndarray, direction: np.ndarray
    ) -> np.ndarray:
        mean = self.mean(margins)
        return mean * (direction - (mean * direction).sum(axis=-1, keepdims=True))

    def _add_hessian(
        self, hessian: np.ndarray, x: np.ndarray, margins: np.ndarray, response: np.ndarray
    ) -> None:
        """A row adds (diag p − ppᵀ) ⊗ xxᵀ."""
        width = x.shape[1]
        scaled = (self.mean(margins)[:, :, None] * x[:, None, :]).reshape(len(x), self.size * width)
        hessian -= scaled.T @ scaled
        blocks = scaled.T @ x
        for start in range(0, len(hessian), width):
            block = slice(start, start + width)
            hessian[block, block] += blocks[block]
