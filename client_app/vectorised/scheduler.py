"""Answers several clients' messages in one process, so that their passes meet.

Each handler runs as a coroutine, unchanged. When it asks for a pass it waits until all the others
have asked or finished, and then the passes are trained in stacks.
"""

import logging
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import TypeVar

from greenlet import getcurrent, greenlet

from client_app.passes import Trained
from client_app.training.vectorised_layers import stacked_layers
from client_app.vectorised.jobs import Job, in_stacks
from client_app.vectorised.step import train_stack
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.devices import computing, find_device
from sarto_core.models import build_model, trained_part
from sarto_core.protocol.messages import Setup

Result = TypeVar("Result")
log = logging.getLogger("sarto")

_MOST_CLIENTS = 80
_MOST_PARAMETERS = 1 << 25
_wait: ContextVar[Callable[[Job], Trained | None] | None] = ContextVar("wait", default=None)
"""In a gathered handler. It gives `None` for a pass that the client must train by itself."""


@lru_cache(maxsize=1)
def most_together(setup: str) -> int:
    """How many clients one process should answer at once.

    A set number of `threads` asks for the same bits everywhere, and under a `deadline` no client
    may wait for another.
    """
    parsed = Setup.model_validate_json(setup) if setup else None
    if parsed is None or parsed.data_schema is None:
        return 1
    config = parsed.config
    if (
        config.threads != "auto"
        or not AlgorithmFile.named(config.algorithm.name).trains_networks
        or config.deadline
        or config.clients
        or parsed.data_schema.per_client
    ):
        return 1
    model = trained_part(build_model(config.model, parsed.data_schema, config.seed, blank=True))
    if not stacked_layers(model, find_device(config.device)):
        return 1
    count = sum(parameter.numel() for parameter in model.parameters())
    return min(_MOST_CLIENTS, _MOST_PARAMETERS // count)


def is_scheduled() -> bool:
    return _wait.get() is not None


def carry_out(job: Job) -> Trained:
    wait = _wait.get()
    outcome = wait(job) if wait and job.stackable else None
    return outcome or job.trainer.run(job.work, job.rows, job.lr, job.seed)


def gather(calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """What each call returns."""
    host = getcurrent()

    def attend(call: Callable[[], Result]) -> Result:
        _wait.set(host.switch)
        return call()

    guests = [greenlet(attend) for _ in calls]
    with computing("auto"):
        said = {guest: guest.switch(call) for guest, call in zip(guests, calls, strict=True)}
        while waiting := [guest for guest in guests if not guest.dead]:
            outcomes = _train([said[guest] for guest in waiting])
            for guest in waiting:
                said[guest] = guest.switch(outcomes.get(said[guest]))
    return list(said.values())


def _train(jobs: Sequence[Job]) -> dict[Job, Trained]:
    outcomes: dict[Job, Trained] = {}
    for stack in in_stacks(jobs):
        try:
            outcomes |= train_stack(stack) if len(stack) > 1 else {}
        except Exception:  # one by one they may fit in memory, and a client's fault stays its own
            log.debug("A stack failed, and its clients train one by one", exc_info=True)
    return outcomes
