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
from typing import Any, Literal, Self

import yaml

from sarto_core.config import Config, from_stored
from sarto_core.errors import UserError
from sarto_core.names import file_name
from sarto_core.runs.events import Failure, NoticeFormatter, RoundFinished, logging_to
from sarto_core.storage import (
    FORMAT,
    check_format,
    damaged,
    read_json,
    replacing,
    write_json,
    write_text,
)
from sarto_core.waiting import exclusive


class RunFolder:
    """Reads and writes the files of one run."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config_file = self.path / "config.yaml"
        self.results_file = self.path / "results.json"
        self.history_file = self.path / "history.jsonl"
        self.checkpoint_file = self.path / "checkpoint.safetensors"
        self.federation_file = self.path / "federation.json"
        self.events_file = self.path / "events.jsonl"
        self.log_file = self.path / "run.log"

    @classmethod
    def create(cls, config: Config) -> Self:
        """Make a run's folder, with `config` in it. Without `config.out` it is named after the time."""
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
        """Open the folder of an existing run, or raise `UserError`."""
        folder = cls(path)
        if not folder.config_file.is_file():
            raise UserError(
                f"{path} is not a run folder: it has no config.yaml. "
                "Give the folder that `sarto run` printed."
            )
        return folder

    def client(self, name: str) -> Path:
        """Return the folder in which a simulated client keeps its state and its final model."""
        return self.path / "clients" / file_name(name)

    def config(self) -> Config:
        """Read the run's configuration."""
        try:
            stored = yaml.safe_load(self.config_file.read_bytes())
        except yaml.YAMLError as error:
            raise damaged(self.config_file, "it is not YAML") from error
        check_format(stored, self.config_file)
        del stored["format"]
        # The folder may have been moved since.
        return from_stored({**stored, "out": str(self.path)})

    def write_config(self, config: Config, to: Path | None = None) -> None:
        """Store the run's configuration, in `config.yaml` unless `to` names another file."""
        stored = {"format": FORMAT, **config.model_dump(mode="json"), "out": str(self.path)}
        write_text(
            to or self.config_file, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True)
        )

    def results(self) -> dict[str, Any]:
        """Read `results.json`. Until there is one, the status is `running`."""
        if not self.results_file.exists():
            return {"format": FORMAT, "status": "running"}
        return read_json(self.results_file)

    def write_results(self, results: Mapping[str, Any]) -> None:
        """Replace `results.json`."""
        write_json(self.results_file, results)

    def write_status(self, heading: Mapping[str, Any]) -> None:
        """Change the status. The results of an earlier finish stay until new ones replace them."""
        earlier = {key: value for key, value in self.results().items() if key != "error"}
        self.write_results({**heading, **earlier, "status": heading["status"]})

    def write_failure(self, heading: Mapping[str, Any], error: Exception) -> None:
        """Set the status to `failed`, and store the error."""
        failure = Failure.of(error).model_dump()
        self.write_results({**heading, **self.results(), "status": "failed", "error": failure})

    def status(self) -> Literal["running", "finished", "interrupted", "failed"]:
        """Return how the run stands. One whose process was killed still counts as running."""
        return self.results()["status"]

    def raise_failure(self) -> None:
        """Raise the error with which the run failed, if it did."""
        if failure := self.results().get("error"):
            raise Failure.model_validate(failure).error()

    def history(self) -> list[dict[str, Any]]:
        """Read a record for each round. A last line that a crash cut short is left out."""
        text = self.history_file.read_bytes() if self.history_file.exists() else b""
        records = []
        for line in text.split(b"\n")[:-1]:
            try:
                records.append(json.loads(line))
            except ValueError:
                break
        return records

    def append_history(self, record: Mapping[str, Any]) -> None:
        """Add a round's record to the history, and announce it as an event."""
        with self.history_file.open("a", encoding="utf-8") as history:
            history.write(json.dumps({"format": FORMAT, **record}, allow_nan=False) + "\n")
        event = RoundFinished(round=record["round"], scores=record["val"].get("federated", {}))
        with self.events_file.open("a", encoding="utf-8") as events:
            events.write(event.model_dump_json() + "\n")

    def rewind_history(self, last_round: int) -> None:
        """Drop the records after `last_round`, since a resume trains those rounds again."""
        kept = [record for record in self.history() if record["round"] <= last_round]
        write_text(self.history_file, "".join(json.dumps(record) + "\n" for record in kept))

    def locked(self) -> AbstractContextManager[None]:
        """Keep other processes from training in this folder."""
        busy = f"Another process is training in {self.path}. Wait for it, or stop it first."
        return exclusive(self.path / ".lock", busy)

    @contextmanager
    def logged(self) -> Iterator[None]:
        """Write the `sarto` logger's records to `run.log`, and those for the user as events too."""
        text = logging.FileHandler(self.log_file, encoding="utf-8")
        text.setFormatter(logging.Formatter("%(asctime)s\t%(levelname)s\t%(message)s"))
        notices = logging.FileHandler(self.events_file, encoding="utf-8")
        notices.setFormatter(NoticeFormatter())
        with logging_to(text, logging.DEBUG), logging_to(notices):
            yield

    def discard_if_untrained(self) -> None:
        """Delete the folder of a run that was refused before training, so that `out` can be reused."""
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
    """Count the rounds of all onboarding waves. The field `rounds` counts only the last wave's."""
    batches = results.get("details", {}).get("onboarding", {}).get("batches", [results])
    return sum(batch["rounds"] for batch in batches)


def state_file(client_folder: Path, version: int) -> Path:
    """Return the file that holds one version of a client's state."""
    return client_folder / f"state-{version}.safetensors"


def copy_file(file: Path, to: Path) -> None:
    """Copy a file of a run folder, unless `to` exists.

    Tensor files are hard-linked where that is possible, since they are replaced and never
    rewritten.
    """
    to.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".safetensors":
        with suppress(OSError):
            os.link(file, to)
    if not to.exists():
        with replacing(to) as partial:
            shutil.copyfile(file, partial)
