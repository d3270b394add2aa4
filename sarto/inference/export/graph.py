"""One ONNX graph from the user's own rows to the user's own labels and units."""

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from client_app.saved_model import FinalModel
from sarto.inference.export.description import graph_inputs
from sarto_core.config.tables import CategoryFeature, DateFeature
from sarto_core.data.inputs import TableInputs
from sarto_core.data.normalisation import find_labels, key_among
from sarto_core.onnx_nodes import ONNX_TYPES, Nodes, add_prefix
from sarto_core.tasks import task_of
from sarto_core.tasks.base import GraphOutput

Block = tuple[str, list[int]]
"""A matrix, and where in the network's input each of its columns belongs."""


def encode_columns(nodes: Nodes, inputs: TableInputs, out: str) -> list[ValueInfoProto]:
    """Add the steps from `numbers` and `categories` to `out`, and return those two inputs."""
    features = list(inputs.features.values())
    starts = np.cumsum([0, *(feature.width for feature in features)]).tolist()
    numbers, categories, texts = [], [], list[int]()
    for feature, start in zip(features, starts, strict=False):
        if isinstance(feature, CategoryFeature):
            categories.append((feature, start))
        elif feature.type == "text":
            texts += range(start, start + feature.width)
        else:
            numbers.append((feature, start))
    blocks = _scaled(nodes, numbers, inputs.clip) if numbers else []
    blocks += [_one_hot(nodes, column, *placed) for column, placed in enumerate(categories)]
    blocks += [("texts", texts)] * bool(texts)
    floats = [nodes("Cast", matrix, to=TensorProto.FLOAT) for matrix, _ in blocks]
    order = np.argsort([place for _, places in blocks for place in places])
    nodes("Gather", nodes("Concat", *floats, axis=1), order, axis=1, out=out)
    given: dict[str, tuple[int, list]] = {
        "numbers": (TensorProto.DOUBLE, numbers),
        "categories": (TensorProto.STRING, categories),
        "texts": (TensorProto.FLOAT, texts),
    }
    return [
        helper.make_tensor_value_info(name, kind, ["rows", len(columns)])
        for name, (kind, columns) in given.items()
        if columns
    ]


def _designed(nodes: Nodes, inputs: TableInputs, out: str) -> list[ValueInfoProto]:
    assert inputs.design
    given = encode_columns(nodes, inputs, out="sarto/features")
    encoded = nodes("Cast", "sarto/features", to=float)
    numbers = [name for name, feature in inputs.features.items() if feature.type != "category"]
    computed = inputs.design.compute(
        inputs.features,
        nodes,
        lambda name: nodes("Gather", "numbers", [numbers.index(name)], axis=1),
        lambda place: nodes("Gather", encoded, [place], axis=1),
    )
    whole = nodes("Concat", *computed, axis=1)
    # Adding 0·x keeps a value that is not finite, such as the log of 0, from being clipped to one.
    held = nodes("Add", nodes("Clip", whole, -inputs.clip, inputs.clip), nodes("Mul", whole, 0.0))
    nodes("Cast", held, to=TensorProto.FLOAT, out=out)
    return given


def _scaled(nodes: Nodes, placed: list, clip: float) -> list[Block]:
    def zero_where_missing(matrix: str) -> str:
        return nodes("Where", nodes("IsNaN", matrix), 0.0, matrix)

    centred = nodes("Sub", "numbers", [feature.mean for feature, _ in placed])
    scaled = zero_where_missing(nodes("Div", centred, [feature.std for feature, _ in placed]))
    blocks = [(nodes("Clip", scaled, -clip, clip), [start for _, start in placed])]
    for column, (feature, start) in enumerate(placed):
        cycles = feature.cycles if isinstance(feature, DateFeature) else []
        if feature.flag_missing or cycles:
            values = nodes("Gather", "numbers", [column], axis=1)
        if feature.flag_missing:
            blocks.append((nodes("IsNaN", values), [start + 1]))
        if cycles:
            # A cosine is a later sine; some runtimes have no Cos for doubles.
            angles = nodes("Mul", values, np.repeat(2 * np.pi / np.array(cycles), 2))
            waves = nodes("Sin", nodes("Add", angles, [0, np.pi / 2] * len(cycles)))
            end = start + feature.width
            blocks.append((zero_where_missing(waves), list(range(end - 2 * len(cycles), end))))
    return blocks


def _one_hot(nodes: Nodes, column: int, feature: CategoryFeature, start: int) -> Block:
    names, key = feature.categories, key_among(feature.categories, exact=feature.exact)
    spellings = [spelled for name in (*names, *feature.aliases) for spelled in (name, key(name))]
    found = find_labels(spellings, names, feature.aliases, exact=feature.exact)
    places = dict(zip(spellings, found, strict=True))
    number = nodes(
        "LabelEncoder",
        nodes("Gather", "categories", [column], axis=1),
        domain="ai.onnx.ml",
        keys_strings=list(places),
        values_int64s=list(places.values()),
        default_int64=-1,
    )
    each = np.arange(feature.width)
    return nodes("Equal", number, each), (start + each).tolist()


_INSIDE = "sarto/network/"


def onnx_model(model: FinalModel) -> tuple[ModelProto, list[GraphOutput]]:
    """Join the encoding, the model and the task's last steps in one graph, and list its outputs."""
    inputs, nodes = model.schema.inputs, Nodes("sarto")
    tokens = getattr(inputs, "tokens", False)
    if isinstance(inputs, TableInputs):
        encode = _designed if inputs.design else encode_columns
        given = encode(nodes, inputs, out=_INSIDE + "x")
    else:
        ((name, sides),) = graph_inputs(model.schema).items()
        kind = TensorProto.INT64 if tokens else TensorProto.FLOAT
        given = [helper.make_tensor_value_info(name, kind, ["rows", *sides])]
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
    if "exposure" in graph_inputs(model.schema):
        shape: list[str | int] = ["rows", 1]
        nodes.graph.input.append(
            helper.make_tensor_value_info("exposure", TensorProto.DOUBLE, shape)
        )
        doubles = nodes("Add", doubles, nodes("Log", "exposure"))
    outputs = task_of(model.schema).to_onnx(nodes, doubles, model.calibration)
    for name, dtype, _, columns in outputs:
        sizes: list[str | int] = ["rows", len(columns)] if columns else ["rows"]
        nodes.graph.output.append(helper.make_tensor_value_info(name, ONNX_TYPES[dtype], sizes))
    whole.graph.CopyFrom(nodes.graph)
    onnx.checker.check_model(whole)
    return whole, outputs
