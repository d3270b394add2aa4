"""Shows a run's progress on standard error, by reading its folder. So any engine looks the same."""

import json
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sarto_core.names import printable
from sarto_core.runs.events import logging_to
from sarto_core.runs.folder import RunFolder

_LOOK_EVERY = 0.2
_LINE_EVERY = 5.0


def announcing(shown: bool) -> AbstractContextManager[None]:
    """Show downloads and other slow steps that come before there is a run folder."""
    return logging_to(logging.StreamHandler()) if shown else nullcontext()


@contextmanager
def following(folder: RunFolder, rounds: int, shown: bool) -> Iterator[None]:
    if not shown:
        yield
        return
    display, finished = _Display(folder, rounds), threading.Event()

    def follow() -> None:
        while not finished.wait(_LOOK_EVERY):
            display.update()

    follower = threading.Thread(target=follow, daemon=True)
    with display.live():
        follower.start()
        try:
            yield
        finally:
            finished.set()
            follower.join()
            display.update()


class _Tail:
    """The whole lines that a file has gained since the last look."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset, self._identity = path, 0, 0
        self.lines()

    def lines(self) -> list[str]:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return []
        if status.st_ino != self._identity:  # a resume has replaced it
            self._offset, self._identity = 0, status.st_ino
        with self._path.open("rb") as file:
            file.seek(self._offset)
            *lines, _ = file.read().split(b"\n")
        self._offset += sum(len(line) + 1 for line in lines)
        return [line.decode(errors="replace") for line in lines]


class _Display:
    def __init__(self, folder: RunFolder, rounds: int) -> None:
        from rich import progress
        from rich.console import Console

        self._rounds, self._scores, self._printed_at = rounds, "", 0.0
        self._history, self._log = _Tail(folder.history_file), _Tail(folder.log_file)
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("Starting", total=rounds)
        self._animated = self._console.is_terminal

    @contextmanager
    def live(self) -> Iterator[None]:
        if not self._animated:
            yield
            return
        with self._bar:
            yield

    def update(self) -> None:
        if lines := self._history.lines():
            for line in lines:
                record = json.loads(line)
                self._scores = _scores(record) or self._scores
            self._show(record["round"])
        for line in self._log.lines():
            level, _, message = line.partition("\t")[2].partition("\t")
            if level == "INFO":
                self._console.print(printable(message))
            elif level == "WARNING":
                self._console.print(f"Warning: {printable(message)}", style="yellow")

    def _show(self, number: int) -> None:
        text = f"Round {number}/{self._rounds}{self._scores}"
        self._bar.update(self._task, completed=number, description=text)
        due = number == self._rounds or time.monotonic() - self._printed_at > _LINE_EVERY
        if due and not self._animated:
            self._console.print(text)
            self._printed_at = time.monotonic()


def _scores(record: dict[str, Any]) -> str:
    if not (scores := record["val"].get("federated")):
        return ""
    metric = next((name for name in scores if name != "loss"), "loss")
    return f", validation {metric} {scores[metric]:.3f}"
