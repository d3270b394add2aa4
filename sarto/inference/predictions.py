"""A model's outputs, in the user's own labels and units."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from client_app.saved_model import FinalModel
from client_app.solvers.cordial.prediction import Keyed, embedded, keyed
from sarto.inference.inputs import read_new, targets
from sarto_core.config.data import TableData
from sarto_core.data.inputs import TableInputs
from sarto_core.data.schema import Schema
from sarto_core.data.tables.encoding import encode_target, read_new_table
from sarto_core.data.tables.keys import Secret
from sarto_core.errors import UserError
from sarto_core.methods.cordial import absences, side_by_side
from sarto_core.names import printable, spreadsheet_text
from sarto_core.tasks import task_of
from sarto_core.tasks.base import Calibration, Predictions, Scores

log = logging.getLogger("sarto")
_FILE = "file"


class Peer(NamedTuple):
    model: FinalModel
    """The one that gives its embeddings."""
    data: Any


def predict(model: FinalModel, data: Any, peers: Mapping[str, Peer] | None = None) -> pd.DataFrame:
    schema = model.schema
    index = data.index if isinstance(data, pd.DataFrame | pd.Series) else None
    if isinstance(schema.inputs, TableInputs):
        x = schema.inputs.encode(data := _table(model, data))
    else:
        new = read_new(data, schema, model.config, labelled=False)
        x, index = new.x, pd.Index(new.files, name=_FILE) if new.files else index
    return as_table(_outputs(model, x, data, peers), schema, model.calibration, index)


def as_table(
    outputs: np.ndarray, schema: Schema, calibration: Calibration, index: Any = None
) -> pd.DataFrame:
    """Turn a model's outputs into its task's prediction columns."""
    return pd.DataFrame(task_of(schema).columns(Predictions(outputs, calibration)), index=index)


def evaluate(
    model: FinalModel, data: Any, labels: Any = None, peers: Mapping[str, Peer] | None = None
) -> Scores:
    """`rows` counts those that were scored: a table's rows with no target are left out."""
    schema = model.schema
    if not isinstance(schema.inputs, TableInputs):
        new = read_new(data, schema, model.config, labelled=labels is None)
        y = targets(new.labels if labels is None else labels, len(new.x), schema)
        outputs = _outputs(model, new.x, data, peers)
    elif labels is not None:
        raise UserError("A table holds its own labels. Put them in its target column.")
    else:
        table = _table(model, data)
        outputs = _outputs(model, schema.inputs.encode(table), table, peers)
        y, known = encode_target(table, schema)
        outputs = outputs[known]
    if not len(y):
        raise UserError("No row has a label to score against. Fill them in, or use `predict`.")
    return {"rows": len(y), **task_of(schema).score(Predictions(outputs, model.calibration), y)}


def write_csv(predictions: pd.DataFrame, file: BinaryIO) -> None:
    """UTF-8 in any locale. A label that a spreadsheet would run as a formula gets a leading `'`."""
    column = predictions["prediction"]
    if not pd.api.types.is_numeric_dtype(column):
        column = column.map({label: spreadsheet_text(label) for label in column.unique()})
    digits = "%.10g" if pd.api.types.is_numeric_dtype(predictions["prediction"]) else "%.7g"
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
    table = read_new_table(path, model.config.data, inputs)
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


def _outputs(model: FinalModel, x: Any, data: Any, peers: Mapping[str, Peer] | None) -> np.ndarray:
    embeddings = None
    if model.uses_peers:
        embeddings = _embeddings(model, x, data, peers or {})
        for warning in absences(model.schema.peers, embeddings):
            log.warning("Warning: %s", warning)
    elif peers:
        log.warning("Peers did not help this client, so its final model does not use them.")
    return check_finite(model.outputs(x, None if embeddings is None else embeddings.numpy()))


def check_finite(outputs: np.ndarray) -> np.ndarray:
    if len(broken := np.flatnonzero(~np.isfinite(outputs).all(axis=1))):
        raise UserError(
            f"The model has no answer for row {broken[0] + 1}. "
            "Look there for a value that is missing, infinite or huge."
        )
    return outputs


def _embeddings(model: FinalModel, x: Any, data: Any, peers: Mapping[str, Peer]) -> Tensor:
    """Tables are matched by their keys, and anything else row by row."""
    by_key, found = bool(peers) and isinstance(model.schema.inputs, TableInputs), {}
    keys = keyed(model, data, Secret()).keys if by_key else torch.arange(len(x))
    for name, (peer, own) in peers.items():
        try:
            if by_key:
                rows = keyed(peer, _table(peer, own), Secret())
            else:
                rows = Keyed(read_new(own, peer.schema, peer.config, labelled=False).x, keys)
            if len(rows.x) != len(rows.keys):
                raise UserError(
                    f"it has {len(rows.x):,} rows for the client's {len(x):,}. They have no keys, "
                    "so give the same rows in the same order."
                )
        except UserError as error:
            raise UserError(f"Peer {printable(name)}: {error}") from error
        found[name] = embedded(peer, rows)
    return side_by_side(model.schema.peers, found, keys)
