"""Copies the history of a run, or of a comparison's cells, into TensorBoard's event files."""

import csv
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sarto_core.errors import UserError
from sarto_core.runs.folder import RunFolder


def write_events(path: Path, *, follow: bool) -> Path:
    """Replace the folder `tensorboard` under `path`, and return it."""
    try:
        from tensorboardX import SummaryWriter
    except ImportError as error:
        raise UserError(
            "This needs sarto's `plot` extra. In a clone: pip install '.[plot]'"
        ) from error
    runs, events = _runs(path), path / "tensorboard"
    shutil.rmtree(events, ignore_errors=True)
    writers: dict[str, Any] = {}
    written: dict[str, int] = {}
    with ExitStack() as stack:
        while True:
            running = any(folder.results()["status"] == "running" for folder in runs.values())
            for name, folder in runs.items():
                if name not in writers:
                    writers[name] = stack.enter_context(SummaryWriter(str(events / name)))
                for record in folder.history()[written.get(name, 0) :]:
                    for tag, value in _scalars(record):
                        writers[name].add_scalar(tag, value, record["round"])
                    written[name] = record["round"]
                writers[name].flush()
            if not (follow and running):
                return events
            time.sleep(2)
            runs = _runs(path)


def _runs(path: Path) -> dict[str, RunFolder]:
    if not (path / "cells").is_dir():
        return {"": RunFolder.open(path)}
    cells = sorted(file.parent for file in path.glob("cells/*/config.yaml"))
    labels = {}
    if (path / "cells.csv").exists():
        for cell in csv.DictReader((path / "cells.csv").read_text(encoding="utf-8").splitlines()):
            parts = cell["scenario"], cell["method"], cell["setting"], f"seed={cell['seed']}"
            labels[path / cell["folder"]] = " ".join(filter(None, parts)).replace("/", "_")[:200]
    return {labels.get(cell, cell.name): RunFolder(cell) for cell in cells}


def _scalars(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{prefix}{key}/")
        elif isinstance(value, int | float) and (prefix or key not in ("format", "round")):
            yield prefix + key, value
