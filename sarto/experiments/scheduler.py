"""Runs the cells that are not finished, side by side, and goes on past those that fail."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from statistics import fmean

from sarto.engines import cores
from sarto.experiments.hashing import Identities
from sarto.experiments.trials import Cell
from sarto.processes.workers import start_workers
from sarto_core.config import with_settings
from sarto_core.errors import RunError, UserError
from sarto_core.names import file_name
from sarto_core.runs.folder import RunFolder, copy_file

log = logging.getLogger("sarto.compare")
_ESTIMATE_EVERY = 60.0
_OF_THE_ROUNDS = "federation.json", "history.jsonl", "clients/*/state-*", "clients/*/privacy.*"


@dataclass(eq=False)
class Job:
    """A cell with its run folder."""

    cell: Cell
    folder: RunFolder
    alone: str
    """Jobs with the same value share the models that their clients train alone."""
    failure: str | None = None
    rounds: str = ""
    """Jobs with the same value share their rounds."""

    @property
    def finished(self) -> bool:
        """Whether its run has finished."""
        return self.folder.results()["status"] == "finished"


def plan(cells: Sequence[Cell], out: Path) -> list[Job]:
    """Make a job for each cell, in a folder named after all that its result depends on."""
    identities, jobs = Identities(), []
    for cell in cells:
        name = file_name(Path(cell.config.algorithm.name).stem)
        folder = RunFolder(out / "cells" / f"{name}-{identities.of_cell(cell.config)[:12]}")
        jobs.append(
            Job(
                cell,
                folder,
                identities.of_alone(cell.config),
                rounds=identities.of_rounds(cell.config),
            )
        )
    return jobs


def run_cell(path: str) -> str | None:
    """Run or resume a cell, and return why it failed, if it did."""
    from sarto import api

    try:
        api.resume(path, progress=False)
    except (UserError, RunError) as error:
        return str(error).splitlines()[0]
    except Exception as error:
        return f"{type(error).__name__}: {error} (see {path}/run.log)"
    return None


class Scheduler:
    """Runs jobs in a number of worker processes."""

    def __init__(self, jobs: Sequence[Job], side_by_side: int) -> None:
        self._jobs = jobs
        distinct = {job.folder.path: job for job in jobs}.values()
        self._done = [job for job in distinct if job.finished]
        self._waiting = [job for job in distinct if job not in self._done]
        self._total = len(distinct)
        self._slots = max(1, min(side_by_side, len(self._waiting)))
        self._running: dict[Connection, Job] = {}
        self._seconds: dict[tuple[str, str], list[float]] = {}
        self._began: dict[Path, float] = {}

    def run(self) -> None:
        """Run every job that is not finished."""
        log.info(
            "%d cells: %d finished before, %d to run, %d at a time",
            *(self._total, len(self._done), len(self._waiting), self._slots),
        )
        if not self._waiting:
            return
        with ExitStack() as stack:
            idle, told = self._hire(stack, self._slots), 0.0
            while self._waiting or self._running:
                while idle and (job := self._start_next()):
                    self._running[worker := idle.pop()] = job
                    worker.send((str(job.folder.path),))
                ready = wait(list(self._running), timeout=1)
                for worker in [worker for worker in self._running if worker in ready]:
                    try:
                        failure = worker.recv()
                        idle.append(worker)
                    except (EOFError, ConnectionError):
                        failure = "its process died, most often for lack of memory; lower --jobs"
                        idle += self._hire(stack, 1)
                    self._end(self._running.pop(worker), failure)
                    told = time.monotonic()
                if time.monotonic() - told > _ESTIMATE_EVERY and (left := self._time_left()):
                    log.info("%s", left.capitalize())
                    told = time.monotonic()

    def _hire(self, stack: ExitStack, count: int) -> list[Connection]:
        threads = max(1, cores() // self._slots)
        return stack.enter_context(start_workers(count, threads, f"{__name__}:run_cell"))

    def _start_next(self) -> Job | None:
        """The first job that would not repeat the rounds or `alone` models of one that is running."""
        trained = {job.alone: job for job in self._done if job.failure is None}
        training = {job.alone for job in self._running.values() if job.cell.config.baseline}
        busy = (training - trained.keys()) | {job.rounds for job in self._running.values()}
        job = next((job for job in self._waiting if not {job.alone, job.rounds} & busy), None)
        if job is None:
            return None
        self._waiting.remove(job)
        # Cells that run side by side already fill the cores.
        share = {"engine.workers": 1} if self._slots > 1 else {}
        if self._slots > 1 and job.cell.config.threads == "auto":
            share["threads"] = max(1, cores() // self._slots)
        job.folder.path.mkdir(parents=True, exist_ok=True)
        job.folder.write_config(with_settings(job.cell.config, share))
        if job.alone in trained:
            _share(trained[job.alone].folder, job.folder, "clients/*/alone.safetensors")
        played = (done for done in self._done if done.rounds == job.rounds and not done.failure)
        twin = None if job.cell.config.onboarding.batches else next(played, None)
        if twin and not job.folder.checkpoint_file.exists():
            # The checkpoint comes last: without it, the rest counts for nothing.
            for pattern in (*_OF_THE_ROUNDS, twin.folder.checkpoint_file.name):
                _share(twin.folder, job.folder, pattern)
        self._began[job.folder.path] = time.monotonic()
        return job

    def _end(self, job: Job, failure: str | None) -> None:
        for same in self._jobs:
            if same.folder.path == job.folder.path:
                same.failure = failure
        self._done.append(job)
        seconds = time.monotonic() - self._began[job.folder.path]
        if failure is None:
            self._seconds.setdefault((job.cell.scenario, job.cell.method), []).append(seconds)
        outcome = f"failed: {failure}" if failure else f"took {seconds:.0f} s"
        parts = f"[{len(self._done)}/{self._total}] {job.cell} {outcome}", self._time_left()
        log.info("%s", "; ".join(filter(None, parts)))

    def _time_left(self) -> str:
        """From finished cells of the same kind or, at first, from the rounds of running ones."""
        known = {kind: fmean(seconds) for kind, seconds in self._seconds.items()}
        for job in self._running.values():
            if rounds := [record["seconds"] for record in job.folder.history()]:
                whole = (
                    fmean(rounds[1:] or rounds)
                    * job.cell.config.rounds
                    * job.cell.config.batch_count
                )
                known.setdefault((job.cell.scenario, job.cell.method), whole)
        if not known or not (self._waiting or self._running):
            return ""
        left = 0.0
        for job in (*self._waiting, *self._running.values()):
            kind = job.cell.scenario, job.cell.method
            alike = [seconds for (_, method), seconds in known.items() if method == kind[1]]
            spent = time.monotonic() - self._began.get(job.folder.path, time.monotonic())
            left += max(0.0, known.get(kind, fmean(alike or known.values())) - spent)
        left /= self._slots
        return (
            f"about {left / 60:.0f} min left" if left > 90 else f"about {max(left, 1):.0f} s left"
        )


def _share(source: RunFolder, target: RunFolder, pattern: str) -> None:
    """A run that finds such files does not do their work again."""
    for file in source.path.glob(pattern):
        copy_file(file, target.path / file.relative_to(source.path))
