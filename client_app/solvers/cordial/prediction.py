"""A client's part in a prediction that needs peers: its embeddings of new rows, by their keys."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from client_app.saved_model import FinalModel
from client_app.solvers.base import SiteTable
from client_app.solvers.cordial.peers import EMBEDDING_FILE, add_peers
from client_app.training.network import Network
from sarto_core.bundle import Bundle
from sarto_core.config.data import TableData
from sarto_core.data.inputs import TableInputs
from sarto_core.data.tables.cells.columns import BadCell
from sarto_core.data.tables.cells.mapping import mapped
from sarto_core.data.tables.encoding import encode_table, read_new_table
from sarto_core.data.tables.keys import Secret, key_columns, keys_of
from sarto_core.errors import UserError
from sarto_core.models.coordination import WEIGHT


class KeyedRows(NamedTuple):
    """A table's encoded rows, and the key of each."""

    x: Any
    keys: Tensor


def uses_peers(model: FinalModel) -> bool:
    """Say whether a final model takes embeddings, as the one that was trained alone does not."""
    return bool(model.weights[WEIGHT].any())


def outputs_with_peers(model: FinalModel, x: np.ndarray, peers: np.ndarray) -> np.ndarray:
    """Run a final model on encoded rows and the peers' embeddings of them."""
    network = model.learner()
    assert isinstance(network, Network)
    trainer = network.trainer
    x = np.require(x, None, ["C", "W"]) if isinstance(x, np.ndarray) else x
    return add_peers(trainer, model.weights, x, trainer.outputs(model.weights, x), peers)


def encode_with_keys(model: FinalModel, table: Any, secret: Secret) -> KeyedRows:
    """Encode a table for a model, and hash the `data.key` of each row."""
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
    return KeyedRows(encode_table(table, inputs), torch.from_numpy(keys))


def embed(model: FinalModel, rows: KeyedRows) -> tuple[Tensor, Tensor]:
    """Give the rows' embeddings and keys, sorted by key so that the order of the rows is hidden."""
    keys, order = rows.keys.sort()
    return torch.from_numpy(model.outputs(rows.x)).float()[order], keys


def embed_table(table: SiteTable) -> Bundle:
    """Answer the query `embed` with the site's embeddings of its new rows."""
    model = FinalModel.load(table.folder, EMBEDDING_FILE)
    embeddings, keys = embed(model, _read(model, table))
    values = {"uses_peers": uses_peers(FinalModel.load(table.folder))}
    return Bundle({"rows": {"embeddings": embeddings, "keys": keys}}, values)


def predict_table(table: SiteTable, received: Bundle) -> Bundle:
    """Answer the query `predict`, which has the peers' embeddings in the order of `embed_table`."""
    model = FinalModel.load(table.folder)
    rows, sent = _read(model, table), received.tensors["rows"]
    if not torch.equal(rows.keys.sort().values, sent["keys"]):
        raise UserError(f"{table.file.name} changed while it was being read. Ask again.")
    peers = sent["peers"].numpy()[rows.keys.argsort().argsort().numpy()]
    outputs = torch.from_numpy(outputs_with_peers(model, rows.x, peers)).float()
    values = {"calibration": model.calibration.model_dump(mode="json")}
    return Bundle({"rows": {"outputs": outputs}}, values)


def _read(model: FinalModel, table: SiteTable) -> KeyedRows:
    """Its errors go to the server, so they quote no cell."""
    data, inputs = model.config.data, model.schema.inputs
    assert isinstance(data, TableData) and isinstance(inputs, TableInputs)
    try:
        return encode_with_keys(model, read_new_table(table.file, data, inputs), table.secret)
    except BadCell as error:
        raise UserError(error.discreet) from error
