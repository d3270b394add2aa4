"""Builds an ONNX graph, one operator at a time."""

from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

ONNX_TYPES = {float: TensorProto.DOUBLE, int: TensorProto.INT64, str: TensorProto.STRING}


class Nodes:
    """A graph under construction. Each call adds a node, and returns the name of its output."""

    def __init__(self, name: str) -> None:
        self.graph = GraphProto(name=name)
        self._numbers = count()

    def __call__(
        self, operator: str, *inputs: Any, out: str | None = None, **attributes: Any
    ) -> str:
        """The name of the result. An input is an earlier result's name, or a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        if "to" in attributes:
            attributes["to"] = ONNX_TYPES.get(attributes["to"], attributes["to"])
        out = out or self._fresh_name()
        self.graph.node.append(helper.make_node(operator, names, [out], **attributes))
        return out

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        tensor = numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array)
        tensor.name = self._fresh_name()
        self.graph.initializer.append(tensor)
        return tensor.name

    def _fresh_name(self) -> str:
        return f"{self.graph.name}/{next(self._numbers)}"


def add_prefix(graph: GraphProto, prefix: str) -> None:
    """Prefix every name, also where a loop's body uses one from outside, as ONNX's own does not."""
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = prefix + value.name
    for node in graph.node:
        node.ClearField("metadata_props")  # torch's stack traces, with this machine's paths
        node.name = node.name and prefix + node.name
        node.input[:] = [name and prefix + name for name in node.input]
        node.output[:] = [name and prefix + name for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                add_prefix(attribute.g, prefix)
