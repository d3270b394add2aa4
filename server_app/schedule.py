"""Which clients train when. By default all of them train together, in every round."""

import logging
from dataclasses import dataclass, field
from typing import Any

from sarto_core.config import Config
from sarto_core.evaluation.results import FinalEvaluation
from sarto_core.names import name_some
from sarto_core.protocol.messages import Setup
from sarto_core.runs.federation import Federation, Member
from sarto_core.runs.folder import RunFolder
from server_app.clients import admission
from server_app.clients.registration import Clients, Registrations
from server_app.rounds import Rounds
from strategies.runtime.replies import Cause, Replies

log = logging.getLogger("sarto")


@dataclass(frozen=True)
class Outcome:
    """What a finished schedule adds to the results."""

    rounds: int
    evaluations: dict[str, FinalEvaluation]
    faults: dict[str, str]
    """Why a client has no evaluation."""
    details: dict[str, Any] = field(default_factory=dict)
    seconds: dict[str, Any] = field(default_factory=dict)


class Schedule:
    """One federation, formed at the start, which latecomers may join."""

    def form(self, found: Registrations, config: Config) -> Federation:
        """Make a new run's federation."""
        return admission.form_federation(found, config)

    def first_members(self, federation: Federation) -> dict[str, Member]:
        """Return the clients that the strategy begins with."""
        return federation.clients

    def reconnect(
        self, clients: Clients, folder: RunFolder, setup: Setup, federation: Federation
    ) -> tuple[Federation, Registrations]:
        """Register a resumed run's clients again, and check that their rows have not changed."""
        found = clients.register(setup, federation.clients)
        compared = {*found.summaries, *(() if clients.may_be_absent else federation.clients)}
        admission.refuse_changes(admission.changed_since(federation, found, compared))
        return federation, found

    def run(self, rounds: Rounds) -> Outcome:
        """Train what is left, and evaluate."""

        def admit() -> None:
            if rounds.admit_latecomers():
                admission.fill_registry(rounds.strategy.roster, rounds.federation.clients)

        rounds.train(admit)
        rounds.run_outside_history(lambda _: rounds.strategy.conclude())
        replies = rounds.evaluate()
        # What a method exchanges at its end, a client cannot make up for later.
        can_wait = rounds.clients.may_be_absent and rounds.strategy.conclude() is None
        details = still_due(replies, rounds.priors) if can_wait else {}
        return Outcome(rounds.totals.round, replies.headers, replies.reasons, details)


def still_due(replies: Replies[FinalEvaluation], priors: dict[str, float]) -> dict[str, Any]:
    """Return the results' details on the clients that get their final model when they next connect."""
    absent = [name for name, fault in replies.faults.items() if fault.cause is Cause.SILENT]
    if absent:
        log.info("The final model waits for %s to connect.", name_some(absent))
    return {"undelivered": {"clients": absent, "priors": priors}} if absent else {}
