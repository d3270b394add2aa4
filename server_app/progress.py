"""Keeps `report.html` up to date while a run goes on."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from sarto_core.config import Config
from sarto_core.report import REPORT
from sarto_core.report.progress import RELOAD_SECONDS, Standing, progress_page
from sarto_core.runs.folder import RunFolder
from sarto_core.storage import replacing

log = logging.getLogger("sarto")
_MOST_OF_THE_TIME = 0.01
"""A long history takes long to draw, and is then drawn less often."""


class Progress:
    """Writes the page whenever it is asked to and the last one is old enough."""

    def __init__(self, folder: RunFolder, config: Config) -> None:
        self.standings: Callable[[], Mapping[str, Standing]] = dict
        self._folder, self.config = folder, config
        self._due, self._lock = 0.0, threading.Lock()

    def refresh(self, *, now: bool = False) -> None:
        """Write the page, if that is due."""
        with self._lock:
            if (began := time.monotonic()) >= self._due or (now and self._due < math.inf):
                self._write(stopped=None)
                took = time.monotonic() - began
                self._due = began + max(RELOAD_SECONDS, min(took / _MOST_OF_THE_TIME, 10))

    @contextmanager
    def shown(self) -> Iterator[None]:
        """If the block fails, the page says why, or the report of an earlier finish comes back."""
        report = self._folder.path / REPORT
        finished = "summary" in self._folder.results() and report.exists()
        earlier = report.read_bytes() if finished else None
        try:
            yield
        except BaseException as error:
            self.end()
            if earlier:
                with replacing(report) as partial:
                    partial.write_bytes(earlier)
            else:
                self._write(stopped=str(error) or "It was interrupted.")
            raise

    def end(self) -> None:
        """Refresh no more."""
        with self._lock:
            self._due = math.inf

    def _write(self, stopped: str | None) -> None:
        try:
            page = progress_page(self.config, self._folder.history(), self.standings(), stopped)
            with replacing(self._folder.path / REPORT, durable=False) as partial:
                partial.write_text(page, encoding="utf-8")
        except Exception:  # the run matters more than its page
            log.debug("The page of progress failed", exc_info=True)
