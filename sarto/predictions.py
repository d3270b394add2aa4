"""A model's outputs, in the user's own labels and units."""

import logging
import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from client_app.final_model import FinalModel
from sarto.new_inputs import read_new, targets
from sarto_core.config.data import TableData
from sarto_core.data.tables.encoding import encode_target
from sarto_core.data.tables.inputs import TableInputs
from sarto_core.data.tables.reading import read_table
from sarto_core.errors import UserError
from sarto_core.metrics import Scores, score
from sarto_core.names import printable, spreadsheet_text

log = logging.getLogger("sarto")
_FILE = "file"


def predict(model: FinalModel, data: Any) -> pd.DataFrame:
    schema, decision = model.schema, model.decision
    index = data.index if isinstance(data, pd.DataFrame | pd.Series) else None
    if isinstance(schema.inputs, TableInputs):
        x = schema.inputs.encode(_table(model, data))
    else:
        new = read_new(data, schema, model.config, labelled=False)
        x, index = new.x, pd.Index(new.files, name=_FILE) if new.files else index
    outputs = _outputs(model, x)
    if schema.task == "regression":
        values = outputs[:, 0].astype(np.float64) * schema.target_std + schema.target_mean
        return pd.DataFrame({"prediction": values}, index=index)
    columns = [f"p_{name}" for name in schema.classes]
    table = pd.DataFrame(np.exp(decision.log_probabilities(outputs)), index=index, columns=columns)
    table.insert(0, "prediction", np.array(schema.classes)[decision.predicted(outputs)])
    return table


def evaluate(model: FinalModel, data: Any, labels: Any = None) -> Scores:
    """`rows` counts those that were scored: a table's rows with no target are left out."""
    schema = model.schema
    if not isinstance(schema.inputs, TableInputs):
        new = read_new(data, schema, model.config, labelled=labels is None)
        y = targets(new.labels if labels is None else labels, len(new.x), schema)
        outputs = _outputs(model, new.x)
    elif labels is not None:
        raise UserError("A table holds its own labels. Put them in its target column.")
    else:
        outputs = _outputs(model, schema.inputs.encode(table := _table(model, data)))
        y, known = encode_target(table, schema)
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
    if predictions.index.name == _FILE:  # of a folder, whose order the reader cannot know
        predictions = predictions.assign(
            file=[spreadsheet_text(printable(n)) for n in predictions.index]
        )
    predictions.assign(prediction=column).to_csv(
        file, index=False, float_format=digits, lineterminator="\n"
    )
    file.flush()


def _table(model: FinalModel, data: Any) -> Any:
    """`data`, or the table in the file at that path."""
    if not isinstance(data, str | os.PathLike):
        return data
    path, inputs = Path(data).expanduser(), model.schema.inputs
    assert isinstance(model.config.data, TableData) and isinstance(inputs, TableInputs)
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
    return table


def _outputs(model: FinalModel, x: Any) -> np.ndarray:
    outputs = model.outputs(np.require(x, None, ["C", "W"]) if isinstance(x, np.ndarray) else x)
    if len(broken := np.flatnonzero(~np.isfinite(outputs).all(axis=1))):
        raise UserError(
            f"The model has no answer for row {broken[0] + 1}. "
            "Look there for a value that is missing, infinite or huge."
        )
    return outputs
