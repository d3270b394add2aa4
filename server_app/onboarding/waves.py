"""Clients arrive in batches. Each batch trains, has its verdict, and makes offers to those before."""

import logging
import time
from collections.abc import Sequence

from sarto_core.evaluation.results import UpdateResponse, Validation
from sarto_core.names import name_some
from sarto_core.protocol.messages import Header, MessageType
from server_app.clients.admission import enrol
from server_app.evaluation import run_final_evaluation
from server_app.onboarding.records import Batch, unanswered
from server_app.rounds import Rounds
from server_app.transport.exchange import exchange

log = logging.getLogger("sarto")


def train_waves(rounds: Rounds) -> list[Batch]:
    totals, count = rounds.totals, rounds.strategy.config.batch_count
    batches = [Batch.model_validate(stored) for stored in totals.batches]

    def save() -> None:
        totals.batches = [batch.model_dump(mode="json") for batch in batches]
        rounds.remember()
        rounds.checkpoints.save()

    while True:
        if totals.opened == len(batches):  # else the next batch has already changed the state
            _make_offers(rounds, batches)
            save()
        if len(batches) == count:
            return batches
        batches.append(_play_batch(rounds, len(batches), sum(batch.rounds for batch in batches)))
        save()


def _play_batch(rounds: Rounds, batch: int, before: int) -> Batch:
    strategy, totals, began = rounds.strategy, rounds.totals, time.monotonic()
    enrol(strategy.roster, rounds.federation, batch)
    newcomers = strategy.roster.training
    log.info("Batch %d of %d: %s", batch + 1, strategy.config.batch_count, name_some(newcomers))
    if totals.opened == batch:
        with rounds.on_the_servers_clock():
            strategy.open_batch()
        if strategy.in_mid_round:
            rounds.train(0)
        previews = _ask(rounds, MessageType.PREVIEW, newcomers, Validation)
        totals.arrivals |= {name: own.scores.get("federated", {}) for name, own in previews.items()}
        totals.opened += 1
        rounds.remember()
    rounds.play(before, batch)
    verdicts, closing = run_final_evaluation(rounds.grid, strategy), time.monotonic()
    if batch:
        with rounds.on_the_servers_clock():
            strategy.close_batch()
    return Batch(
        rounds=totals.round - before,
        arrivals={name: totals.arrivals[name] for name in newcomers if name in totals.arrivals},
        verdicts=verdicts.headers,
        faults=verdicts.faults,
        seconds=round(closing - began, 3),
        closing_seconds=round(time.monotonic() - closing, 3),
    )


def _make_offers(rounds: Rounds, batches: list[Batch]) -> None:
    """Nobody is waited for. Whoever is absent gets the newest offer when the run is next resumed."""
    roster, last = rounds.strategy.roster, len(batches) - 1
    enrol(roster, rounds.federation, last)
    rounds.seat_latecomers(last)
    present = [name for name in unanswered(batches) if name in roster.nodes]
    batches[-1].responses.update(_ask(rounds, MessageType.MODEL_UPDATE, present, UpdateResponse))
    if absent := unanswered(batches):
        log.info("An offered model waits for %s", name_some(absent))


def _ask(
    rounds: Rounds, kind: MessageType, clients: Sequence[str], expected: type[Header]
) -> dict[str, Header]:
    if not clients:
        return {}
    strategy, roster, config = rounds.strategy, rounds.strategy.roster, rounds.strategy.config
    messages = roster.address(
        kind, strategy.deliver(clients), config.deadline, round=rounds.totals.round
    )
    answers = roster.collect(clients, exchange(rounds.grid, messages, config.deadline), expected)
    if answers.faults:
        faults = name_some(f"{name} {why}" for name, why in answers.faults.items())
        log.warning("No answer to a model that was offered: %s", faults)
    return answers.headers
