"""One ONNX graph from the user's own rows to the user's own labels and units."""

import logging
import warnings

import numpy as np
import onnx
import torch
from onnx import ModelProto, TensorProto, ValueInfoProto, helper
from torch import Tensor, nn

from client_app.final_model import FinalModel
from sarto.export.columns import encode_columns
from sarto.export.description import graph_inputs
from sarto.export.nodes import Nodes
from sarto_core.data.tables.inputs import TableInputs
from sarto_core.errors import UserError

_OPSET = 18
_INSIDE = "sarto/network/"


class _Network(nn.Module):
    def __init__(self, model: FinalModel) -> None:
        super().__init__()
        self.model, self.prepare = model.module(), model.schema.inputs.prepare

    def forward(self, x: Tensor) -> Tensor:
        return self.model(self.prepare(x))


def onnx_model(model: FinalModel) -> ModelProto:
    inputs, nodes = model.schema.inputs, Nodes()
    tokens = getattr(inputs, "tokens", False)
    if isinstance(inputs, TableInputs):
        shape, given = list(inputs.shape), encode_columns(nodes, inputs, out=_INSIDE + "x")
    else:
        ((name, shape),) = graph_inputs(model.schema).items()
        kind = TensorProto.INT64 if tokens else TensorProto.FLOAT
        given = [helper.make_tensor_value_info(name, kind, ["rows", *shape])]
        nodes("Identity", name, out=_INSIDE + "x")
    example = torch.ones(2, *shape, dtype=torch.int64 if tokens else torch.float32)
    whole = onnx.compose.add_prefix(_trace(model, example), _INSIDE)
    if any(own.name == "categories" for own in given):
        whole.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    nodes.graph.node.extend(whole.graph.node)
    nodes.graph.initializer.extend(whole.graph.initializer)
    nodes.graph.input.extend(given)
    nodes.graph.output.extend(_decide(nodes, model, _INSIDE + "outputs"))
    nodes.graph.name = "sarto"
    for node in nodes.graph.node:
        node.ClearField("metadata_props")  # torch's stack traces, with this machine's paths
    whole.graph.CopyFrom(nodes.graph)
    onnx.checker.check_model(whole)
    return whole


def _trace(model: FinalModel, example: Tensor) -> ModelProto:
    # The exporter warns about its own internals, which a user can do nothing about.
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Network(model).eval(),
                (example,),
                input_names=["x"],
                output_names=["outputs"],
                dynamic_shapes=({0: torch.export.Dim("rows")},),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(
            f"torch cannot turn this model into ONNX ({cause}). Use `sarto predict`, "
            "or sarto.load(RUN).model(client) for the torch module."
        ) from error
    finally:
        logger.setLevel(level)
    assert program is not None
    return program.model_proto


def _decide(nodes: Nodes, model: FinalModel, outputs: str) -> list[ValueInfoProto]:
    """The steps of `sarto.predictions.predict`."""
    schema, decision = model.schema, model.decision
    outputs = nodes("Cast", outputs, to=TensorProto.DOUBLE)
    if schema.task == "regression":
        scaled = nodes("Mul", nodes("Gather", outputs, 0, axis=1), schema.target_std)
        nodes("Add", scaled, schema.target_mean, out="prediction")
        return [helper.make_tensor_value_info("prediction", TensorProto.DOUBLE, ["rows"])]
    logits = nodes("Add", nodes("Mul", outputs, decision.scale), decision.shift)
    chances = nodes("Softmax", logits, axis=1, out="probabilities")
    if decision.threshold is None:
        number = nodes("ArgMax", outputs, axis=1, keepdims=0)
    else:
        above = nodes("Greater", nodes("Gather", chances, 1, axis=1), decision.threshold)
        number = nodes("Cast", above, to=TensorProto.INT64)
    nodes("Gather", np.array(schema.classes), number, out="prediction")
    return [
        helper.make_tensor_value_info("prediction", TensorProto.STRING, ["rows"]),
        helper.make_tensor_value_info(chances, TensorProto.DOUBLE, ["rows", schema.outputs]),
    ]
