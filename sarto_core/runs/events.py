"""What a run tells the command that follows it: typed events, and how it failed.

The ServerApp may be in another process. It appends events to `events.jsonl` in the run folder, and
stores a `Failure` beside the status in `results.json`. `run.log` is for people only.
"""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, TypeAdapter

from sarto_core.config.fields import StrictModel
from sarto_core.errors import RunError, UserError, WorkerLost
from sarto_core.names import printable
from sarto_core.storage import FORMAT

_ERRORS = {"input": UserError, "worker_lost": WorkerLost, "run": RunError}


class _Stored(StrictModel):
    format: int = FORMAT


class Notice(_Stored):
    """A message for the user. Every record of the `sarto` logger from `INFO` up becomes one."""

    kind: Literal["notice"] = "notice"
    text: str
    warning: bool


class RoundFinished(_Stored):
    """A round has ended."""

    kind: Literal["round"] = "round"
    round: int
    scores: dict[str, float | None]
    """The mean validation scores of the federated models. Empty if the round was not scored."""


Event = Annotated[Notice | RoundFinished, Field(discriminator="kind")]


class Failure(StrictModel):
    """Why a run failed, in a form from which another process can raise the same error."""

    cause: str
    message: str

    @classmethod
    def of(cls, error: Exception) -> Self:
        """Describe an exception. One that sarto did not expect is named in the message."""
        for cause, kind in _ERRORS.items():
            if isinstance(error, kind):
                return cls(cause=cause, message=str(error))
        return cls(cause="run", message=f"{type(error).__name__}: {error}")

    def error(self) -> Exception:
        """Return the exception to raise."""
        return _ERRORS.get(self.cause, RunError)(self.message)


class NoticeFormatter(logging.Formatter):
    """Formats a log record as a `Notice` event."""

    def format(self, record: logging.LogRecord) -> str:
        warning = record.levelno >= logging.WARNING
        return Notice(text=printable(record.getMessage()), warning=warning).model_dump_json()


class EventReader:
    """Follows an events file from its present end, as `tail -f` does."""

    def __init__(self, file: Path) -> None:
        self._file, self._offset = file, file.stat().st_size if file.exists() else 0
        self._parser = TypeAdapter[Event](Event)

    def new_events(self) -> list[Event]:
        """Return the events that have been written in full since the last call."""
        if not self._file.exists():
            return []
        with self._file.open("rb") as file:
            file.seek(self._offset)
            *lines, _unfinished = file.read().split(b"\n")
        self._offset += sum(len(line) + 1 for line in lines)
        return [self._parser.validate_json(line) for line in lines]


@contextmanager
def logging_to(handler: logging.Handler, level: int = logging.INFO) -> Iterator[None]:
    """Send the `sarto` logger's records from `level` up to `handler`, and close that afterwards."""
    logger = logging.getLogger("sarto")
    before = logger.level
    handler.setLevel(level)
    logger.setLevel(min(level, before or level))
    logger.addHandler(handler)
    try:
        with closing(handler):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before)


def logging_to_stderr() -> AbstractContextManager[None]:
    """Print the `sarto` logger's records with their times, as a daemon does."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    return logging_to(handler)
