"""The layout of a run folder."""

import json
import logging
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

import yaml

from sarto_core.config import Config, from_stored
from sarto_core.errors import RunError, UserError
from sarto_core.names import file_name
from sarto_core.runs.events import logging_to
from sarto_core.storage import (
    FORMAT,
    check_format,
    damaged,
    read_json,
    replacing,
    write_json,
    write_text,
)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config_file = self.path / "config.yaml"
        self.results_file = self.path / "results.json"
        self.history_file = self.path / "history.jsonl"
        self.checkpoint_file = self.path / "checkpoint.safetensors"
        self.federation_file = self.path / "federation.json"
        self.log_file = self.path / "run.log"

    @classmethod
    def create(cls, config: Config) -> Self:
        """A new folder that holds `config`. Without `config.out` it is named after the time."""
        try:
            folder = cls(_claim(Path(config.out)) if config.out else _claim_by_time(config))
            folder.write_config(config)
        except OSError as error:
            raise UserError(
                f"out: cannot make the run folder {config.out or 'runs/'} ({error.strerror}). "
                "Set out=FOLDER to a place that you can write to."
            ) from error
        return folder

    @classmethod
    def open(cls, path: str | Path) -> Self:
        folder = cls(path)
        if not folder.config_file.is_file():
            raise UserError(
                f"{path} is not a run folder: it has no config.yaml. "
                "Give the folder that `sarto run` printed."
            )
        return folder

    def client(self, name: str) -> Path:
        """Where a simulated client keeps its state and its final model."""
        return self.path / "clients" / file_name(name)

    def config(self) -> Config:
        try:
            stored = yaml.safe_load(self.config_file.read_bytes())
        except yaml.YAMLError as error:
            raise damaged(self.config_file, "it is not YAML") from error
        check_format(stored, self.config_file)
        del stored["format"]
        # The folder may have been moved since.
        return from_stored({**stored, "out": str(self.path)})

    def write_config(self, config: Config, to: Path | None = None) -> None:
        stored = {"format": FORMAT, **config.model_dump(mode="json"), "out": str(self.path)}
        write_text(
            to or self.config_file, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True)
        )

    def results(self) -> dict[str, Any]:
        if not self.results_file.exists():
            return {"format": FORMAT, "status": "running"}
        return read_json(self.results_file)

    def write_results(self, results: Mapping[str, Any]) -> None:
        write_json(self.results_file, results)

    def write_status(self, heading: Mapping[str, Any]) -> None:
        """Change the status. The results of an earlier finish stay until new ones replace them."""
        earlier = {key: value for key, value in self.results().items() if key != "error"}
        self.write_results({**heading, **earlier, "status": heading["status"]})

    def write_failure(self, heading: Mapping[str, Any], error: Exception) -> None:
        known = isinstance(error, UserError | RunError)
        failure = {
            "cause": "input" if isinstance(error, UserError) else "run",
            "message": str(error) if known else f"{type(error).__name__}: {error}",
        }
        self.write_results({**heading, **self.results(), "status": "failed", "error": failure})

    def history(self) -> list[dict[str, Any]]:
        """A record a round. A last line that a crash cut short is left out."""
        text = self.history_file.read_bytes() if self.history_file.exists() else b""
        records = []
        for line in text.split(b"\n")[:-1]:
            try:
                records.append(json.loads(line))
            except ValueError:
                break
        return records

    def append_history(self, record: Mapping[str, Any]) -> None:
        with self.history_file.open("a", encoding="utf-8") as history:
            history.write(json.dumps({"format": FORMAT, **record}, allow_nan=False) + "\n")

    def rewind_history(self, last_round: int) -> None:
        kept = [record for record in self.history() if record["round"] <= last_round]
        write_text(self.history_file, "".join(json.dumps(record) + "\n" for record in kept))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from training in this folder. A killed one holds no lock."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=3)
        except Timeout as error:
            raise UserError(
                f"Another process is training in {self.path}. Wait for it, or stop it first."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def logged(self) -> AbstractContextManager[None]:
        """Copy the `sarto` logger to the run's log, which is also how any engine's run is followed."""
        handler = logging.FileHandler(self.log_file, encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s\t%(levelname)s\t%(message)s"))
        return logging_to(handler, logging.DEBUG)

    def discard_if_untrained(self) -> None:
        """Empty a folder whose run was refused before training, so that `out` can be reused."""
        if not self.checkpoint_file.exists():
            shutil.rmtree(self.path, ignore_errors=True)


def _claim(path: Path) -> Path:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(
            f"out: {path} already exists and is never overwritten. "
            f"Choose another folder, or go on with it: sarto resume {path}"
        )
    path.mkdir(parents=True, exist_ok=True)
    return path


def _claim_by_time(config: Config) -> Path:
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{Path(config.algorithm.name).stem}-{config.data.name}"
    for attempt in count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return path


def rounds_played(results: Mapping[str, Any]) -> int:
    """In all batches. The field `rounds` counts only the last."""
    batches = results.get("details", {}).get("onboarding", {}).get("batches", [results])
    return sum(batch["rounds"] for batch in batches)


def state_file(client_folder: Path, turn: int) -> Path:
    """A client's state as the training exchange `turn` left it."""
    return client_folder / f"state-{turn}.safetensors"


def copy_file(file: Path, to: Path) -> None:
    """A file that is already at `to` stays.

    Tensors are linked where that is possible, since their files are replaced and never rewritten.
    """
    to.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".safetensors":
        with suppress(OSError):
            os.link(file, to)
    if not to.exists():
        with replacing(to) as partial:
            shutil.copyfile(file, partial)
