"""Turns a torch network into an ONNX graph that takes any number of rows."""

import inspect
import logging
import warnings
from contextlib import redirect_stderr, suppress
from io import StringIO
from typing import Any

import torch
from onnx import ModelProto, helper
from torch import Tensor, nn

from sarto_core.data.inputs import ImageInputs
from sarto_core.data.schema import Inputs
from sarto_core.errors import UserError
from sarto_core.models.adapting import Forward
from sarto_core.onnx_nodes import add_prefix

_OPSET = 18
_CAUSAL_HINTS = {nn.TransformerEncoder: "is_causal", nn.TransformerDecoder: "tgt_is_causal"}


class _Network(nn.Module):
    def __init__(self, model: nn.Module, inputs: Inputs) -> None:
        super().__init__()
        self.model, self.prepare = model, inputs.prepare
        for layer in self.model.modules():
            if type(layer) in _CAUSAL_HINTS:
                layer.register_forward_pre_hook(_with_causal_hint, with_kwargs=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.model(self.prepare(x))


def _with_causal_hint(layer: nn.Module, inputs: tuple, named: dict) -> tuple[tuple, dict]:
    """Without the hint, torch branches on the mask's values, which cannot be exported."""
    hint = _CAUSAL_HINTS[type(layer)]
    given = inspect.signature(layer.forward).bind(*inputs, **named).arguments
    return (), given | {hint: bool(given.get(hint))}


def trace(model: nn.Module, inputs: Inputs) -> ModelProto:
    """Return the network as a graph from stored rows, `x`, to `outputs`."""
    network, shape = _Network(model, inputs).eval(), inputs.shape
    if isinstance(inputs, ImageInputs):
        shape = inputs.height, inputs.width, inputs.channels
    example = torch.ones(
        2, *shape, dtype=torch.int64 if hasattr(inputs, "tokens") else torch.float32
    )
    forwards = (vars(layer).get("forward") for layer in network.modules())
    if not any(isinstance(forward, Forward) and forward.double for forward in forwards):
        with suppress(UserError):
            traced = _trace(network, example, {0: torch.export.Dim("rows")})
            # The exporter fixes the number of rows without a word where a model calls `len(x)`.
            if not traced.graph.input[0].type.tensor_type.shape.dim[0].HasField("dim_value"):
                return traced
    return _row_by_row(_trace(network, example, None))


def _trace(network: nn.Module, example: Tensor, free: dict[int, Any] | None) -> ModelProto:
    # The exporter warns and prints about its own internals, which a user can do nothing about.
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            program = torch.onnx.export(
                network,
                (example,),
                input_names=["x"],
                output_names=["outputs"],
                dynamic_shapes=(free,),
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
        logging.disable(level)
    assert program is not None
    return program.model_proto


def _row_by_row(traced: ModelProto) -> ModelProto:
    """Turn a network for exactly two rows into a loop that gives it each row twice."""
    graph, node = traced.graph, helper.make_node
    row = helper.make_tensor_value_info("row", graph.input[0].type.tensor_type.elem_type, None)
    answer = helper.make_tensor_value_info(
        "answer", graph.output[0].type.tensor_type.elem_type, None
    )
    add_prefix(graph, "pair/")
    steps = [
        node("Constant", [], ["axes"], value_ints=[0]),
        node("Constant", [], ["first"], value_int=0),
        node("Unsqueeze", ["row", "axes"], ["single"]),
        node("Concat", ["single", "single"], ["pair/x"], axis=0),
        *graph.node,
        node("Gather", ["pair/outputs", "first"], ["answer"]),
    ]
    body = helper.make_graph(steps, "row", [row], [answer])
    graph.ClearField("node")
    graph.node.append(node("Scan", ["x"], ["outputs"], body=body, num_scan_inputs=1))
    return traced
