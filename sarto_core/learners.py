"""A kind of model: how it starts, predicts, is fitted at one client, and is exported."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sarto_core.config import Config
from sarto_core.data.rows import Rows, Splits
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError

if TYPE_CHECKING:
    from onnx import ModelProto

Parameters = dict[str, Any]
"""One fitted model, as NumPy arrays or torch tensors by name."""


class Learner:
    """Subclass it for models that are not networks, and name it in the algorithm's file."""

    def __init__(self, config: Config, schema: Schema) -> None:
        self.config, self.schema = config, schema

    def initial(self) -> Parameters:
        """Return the model that a run starts from, the same in every process."""
        return {}

    def outputs(self, weights: Parameters, x: np.ndarray) -> np.ndarray:
        """Return `schema.outputs` numbers for each encoded row: logits, or standardised values."""
        raise self._lacks("outputs", "Define it.")

    def fit_alone(self, rows: Rows) -> Parameters:
        """Fit the local baseline: the model that a client would get from its own training rows."""
        raise self._lacks("fit_alone", "Define it, or set baseline=false.")

    def to_onnx(self, weights: Parameters) -> "ModelProto":
        """Return `outputs` as a graph of opset 18, from float rows named `x` to `outputs`."""
        raise self._lacks("to_onnx", "Define it, or use `sarto predict`.")

    def model(self, weights: Parameters) -> Any:
        """Return what `Run.model` gives a user."""
        return weights

    def tensors(self, weights: Parameters) -> Parameters:
        """Return all that an export stores of a model."""
        return weights

    def fixed(self) -> Parameters:
        """Return what all of its models share and never change. It is stored once."""
        return {}

    def prepare(self, rows: Splits, folder: Path) -> Splits:
        """Return a client's rows as `outputs` is to get them. `folder` may hold a cache."""
        return rows

    def _lacks(self, method: str, fix: str) -> UserError:
        return UserError(f"The learner {type(self).__name__} has no `{method}`. {fix}")
