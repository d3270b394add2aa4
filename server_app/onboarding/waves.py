"""Clients arrive in waves. Each wave trains and is evaluated, and earlier clients are offered updates."""

import logging
import time
from collections.abc import Sequence
from functools import partial

from sarto_core.config import Config
from sarto_core.evaluation.results import UpdateResponse, Validation
from sarto_core.names import name_some
from sarto_core.protocol.messages import Header, MessageType, Setup
from sarto_core.runs.federation import Federation, Member
from sarto_core.runs.folder import RunFolder
from server_app.clients.admission import fill_registry
from server_app.clients.registration import Clients, Registrations
from server_app.onboarding.admission import WAITS, form_in_waves, reconnect_waves
from server_app.onboarding.records import Wave, describe, latest_evaluations, unanswered
from server_app.rounds import Rounds
from server_app.schedule import Outcome, Schedule

log = logging.getLogger("sarto")


class Waves(Schedule):
    """The schedule of a run with `onboarding.batches`.

    It remembers how many waves have `opened`, the scores of newcomers' first models as `arrivals`,
    and the waves that are over as `batches`.
    """

    def form(self, found: Registrations, config: Config) -> Federation:
        return form_in_waves(found, config)

    def first_members(self, federation: Federation) -> dict[str, Member]:
        return {name: federation.clients[name] for name in federation.waves[0]}

    def reconnect(
        self, clients: Clients, folder: RunFolder, setup: Setup, federation: Federation
    ) -> tuple[Federation, Registrations]:
        return reconnect_waves(clients, folder, setup, federation)

    def run(self, rounds: Rounds) -> Outcome:
        kept = rounds.totals.schedule
        kept |= {"opened": 1, "arrivals": {}, "batches": []} | kept
        waves = [Wave.model_validate(stored) for stored in kept["batches"]]

        def save() -> None:
            kept["batches"] = [wave.model_dump(mode="json") for wave in waves]
            rounds.remember()
            rounds.checkpoints.save()

        while True:
            if kept["opened"] == len(waves):  # else the next wave has already changed the state
                _offer_updates(rounds, waves)
                save()
            if len(waves) == rounds.setup.config.batch_count:
                break
            waves.append(_train_wave(rounds, len(waves), sum(wave.rounds for wave in waves)))
            save()
        return Outcome(
            waves[-1].rounds,
            latest_evaluations(waves, rounds.federation),
            faults={name: why for wave in waves for name, why in wave.faults.items()},
            details={"onboarding": describe(waves, rounds.federation)},
            seconds={
                "batches": [wave.seconds for wave in waves],
                "closing": [wave.closing_seconds for wave in waves],
            },
        )


def _enter(rounds: Rounds, wave: int) -> None:
    """Show the strategy the clients up to `wave`. Only members may come back meanwhile."""
    rounds.admit_latecomers(closed=WAITS)
    members = {name: m for name, m in rounds.federation.clients.items() if m.wave <= wave}
    fill_registry(rounds.strategy.roster, members)
    rounds.strategy.roster.earlier = frozenset(n for n, m in members.items() if m.wave < wave)


def _train_wave(rounds: Rounds, wave: int, before: int) -> Wave:
    strategy, kept, began = rounds.strategy, rounds.totals.schedule, time.monotonic()
    _enter(rounds, wave)
    newcomers = strategy.roster.training
    log.info("Batch %d of %d: %s", wave + 1, strategy.config.batch_count, name_some(newcomers))
    if kept["opened"] == wave:
        rounds.run_outside_history(strategy.welcome)
        previews = _ask(rounds, MessageType.PREVIEW, newcomers, Validation)
        kept["arrivals"] |= {name: v.scores.get("federated", {}) for name, v in previews.items()}
        kept["opened"], rounds.totals.converged = wave + 1, False
        rounds.remember()
    rounds.train(partial(_enter, rounds, wave), before, batch=wave)
    replies, closing = rounds.evaluate(), time.monotonic()
    if wave:
        with rounds.server_time():
            strategy.close_batch()
    return Wave(
        rounds=rounds.totals.round - before,
        arrivals={name: kept["arrivals"][name] for name in newcomers if name in kept["arrivals"]},
        evaluations=replies.headers,
        faults=replies.reasons,
        seconds=round(closing - began, 3),
        closing_seconds=round(time.monotonic() - closing, 3),
    )


def _offer_updates(rounds: Rounds, waves: list[Wave]) -> None:
    """Nobody is waited for. Whoever is absent gets the newest offer when the run is next resumed."""
    _enter(rounds, len(waves) - 1)
    present = [name for name in unanswered(waves) if name in rounds.strategy.roster.nodes]
    waves[-1].responses.update(_ask(rounds, MessageType.MODEL_UPDATE, present, UpdateResponse))
    if absent := unanswered(waves):
        log.info("An offered model waits for %s", name_some(absent))


def _ask(
    rounds: Rounds, kind: MessageType, clients: Sequence[str], expected: type[Header]
) -> dict[str, Header]:
    payloads, deadline = rounds.strategy.deliver(clients), rounds.setup.config.deadline
    replies = rounds.ask(kind, payloads, expected, deadline, round=rounds.totals.round)
    if replies.faults:
        faults = name_some(f"{name} {why}" for name, why in replies.faults.items())
        log.warning("No answer to a model that was offered: %s", faults)
    return replies.headers
