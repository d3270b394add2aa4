"""Writes a run's partition in the form that `partition=file` reads."""

from pathlib import Path

import pandas as pd

from sarto_core.config.data import Rotation
from sarto_core.data.pipeline.position_split import SPLIT_NAMES
from sarto_core.data.sources import open_dataset
from sarto_core.errors import UserError
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from sarto_core.storage import replacing


def write_partition(run: Path, file: Path) -> int:
    """Write a run's partition to `file`, and return the number of rows."""
    folder = RunFolder.open(run)
    config = folder.config()
    if file.exists():
        raise UserError(f"{file} already exists and is never overwritten. Choose another name.")
    if isinstance(config.partition, Rotation):
        raise UserError(
            "A partition file cannot say that images are turned. Share the run's config.yaml."
        )
    source = open_dataset(config) if config.engine.name != "deployment" else None
    if source is None or not hasattr(source, "row_numbers"):
        raise UserError(
            "This run's clients brought their own rows, so there is no partition to write."
        )
    members = Federation.load(folder).clients if folder.federation_file.exists() else {}
    for name, member in members.items():
        if not config.private and source.summary(name).fingerprint != member.fingerprint:
            raise UserError(
                f"The data has changed since this run, at client {name}. Restore it first."
            )
    table = pd.concat(
        pd.DataFrame({"index": rows, "client": name, "split": split})
        for name in source.names
        for split, rows in zip(SPLIT_NAMES, source.row_numbers(name), strict=True)
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as partial:
        ordered, zipped = table.sort_values("index"), file.suffix == ".gz"
        ordered.to_csv(partial, index=False, compression="gzip" if zipped else None)
    return len(table)
