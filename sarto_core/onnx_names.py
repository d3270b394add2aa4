"""Renames what is in an ONNX graph, so that it can be placed inside another."""

from onnx import GraphProto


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
