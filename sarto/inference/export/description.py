"""The `model.json` and the `README.md` of an export."""

from pathlib import Path
from typing import Any

from client_app.saved_model import FinalModel
from sarto_core import __version__
from sarto_core.data.inputs import ImageInputs, TableInputs
from sarto_core.data.schema import Schema
from sarto_core.names import spreadsheet_text
from sarto_core.tasks import task_of
from sarto_core.tasks.base import Calibration, GraphOutput

_README = """\
# A model exported by sarto

    pip install onnxruntime pandas{extra}
    python predict.py {example}

| file | holds |
| --- | --- |
| `predict.py` | the command above, and a function `predict` that you can import |
| `model.onnx` | preprocessing, model, calibration and threshold, for any ONNX runtime |
| `model.json` | the client, the inputs in order, the classes, and every constant of the graph's own steps |
| `model.safetensors` | the model's arrays alone; a network's have their names in PyTorch |

{caution}## `model.onnx`

| name | type | holds |
| --- | --- | --- |
{rows}
"""
_FOREST = """\
The model has a forest whose leaves hold as few as three of the client's rows. Guard it as you would them.

"""
_MEMORY = """\
The model holds the features and the labels of the client's training rows. Guard it as you would them.

"""
_ADAPTER = """\
`adapter/` is for peft: `PeftModel.from_pretrained(base, "adapter")`, where `base` is the pretrained model
with as many outputs as this one. Where the head has a bias, the calibration is built into it.
Where it has none, as in GPT-2, multiply the logits by `scale` and add `shift`, both in `model.json`.

"""
_TENSORS = {
    "images": "float, rows × height × width × channels | pixels, as the data set stores them; "
    "`pixels.py` makes them of an image file",
    "values": "float, rows × the shape of `inputs.values` in `model.json` | as in training",
    "tokens": "int64, rows × the shape of `inputs.tokens` in `model.json` | as in training, filled "
    "up with 0; for a model of texts, `words.py` makes them",
    "numbers": "double, rows × columns | the columns of `inputs.numbers` in `model.json`, in their "
    "own units, after `encoding.rules`; 1 for yes and 0 for no; dates as days since 1970-01-01 "
    "UTC; NaN where missing",
    "categories": "string, rows × columns | the columns of `inputs.categories`, spelled as in "
    "`encoding` or in lower case; any other text counts as missing",
    "texts": "float, rows × inputs | the columns of `inputs.texts`, side by side, as `predict.py` "
    "encodes them with `words.py` and any `tokenizer.json` and `encoder.onnx`",
    "exposure": "double, rows × 1 | what the count is taken over; 1 gives the rate",
}
_EXAMPLES = {"table": "rows.csv", "image": "image.png    # or images.npy", "text": "lines.txt"}
_TYPES = {float: "double", int: "int64", str: "string"}


def describe(model: FinalModel, outputs: list[GraphOutput]) -> dict[str, Any]:
    """Make the content of `model.json`."""
    schema = model.schema
    about: dict[str, Any] = {
        "version": __version__,
        "client": model.client,
        "task": schema.task,
        "target": schema.target and schema.target.column,
        "classes": schema.classes,
        "classes_in_csv": {name: spreadsheet_text(name) for name in schema.classes},
        "inputs": graph_inputs(schema),
        "encoding": schema.inputs.model_dump(mode="json"),
        "model": {"name": Path(model.config.algorithm.name).stem}
        if model.learner_reference
        else model.config.model.model_dump(mode="json", exclude={"weights"}),
        "outputs": {output.name: output.columns or [output.name] for output in outputs},
        **task_of(schema).constants(),
    }
    if schema.classes or model.calibration != Calibration():
        # The baseline hazard lists the times of the client's events.
        about |= model.calibration.model_dump(mode="json", exclude={"baseline"})
    if isinstance(schema.inputs, TableInputs):
        about["text_encoding"] = getattr(model.config.data, "encoding", None) or "utf-8-sig"
    return about


def readme(model: FinalModel, outputs: list[GraphOutput]) -> str:
    """Write the text that tells how to run the export."""
    inputs = graph_inputs(model.schema)
    rows = [f"| `{name}` (in) | {_TENSORS[name]} |" for name in inputs]
    for name, dtype, meaning, columns in outputs:
        shape = f"rows × {len(columns)}" if columns else "rows"
        rows.append(f"| `{name}` (out) | {_TYPES[dtype]}, {shape} | {meaning} |")
    kind = model.schema.inputs.kind
    example, extra = _EXAMPLES.get(kind, "rows.npy"), " pillow" if kind == "image" else ""
    texts = getattr(model.schema.inputs, "texts", {})
    extra += " tokenizers" * any(feature.model for feature in texts.values())
    has_memory = len(model.own_weights) < len(model.weights)
    caution = _FOREST * ("forest.weight" in model.weights) + _MEMORY * has_memory
    caution += _ADAPTER * bool(getattr(model.config.model, "lora", None))
    return _README.format(example=example, extra=extra, rows="\n".join(rows), caution=caution)


def graph_inputs(schema: Schema) -> dict[str, list]:
    """Return the names of the graph's inputs, each with its shape or its columns."""
    inputs = schema.inputs
    if isinstance(inputs, ImageInputs):
        return {"images": [inputs.height, inputs.width, inputs.channels]}
    if not isinstance(inputs, TableInputs):
        return {"values" if inputs.kind == "array" else "tokens": list(inputs.shape)}
    columns: dict[str, list] = {}
    for name, feature in inputs.features.items():
        given = {"category": "categories", "text": "texts"}.get(feature.type, "numbers")
        columns.setdefault(given, []).append(name)
    if schema.target and schema.target.exposure:
        columns["exposure"] = [schema.target.exposure]
    return columns
