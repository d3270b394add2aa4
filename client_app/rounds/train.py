"""Answers a training message: runs the passes that the solver yields."""

import logging
from statistics import fmean

from client_app.client import Client
from client_app.passes import Pass, Trained
from client_app.rounds.attacks import corrupt, is_attacker, poisoned_rows
from client_app.rounds.payloads import keep_local_norms
from client_app.solvers.base import Solver
from sarto_core.bundle import Bundle
from sarto_core.data.rows import Rows
from sarto_core.errors import UserError
from sarto_core.protocol.messages import Request, TrainResult

log = logging.getLogger("sarto")


def run_solver(
    solver: Solver, request: Request, received: Bundle, state: Bundle
) -> tuple[TrainResult, Bundle, int | None]:
    """Run a solver's exchange. `state` is left as the solver wants it kept.

    Returns the reply, and the most rows that the passes which leave can have taken, if there were any.
    """
    if request.exchange not in solver.exchanges:
        raise UserError(
            f"{type(solver).__name__} has no exchange {request.exchange!r}. "
            "Add the method, and list its name in `exchanges`."
        )
    client, solver.round = solver.client, request.round
    attacking = is_attacker(client, request)
    # An exchange that trains nothing may be a plain method.
    reply = work = getattr(solver, request.exchange)(received, state)
    done: list[tuple[Pass, Trained]] = []
    while not isinstance(reply, Bundle):
        try:
            next_pass = work.send(done[-1][1] if done else None)
        except StopIteration as end:
            reply = end.value or Bundle()
        else:
            rows = poisoned_rows(client) if attacking and next_pass.leaves else None
            trained = _run(client, next_pass, request.round, rows)
            done.append((next_pass, trained))
    result = _train_result(solver, request, done)
    steps = [trained.steps for described, trained in done if described.leaves]
    rows_taken = sum(steps) * client.config.train.batch_size if any(steps) else None
    if result.declined:
        return result, Bundle(), rows_taken
    reply = keep_local_norms(client, reply, state)
    return result, corrupt(client, request, received, reply) if attacking else reply, rows_taken


def _run(client: Client, work: Pass, number: int, rows: Rows | None) -> Trained:
    """At a real site under privacy, a failure of a model that stays at home stays there too."""
    try:
        return client.run(work, number, client.config.rounds, rows)
    except Exception:
        if work.leaves or client.noised_rows is None:
            raise
        log.exception("Could not train the site's own model. The server is not told.")
        return Trained(work.start, work.optimizer or {}, 0, 0, 0, 0, diverged=True)


def _train_result(
    solver: Solver, request: Request, done: list[tuple[Pass, Trained]]
) -> TrainResult:
    leaving = [trained for described, trained in done if described.leaves]
    declined = solver.declined
    if any(trained.over_budget for trained in leaving):
        declined = "its privacy budget is spent"
    elif any(trained.diverged for trained in leaving):
        declined = "its training diverged"
    if solver.client.config.private:  # the gate would keep the rest, so it is not computed
        return TrainResult(state_version=request.state_version, declined=declined)
    losses = [trained.loss for _, trained in done if trained.steps and not trained.diverged]
    all_diverged = bool(done) and all(trained.diverged for _, trained in done)
    return TrainResult(
        state_version=request.state_version,
        loss=fmean(losses) if losses else None,
        declined=declined,
        diverged=all_diverged and _rate_is_too_high(solver.client),
        numbers=solver.numbers,
    )


def _rate_is_too_high(client: Client) -> bool:
    """Whether even a fresh model blows up. If not, what was received is to blame: an attack that
    has wrecked the shared model must not end the run."""
    probe = client.run(Pass(client.initial), 1, client.config.rounds)
    return probe.diverged or probe.loss > 2 * probe.first_loss
