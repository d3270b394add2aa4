"""A user's own loss and metric, which `train.loss` and `metric` name."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from sarto_core.config import Config
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.tasks import task_of
from sarto_core.tasks.base import Predictions, Task, TorchLoss
from sarto_core.user_code import resolve

if TYPE_CHECKING:
    from torch import Tensor

Score = Callable[[np.ndarray, np.ndarray], float | None]
_LARGEST = 1e140
_TRIAL_ROWS = 12


def is_function(metric: str) -> bool:
    """Tell whether the setting `metric` names a function."""
    return ":" in metric


def task_in(config: Config, schema: Schema) -> Task:
    """Return a schema's task, with the loss and the metric that the settings name."""
    task = task_of(schema)
    if config.train.loss:
        task.user_loss = user_loss(config.train.loss)
    if is_function(config.metric):
        task.user_metric = user_metric(config.metric)
    return task


def user_loss(reference: str) -> TorchLoss:
    """Return the loss of each row. If the function gives a batch's mean, every row gets that."""
    function = resolve(reference, "train.loss")

    def loss(outputs: "Tensor", y: "Tensor") -> "Tensor":
        losses = function(outputs.float(), y)
        return losses.expand(len(y)) if not losses.dim() else losses.reshape(len(y))

    return loss


def user_metric(reference: str) -> tuple[str, Score]:
    """Return the name that a function's scores have in the results, and the function.

    A score that the rows do not define is `None`, and so is a `ValueError`, as scikit-learn raises.
    """
    function = resolve(reference, "metric")

    def score(y: np.ndarray, predictions: np.ndarray) -> float | None:
        try:
            value = function(y, predictions)
        except (ValueError, ZeroDivisionError):
            return None
        return float(value) if value is not None and abs(value) < _LARGEST else None

    name = getattr(function, "__name__", "")
    is_error = getattr(function, "lower_is_better", name.endswith(("error", "loss", "deviance")))
    return "custom_error" if is_error else "custom_score", score


def try_functions(config: Config, schema: Schema) -> None:
    """Call the user's functions on made-up rows, so that a fault in them is found before training."""
    if not (config.train.loss or is_function(config.metric)):
        return
    task, random = task_of(schema), np.random.default_rng(0)
    outputs = random.normal(size=(_TRIAL_ROWS, schema.outputs)).astype(np.float32)
    y = task.example_targets(_TRIAL_ROWS)
    if task.is_scaled:  # on both sides of the outputs
        y = task.random_targets(y, random)
    if config.train.loss:
        _try_loss(config.train.loss, outputs, y)
    if is_function(config.metric):
        function = resolve(config.metric, "metric")
        try:
            math.isnan(function(*task.as_numbers(Predictions(outputs), y)) or 0)
        except Exception as error:
            raise UserError(
                f"metric: the function fails ({type(error).__name__}: {error}). It must take two "
                "arrays, of the targets and of the predicted probabilities or values, and return a number."
            ) from error


def _try_loss(reference: str, outputs: np.ndarray, y: np.ndarray) -> None:
    import torch

    loss, given, targets = user_loss(reference), torch.tensor(outputs), torch.tensor(y)
    shapes = f"outputs of shape (rows, {outputs.shape[1]}) and targets of shape "
    shapes += f"(rows, {y.shape[1]})" if y.ndim > 1 else "(rows,)"
    try:
        with torch.enable_grad():
            losses = loss(given.requires_grad_(), targets)
            losses.sum().backward()
    except Exception as error:
        raise UserError(
            f"train.loss: the function fails ({type(error).__name__}: {error}). It must take {shapes}, "
            "and return a loss for each row, or their mean, that has a gradient."
        ) from error
    if torch.isclose(losses.mean(), loss(given, targets.roll(1, 0)).mean(), rtol=1e-6):
        raise UserError(
            f"train.loss: the function does not pair each output with its own target. It gets {shapes}, "
            "which broadcast against each other: use outputs[:, 0]."
        )
