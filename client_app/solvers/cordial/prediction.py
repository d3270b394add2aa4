"""A client's part in a prediction that needs peers: its embeddings of new rows, by their keys."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from client_app.saved_model import EMBEDDING_FILE, FinalModel
from sarto_core.bundle import Bundle
from sarto_core.config.data import TableData
from sarto_core.data.inputs import TableInputs
from sarto_core.data.tables.cells.columns import BadCell
from sarto_core.data.tables.cells.mapping import mapped
from sarto_core.data.tables.encoding import read_new_table
from sarto_core.data.tables.keys import Secret, key_columns, keys_of
from sarto_core.errors import UserError
from sarto_core.protocol.messages import PredictionInfo


class Keyed(NamedTuple):
    x: Any
    keys: Tensor


def keyed(model: FinalModel, table: Any, secret: Secret) -> Keyed:
    data = model.config.data
    assert isinstance(data, TableData) and data.key
    if not isinstance(table, pd.DataFrame):
        raise UserError("Rows are matched by data.key. Give a file, or a DataFrame that has it.")
    if any(level is not None and level not in table for level in table.index.names):
        table = table.reset_index(allow_duplicates=True)
    inputs = model.schema.inputs
    assert isinstance(inputs, TableInputs)
    keys = secret.hashes(
        keys_of(key_columns(mapped(table, inputs.rules, inputs.missing), data.key))
    )
    return Keyed(inputs.encode(table), torch.from_numpy(keys))


def embedded(model: FinalModel, rows: Keyed) -> tuple[Tensor, Tensor]:
    """Embeddings and their keys, in the order of the keys, which hides that of the rows."""
    keys, order = rows.keys.sort()
    return torch.from_numpy(model.outputs(rows.x)).float()[order], keys


def embed_file(folder: Path, file: Path, secret: Secret) -> tuple[PredictionInfo, Bundle]:
    model = FinalModel.load(folder, EMBEDDING_FILE)
    embeddings, keys = embedded(model, _read(model, file, secret))
    answer = PredictionInfo(uses_peers=FinalModel.load(folder).uses_peers)
    return answer, Bundle({"rows": {"embeddings": embeddings, "keys": keys}})


def predict_file(
    folder: Path, file: Path, secret: Secret, received: Bundle
) -> tuple[PredictionInfo, Bundle]:
    """`received` has the peers' embeddings of the rows that `embed_file` gave, in that order."""
    model = FinalModel.load(folder)
    rows, sent = _read(model, file, secret), received.tensors["rows"]
    if not torch.equal(rows.keys.sort().values, sent["keys"]):
        raise UserError(f"{file.name} changed while it was being read. Ask again.")
    outputs = model.outputs(rows.x, sent["peers"].numpy()[rows.keys.argsort().argsort().numpy()])
    answer = PredictionInfo(uses_peers=model.uses_peers, decision=model.calibration)
    return answer, Bundle({"rows": {"outputs": torch.from_numpy(outputs).float()}})


def _read(model: FinalModel, file: Path, secret: Secret) -> Keyed:
    """Its errors go to the server, so they quote no cell."""
    data, inputs = model.config.data, model.schema.inputs
    assert isinstance(data, TableData) and isinstance(inputs, TableInputs)
    try:
        return keyed(model, read_new_table(file, data, inputs), secret)
    except BadCell as error:
        raise UserError(error.discreet) from error
