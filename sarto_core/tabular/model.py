"""The model that a client keeps: `base`, plus each part's margin times its weight."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sarto_core.data.schema import Schema
from sarto_core.learners import Learner
from sarto_core.tabular.fitting import Arrays, family_of
from sarto_core.tabular.predictor import sum_trees, trees_to_onnx

if TYPE_CHECKING:
    from onnx import ModelProto

_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class TableModel:
    """A fitted GLM, trees, or blend. Call it on encoded rows, as one would a network."""

    schema: Schema
    arrays: Arrays

    @property
    def parts(self) -> dict[str, Arrays]:
        """The arrays of `glm`, `trees` and `forest`, where it has them. Each has its `weight`."""
        parts: dict[str, Arrays] = {}
        for key, array in self.arrays.items():
            name, dot, rest = key.partition(".")
            if dot:
                parts.setdefault(name, {})[rest] = array
        return parts

    def __call__(self, x: Any) -> np.ndarray:
        """Return a logit for each class, or the standardised value."""
        starts = range(0, max(len(x), 1), _ROWS_AT_ONCE)
        margins = [self._margins(np.asarray(x[n : n + _ROWS_AT_ONCE], np.float32)) for n in starts]
        return outputs_of(self.schema, np.concatenate(margins))

    def _margins(self, x: np.ndarray) -> np.ndarray:
        total = np.tile(self.arrays["base"], (len(x), 1))
        for part in self.parts.values():
            if "coefficients" in part:
                margins = x @ part["coefficients"][:, 1:].T + part["coefficients"][:, 0]
            elif "offset" in part:
                margins = sum_trees(part, x) + part["offset"]
            else:
                margins = family_of(self.schema).link(sum_trees(part, x))
            total += part["weight"] * margins
        return total

    def to_onnx(self) -> "ModelProto":
        """Return the same steps as a graph."""
        from onnx import TensorProto, helper

        from sarto_core.onnx_nodes import Nodes

        add, family = Nodes("tabular"), family_of(self.schema)
        x = add("Cast", "x", to=float)
        total = add("Add", add("Mul", add("Gather", x, [0], axis=1), 0.0), self.arrays["base"])
        for part in self.parts.values():
            if "coefficients" in part:
                intercept, slopes = part["coefficients"][:, 0], part["coefficients"][:, 1:]
                margins = add("Add", add("MatMul", x, slopes.T), intercept)
            elif "offset" in part:
                trees = trees_to_onnx(add, part, "x") if len(part["roots"]) else 0.0
                margins = add("Add", trees, part["offset"])
            else:
                margins = family.link_to_onnx(add, trees_to_onnx(add, part, "x"))
            total = add("Add", total, add("Mul", margins, part["weight"]))
        spread = add("MatMul", total, family.outputs(np.eye(family.size)))
        add("Add", spread, outputs_of(self.schema, np.zeros(family.size)), out="outputs")
        for ends, name, kind, width in (
            (add.graph.input, "x", TensorProto.FLOAT, self.schema.inputs.shape[0]),
            (add.graph.output, "outputs", TensorProto.DOUBLE, self.schema.outputs),
        ):
            ends.append(helper.make_tensor_value_info(name, kind, ["rows", width]))
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
        return helper.make_model(add.graph, opset_imports=opsets, ir_version=9)


def outputs_of(schema: Schema, margins: np.ndarray) -> np.ndarray:
    """Turn margins into outputs. Class weights scale the odds, as they would in a network's training."""
    return family_of(schema).outputs(margins) + np.log(schema.class_weights or 1.0)


class TableLearner(Learner):
    """The learner of `glm`, `trees` and `stack`."""

    def model(self, weights: Arrays) -> TableModel:
        return TableModel(self.schema, weights)

    def outputs(self, weights: Arrays, x: np.ndarray) -> np.ndarray:
        return self.model(weights)(x)

    def to_onnx(self, weights: Arrays) -> "ModelProto":
        return self.model(weights).to_onnx()
