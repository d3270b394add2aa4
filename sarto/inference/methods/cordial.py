"""Cordial's predictor. The peers' side of new rows comes from files here, or from the live sites."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from client_app.saved_model import FinalModel
from client_app.solvers.cordial.peers import EMBEDDING_FILE
from client_app.solvers.cordial.prediction import (
    KeyedRows,
    embed,
    encode_with_keys,
    outputs_with_peers,
    uses_peers,
)
from sarto.inference.inputs import read_new
from sarto.inference.predictions import Predictor, as_table, check_finite, read_table
from sarto_core.data.inputs import TableInputs
from sarto_core.data.tables.keys import Secret
from sarto_core.data.tables.reading.files import find_files, name_clients
from sarto_core.errors import UserError, suggest
from sarto_core.methods.cordial import absence_warnings, join_embeddings
from sarto_core.names import printable
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from sarto_core.tasks.base import Calibration, Scores

log = logging.getLogger("sarto")


class PeerPredictor(Predictor):
    """Predicts with the peers' side of the same rows: the option `peers`, or the live sites'."""

    accepts = ("peers",)

    def predict(self, data: Any) -> pd.DataFrame:
        self._require_labels()
        if self.run and self.run.config().engine.name == "deployment" and not self.options:
            return _predict_at_sites(self.run, self.client, data)
        return super().predict(self._split_by_client(data))

    def evaluate(self, data: Any, labels: Any = None) -> Scores:
        self._require_labels()
        return super().evaluate(self._split_by_client(data), labels)

    def export(self, to: Path) -> Path:
        self._require_labels()
        folder = super().export(to)
        if uses_peers(self.model):
            log.warning(
                "Warning: an export answers without the peers, so less well than in the report."
            )
        return folder

    def outputs(self, x: Any, data: Any) -> np.ndarray:
        if not uses_peers(self.model):
            if self._peers:
                log.warning("Peers did not help this client, so its final model does not use them.")
            return super().outputs(x, data)
        embeddings = self._embeddings(x, data)
        for warning in absence_warnings(self.model.schema.peers, embeddings):
            log.warning("Warning: %s", warning)
        return outputs_with_peers(self.model, x, embeddings.numpy())

    def _require_labels(self) -> None:
        algorithm = (self.run.config() if self.run else self.model.config).algorithm
        if algorithm.lacks_labels(self.client):
            holder = algorithm.settings["labels_at"]
            raise UserError(
                printable(
                    f"{self.client} has no labels, so its model only makes embeddings for {holder}. "
                    f"Choose --client {holder}."
                )
            )

    def _split_by_client(self, data: Any) -> Any:
        """Note each peer's data, and give the client's own. `data` may be a folder of tables."""
        client, schema = self.client, self.model.schema
        self._peers = {str(name): rows for name, rows in self.options.get("peers", {}).items()}
        if self.run is None:
            if self._peers:
                raise UserError(
                    "A client's folder has no model of its peers. Give the run's folder."
                )
            return data
        if unknown := [name for name in self._peers if name not in schema.peers]:
            hint = suggest(unknown[0], schema.peers)
            raise UserError(printable(f"{unknown[0]} is not a peer of {client}. {hint}"))
        is_folder = isinstance(data, str | os.PathLike) and Path(data).expanduser().is_dir()
        if not (is_folder and isinstance(schema.inputs, TableInputs)):
            return data
        files = name_clients(find_files(str(data)))
        if client not in files:
            raise UserError(
                printable(f"{data} has no table of {client}. Add one, as {client}.csv.")
            )
        self._peers = {name: files[name] for name in schema.peers if name in files} | self._peers
        return files[client]

    def _embeddings(self, x: Any, data: Any) -> Tensor:
        """Tables are matched by their keys, and anything else row by row."""
        schema, found = self.model.schema, {}
        by_key = bool(self._peers) and isinstance(schema.inputs, TableInputs)
        keys = encode_with_keys(self.model, data, Secret()).keys if by_key else torch.arange(len(x))
        for name, given in self._peers.items():
            peer = FinalModel.load(self.folder_of(name), EMBEDDING_FILE)
            try:
                if by_key:
                    rows = encode_with_keys(peer, read_table(peer, given), Secret())
                else:
                    rows = KeyedRows(
                        read_new(given, peer.schema, peer.config, labelled=False).x, keys
                    )
                if len(rows.x) != len(rows.keys):
                    raise UserError(
                        f"it has {len(rows.x):,} rows for the client's {len(x):,}. They have no "
                        "keys, so give the same rows in the same order."
                    )
            except UserError as error:
                raise UserError(f"Peer {printable(name)}: {error}") from error
            found[name] = embed(peer, rows)
        return join_embeddings(schema.peers, found, keys)


def _predict_at_sites(run: RunFolder, client: str, file: Any) -> pd.DataFrame:
    from sarto.engines.deployment import ask_sites  # it loads Flower's servers

    schema = Federation.load(run).schema_of(client)
    if not isinstance(schema.inputs, TableInputs):
        raise UserError(
            "Live sites answer for tables only. Run this at the site, without its peers."
        )
    if (
        not isinstance(file, str | os.PathLike)
        or Path(file).name != str(file)
        or len(str(file)) > 255
    ):
        raise UserError(
            "In a deployment new rows stay at the sites. Give the name, such as today.csv, of a "
            "file that each has in its folder of `sarto join --new-rows DIR`."
        )
    answer = ask_sites(run, client, str(file))
    for warning in answer["warnings"]:
        log.warning("Warning: %s", warning)
    outputs = np.array(answer["outputs"], dtype=np.float32).reshape(-1, schema.outputs)
    return as_table(
        check_finite(outputs), schema, Calibration.model_validate(answer["calibration"])
    )
