"""One ONNX graph from the user's own rows to the user's own labels and units."""

import onnx
from onnx import ModelProto, TensorProto, helper

from client_app.saved_model import FinalModel
from sarto.inference.export.columns import encode_columns
from sarto.inference.export.description import graph_inputs
from sarto.inference.export.nodes import ONNX_TYPES, Nodes
from sarto_core.data.inputs import TableInputs
from sarto_core.onnx_names import add_prefix
from sarto_core.tasks import task_of
from sarto_core.tasks.base import GraphOutput

_INSIDE = "sarto/network/"


def onnx_model(model: FinalModel) -> tuple[ModelProto, list[GraphOutput]]:
    """Join the encoding, the model and the task's last steps in one graph, and list its outputs."""
    inputs, nodes = model.schema.inputs, Nodes()
    tokens = getattr(inputs, "tokens", False)
    if isinstance(inputs, TableInputs):
        given = encode_columns(nodes, inputs, out=_INSIDE + "x")
    else:
        ((name, shape),) = graph_inputs(model.schema).items()
        kind = TensorProto.INT64 if tokens else TensorProto.FLOAT
        given = [helper.make_tensor_value_info(name, kind, ["rows", *shape])]
        nodes("Identity", name, out=_INSIDE + "x")
    whole = model.learner().to_onnx(model.weights)
    add_prefix(whole.graph, _INSIDE)
    has_ml = any(opset.domain == "ai.onnx.ml" for opset in whole.opset_import)
    if not has_ml and any(value.name == "categories" for value in given):
        whole.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    nodes.graph.node.extend(whole.graph.node)
    nodes.graph.initializer.extend(whole.graph.initializer)
    nodes.graph.input.extend(given)
    doubles = nodes("Cast", _INSIDE + "outputs", to=float)
    outputs = task_of(model.schema).to_onnx(nodes, doubles, model.calibration)
    for name, dtype, _, columns in outputs:
        sizes: list[str | int] = ["rows", len(columns)] if columns else ["rows"]
        nodes.graph.output.append(helper.make_tensor_value_info(name, ONNX_TYPES[dtype], sizes))
    nodes.graph.name = "sarto"
    whole.graph.CopyFrom(nodes.graph)
    onnx.checker.check_model(whole)
    return whole, outputs
