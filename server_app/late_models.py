"""Brings a finished run's final model to the clients that were offline at its end."""

import logging
from collections.abc import Mapping
from typing import Any

from sarto_core.evaluation.results import FinalEvaluation
from sarto_core.names import name_some
from sarto_core.protocol.messages import Setup
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from sarto_core.runs.pending_updates import pending_clients
from server_app.clients import admission
from server_app.clients.registration import Clients, Registrations
from server_app.clients.remote import RemoteClients
from server_app.rounds import Rounds
from server_app.schedule import Outcome, Schedule, still_due

log = logging.getLogger("sarto")


class LateModels(Schedule):
    """Trains nothing, waits for nobody, and leaves the other clients' results as they are."""

    def __init__(self, results: Mapping[str, Any]) -> None:
        self._results, self._due = results, pending_clients(results)

    def reconnect(
        self, clients: Clients, folder: RunFolder, setup: Setup, federation: Federation
    ) -> tuple[Federation, Registrations]:
        assert isinstance(clients, RemoteClients)
        found = clients.register_online(setup, self._due)
        for name in admission.changed_since(federation, found, found.nodes):
            log.warning("No model for %s, whose data has changed since it trained.", name)
            del found.nodes[name]
        return federation, found

    def run(self, rounds: Rounds) -> Outcome:
        results, details = self._results, self._results["details"]
        priors, present = details["undelivered"]["priors"], list(rounds.strategy.roster.nodes)
        log.info("Sending the final model to %s", name_some(present) or "nobody")
        replies = rounds.evaluate_last(self._due, priors)
        evaluations = replies.headers | {
            name: FinalEvaluation.model_validate(
                {key: value for key, value in said.items() if key not in ("rows", "honest")}
            )
            for name, said in results["clients"].items()
        }
        members = rounds.federation.clients
        faults = {n: why for n, why in results["skipped"].items() if n not in evaluations}
        return Outcome(
            results["rounds"],
            {name: evaluations[name] for name in members if name in evaluations},
            faults | replies.reasons,
            {key: details[key] for key in ["survival"] if key in details}
            | still_due(replies, priors),
        )
