"""Answers several clients' messages in one process, so that their passes meet.

Each handler runs in a greenlet, unchanged. When it asks for a pass it waits until all the others
have asked or finished, and then the passes are trained in stacks. For many small clients, that
takes a round below the time of their bare steps made one by one (see `docs/speed.md`).
"""

import logging
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import TypeVar

from greenlet import getcurrent, greenlet

from client_app.passes import Trained
from client_app.training.vectorised_layers import vectorised_layers
from client_app.vectorised.jobs import TrainingJob, group_jobs
from client_app.vectorised.step import train_vectorised
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.devices import computing, find_device
from sarto_core.models import build_model, trained_part
from sarto_core.protocol.messages import Setup

Result = TypeVar("Result")
log = logging.getLogger("sarto")

_MOST_CLIENTS = 80
_MOST_WITHOUT_PASSES = 12
"""Nothing is vectorised for the models for tables, but a worker waits for the server less often."""
_MOST_PARAMETERS = 1 << 25
_wait: ContextVar[Callable[[TrainingJob], Trained | None] | None] = ContextVar("wait", default=None)
"""In a scheduled handler. It gives `None` for a pass that the client must train by itself."""


@lru_cache(maxsize=1)
def most_together(setup: str) -> int:
    """Return how many clients one process should answer at once.

    A set number of `threads` asks for the same bits everywhere, and under a `deadline` no client
    may wait for another.
    """
    parsed = Setup.model_validate_json(setup) if setup else None
    if parsed is None or parsed.data_schema is None:
        return 1
    config = parsed.config
    algorithm = AlgorithmFile.named(config.algorithm.name)
    if algorithm.parts and config.threads == "auto" and not config.deadline:
        return _MOST_WITHOUT_PASSES
    if (
        config.threads != "auto"
        or not algorithm.trains_networks
        or config.deadline
        or config.clients
        or parsed.data_schema.per_client
    ):
        return 1
    model = trained_part(build_model(config.model, parsed.data_schema, config.seed, blank=True))
    if not vectorised_layers(model, find_device(config.device)):
        return 1
    count = sum(parameter.numel() for parameter in model.parameters())
    return min(_MOST_CLIENTS, _MOST_PARAMETERS // count)


def is_scheduled() -> bool:
    """Say whether the caller is one of several handlers that `run_together` runs."""
    return _wait.get() is not None


def carry_out(job: TrainingJob) -> Trained:
    """Train a job: with other clients' if the caller is scheduled, and otherwise by itself."""
    wait = _wait.get()
    outcome = wait(job) if wait and job.vectorisable else None
    return outcome or job.trainer.run(job.work, job.rows, job.lr, job.seed)


def run_together(calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run the calls as coroutines, train their passes together, and return their results."""
    host = getcurrent()

    def attend(call: Callable[[], Result]) -> Result:
        _wait.set(host.switch)
        return call()

    coroutines = [greenlet(attend) for _ in calls]
    with computing("auto"):
        said = {
            coroutine: coroutine.switch(call)
            for coroutine, call in zip(coroutines, calls, strict=True)
        }
        while waiting := [coroutine for coroutine in coroutines if not coroutine.dead]:
            outcomes = _train([said[coroutine] for coroutine in waiting])
            for coroutine in waiting:
                said[coroutine] = coroutine.switch(outcomes.get(said[coroutine]))
    return list(said.values())


def _train(jobs: Sequence[TrainingJob]) -> dict[TrainingJob, Trained]:
    outcomes: dict[TrainingJob, Trained] = {}
    for stack in group_jobs(jobs):
        try:
            outcomes |= train_vectorised(stack) if len(stack) > 1 else {}
        except Exception:  # one by one they may fit in memory, and a client's fault stays its own
            log.debug("A stack failed, and its clients train one by one", exc_info=True)
    return outcomes
