"""Shows a run's progress on standard error. It reads the run's events, so every engine looks alike."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from sarto_core.runs.events import EventReader, Notice, RoundFinished, logging_to
from sarto_core.runs.folder import RunFolder

_POLL_SECONDS = 0.2
# Between the lines that stand in for the bar, where standard error is not a terminal.
_LINE_SECONDS = 5.0


def show_notices(shown: bool) -> AbstractContextManager[None]:
    """Print downloads and other slow steps that come before there is a run folder."""
    return logging_to(logging.StreamHandler()) if shown else nullcontext()


@contextmanager
def show_progress(folder: RunFolder, rounds: int, shown: bool) -> Iterator[None]:
    """Show the run's rounds and notices while the block runs."""
    if not shown:
        yield
        return
    display, finished = _Display(folder, rounds), threading.Event()

    def follow() -> None:
        while not finished.wait(_POLL_SECONDS):
            display.update()

    follower = threading.Thread(target=follow, daemon=True)
    with display.bar if display.animated else nullcontext():
        follower.start()
        try:
            yield
        finally:
            finished.set()
            follower.join()
            display.update()


class _Display:
    def __init__(self, folder: RunFolder, rounds: int) -> None:
        from rich import progress
        from rich.console import Console

        self._rounds, self._score, self._printed_at = rounds, "", 0.0
        self._events = EventReader(folder.events_file)
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self.animated = self._console.is_terminal
        self.bar = progress.Progress(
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
        self._task = self.bar.add_task("Starting", total=rounds)

    def update(self) -> None:
        for event in self._events.new_events():
            match event:
                case RoundFinished():
                    self._show_round(event)
                case Notice(warning=True):
                    self._console.print(f"Warning: {event.text}", style="yellow")
                case Notice():
                    self._console.print(event.text)

    def _show_round(self, event: RoundFinished) -> None:
        metric = next((name for name in event.scores if name != "loss"), "loss")
        if (score := event.scores.get(metric)) is not None:
            self._score = f", validation {metric} {score:.3f}"
        text = f"Round {event.round}/{self._rounds}{self._score}"
        self.bar.update(self._task, completed=event.round, description=text)
        due = event.round == self._rounds or time.monotonic() - self._printed_at > _LINE_SECONDS
        if due and not self.animated:
            self._console.print(text)
            self._printed_at = time.monotonic()
