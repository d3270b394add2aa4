"""A model's outputs, in the user's own labels and units."""

import logging
import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from client_app.final_model import FinalModel
from sarto.new_images import class_numbers, read_images
from sarto_core.config.data import TableData
from sarto_core.data.images import ImageInputs
from sarto_core.data.tables.encoding import encode_target
from sarto_core.data.tables.reading import read_table
from sarto_core.errors import UserError
from sarto_core.metrics import Scores, score
from sarto_core.names import printable, spreadsheet_text

log = logging.getLogger("sarto")


def predict(model: FinalModel, data: Any) -> pd.DataFrame:
    schema, decision = model.schema, model.decision
    outputs = _outputs(model, schema.inputs.encode(_read(model, data)[0]))
    index = data.index if isinstance(data, pd.DataFrame) else None
    if schema.task == "regression":
        values = outputs[:, 0].astype(np.float64) * schema.target_std + schema.target_mean
        return pd.DataFrame({"prediction": values}, index=index)
    columns = [f"p_{name}" for name in schema.classes]
    table = pd.DataFrame(np.exp(decision.log_probabilities(outputs)), index=index, columns=columns)
    table.insert(0, "prediction", np.array(schema.classes)[decision.predicted(outputs)])
    return table


def evaluate(model: FinalModel, data: Any, labels: Any = None) -> Scores:
    """`rows` counts those that were scored: a table's rows with no target are left out."""
    schema, (data, stored) = model.schema, _read(model, data)
    outputs = _outputs(model, schema.inputs.encode(data))
    if isinstance(schema.inputs, ImageInputs):
        y = class_numbers(stored if labels is None else labels, len(outputs), schema)
    elif labels is not None:
        raise UserError("A table holds its own labels. Put them in its target column.")
    else:
        y, known = encode_target(data, schema)
        outputs = outputs[known]
    if not len(y):
        raise UserError("No row has a label to score against. Fill them in, or use `predict`.")
    return {"rows": len(y), **score(outputs, y, schema, model.decision)}


def write_csv(predictions: pd.DataFrame, file: BinaryIO) -> None:
    """UTF-8 in any locale. A label that a spreadsheet would run as a formula gets a leading `'`."""
    column = predictions["prediction"]
    if not pd.api.types.is_numeric_dtype(column):
        column = column.map({label: spreadsheet_text(label) for label in column.unique()})
    digits = "%.10g" if len(predictions.columns) == 1 else "%.7g"
    predictions.assign(prediction=column).to_csv(
        file, index=False, float_format=digits, lineterminator="\n"
    )
    file.flush()


def _read(model: FinalModel, data: Any) -> tuple[Any, Any]:
    """`data`, or what the file at that path holds; and the labels that come with images."""
    if not isinstance(data, str | os.PathLike):
        return data, None
    path, inputs = Path(data).expanduser(), model.schema.inputs
    if isinstance(inputs, ImageInputs):
        return read_images(path, inputs)
    assert isinstance(model.config.data, TableData)
    table = read_table(path, model.config.data, expect=list(inputs.features))
    for warning in table.attrs.get("warnings", []):
        log.warning("Warning: %s", printable(warning))
    if len(gaps := np.flatnonzero(np.diff(table.index) > 1)):
        log.warning(
            "Warning: after row %d of %s, line numbers and predictions no longer run in step. "
            "Empty rows get no prediction.",
            table.index[gaps[0]],
            printable(str(path)),
        )
    return table, None


def _outputs(model: FinalModel, x: np.ndarray) -> np.ndarray:
    outputs = model.outputs(np.require(x, requirements=["C", "W"]))
    if len(broken := np.flatnonzero(~np.isfinite(outputs).all(axis=1))):
        raise UserError(
            f"The model has no answer for row {broken[0] + 1}. "
            "Look there for a value that is missing, infinite or huge."
        )
    return outputs
