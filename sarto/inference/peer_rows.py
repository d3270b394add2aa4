"""Where the peers' side of new rows comes from: files here, or the live sites."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from client_app.saved_model import EMBEDDING_FILE, FinalModel
from sarto.inference.predictions import Peer, as_table, check_finite
from sarto_core.data.inputs import TableInputs
from sarto_core.data.tables.reading.files import find_files, name_clients
from sarto_core.errors import UserError, suggest
from sarto_core.names import printable
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from sarto_core.tasks.base import Calibration

log = logging.getLogger("sarto")


def with_peers(
    model: FinalModel, data: Any, peers: Mapping[Any, Any], folder_of: Callable[[str], Path]
) -> tuple[Any, dict[str, Peer]]:
    """The client's own data, and each peer's. `data` may be a folder with a table for each."""
    known, given = model.schema.peers, {str(name): own for name, own in peers.items()}
    if given and not known:
        raise UserError(
            "This model takes no peers: only those of algorithm=cordial do. Leave them out."
        )
    if strange := [name for name in given if name not in known]:
        raise UserError(
            printable(f"{strange[0]} is not a peer of {model.client}. {suggest(strange[0], known)}")
        )
    tables = known and isinstance(model.schema.inputs, TableInputs)
    if tables and isinstance(data, str | os.PathLike) and Path(data).expanduser().is_dir():
        files = name_clients(find_files(str(data)))
        if model.client not in files:
            raise UserError(
                printable(f"{data} has no table of {model.client}. Add one, as {model.client}.csv.")
            )
        data, given = files[model.client], {n: files[n] for n in known if n in files} | given
    return data, {
        name: Peer(FinalModel.load(folder_of(name), EMBEDDING_FILE), own)
        for name, own in given.items()
    }


def predict_at_sites(run: RunFolder, client: str, file: Any) -> pd.DataFrame:
    from sarto.engines.deployment import ask_sites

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
    return as_table(check_finite(outputs), schema, Calibration.model_validate(answer["decision"]))
