"""Answers a training message: runs the passes that the solver yields."""

from statistics import fmean

from client_app.passes import Pass, Trained
from client_app.solvers.base import Solver
from sarto_core.bundle import Bundle
from sarto_core.errors import UserError
from sarto_core.messages import Receipt, Request


def take_turn(
    solver: Solver, request: Request, received: Bundle, state: Bundle
) -> tuple[Receipt, Bundle]:
    """The reply. `state` is left as the solver wants it kept."""
    if request.exchange not in solver.exchanges:
        raise UserError(
            f"{type(solver).__name__} has no exchange {request.exchange!r}. "
            "Add the method, and list its name in `exchanges`."
        )
    client = solver.client
    # An exchange that trains nothing may be a plain method.
    reply = work = getattr(solver, request.exchange)(received, state)
    done: list[tuple[Pass, Trained]] = []
    while not isinstance(reply, Bundle):
        try:
            next_pass = work.send(done[-1][1] if done else None)
        except StopIteration as end:
            reply = end.value or Bundle()
        else:
            done.append((next_pass, client.run(next_pass, request.round, client.config.rounds)))
    losses = [trained.loss for _, trained in done if trained.steps and not trained.diverged]
    no_update = any(described.leaves and trained.diverged for described, trained in done)
    receipt = Receipt(
        turn=request.turn,
        loss=fmean(losses) if losses else None,
        declined="its training diverged" if no_update else None,
        diverged=bool(done) and all(trained.diverged for _, trained in done),
        numbers=solver.numbers,
    )
    return receipt, Bundle() if no_update else reply
