"""Runs a strategy's rounds and its final evaluation over a grid, with the history and checkpoints."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message

from sarto_core.bundle import Bundle
from sarto_core.evaluation.results import FinalEvaluation, Gaps
from sarto_core.evaluation.selection import typical_gaps
from sarto_core.names import name_some
from sarto_core.protocol.messages import Header, MessageType, Setup
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from sarto_core.storage import flush_all
from server_app.checkpoints import Checkpoints, Totals
from server_app.clients.admission import admit_latecomers
from server_app.clients.registration import Clients
from server_app.progress import Progress
from server_app.transport.exchange import exchange, exchange_some
from strategies.base import FederatedStrategy, Round
from strategies.runtime.replies import Replies

log = logging.getLogger("sarto")


@dataclass
class Rounds:
    """A run that has begun: its clients, its strategy and its progress."""

    clients: Clients
    folder: RunFolder
    setup: Setup
    federation: Federation
    strategy: FederatedStrategy
    checkpoints: Checkpoints
    totals: Totals
    began: float
    """When the run would have begun, had it never stopped."""
    progress: Progress
    priors: dict[str, float] = field(default_factory=dict)
    """Of the last final evaluation."""

    def train(self, prepare: Callable[[], None], before: int = 0, **marks: Any) -> None:
        """Run the rounds that are left, each after `prepare`, and add `marks` to their history.

        The strategy counts its rounds from 1, and the history from `before`.
        """
        totals, strategy = self.totals, self.strategy
        try:
            while not totals.converged and totals.round - before < strategy.config.rounds:
                prepare()
                self._run_round(totals.round - before + 1)
                record = strategy.record
                totals.round, totals.converged = totals.round + 1, record.converged
                self.folder.append_history(asdict(record) | marks | {"round": totals.round})
                totals.round_seconds += record.seconds
                self.remember()
                self.checkpoints.save_if_due(record.seconds)
                self.progress.refresh(now=totals.round == 1)
                if record.converged:
                    log.info("It has converged, after round %d.", totals.round)
        finally:
            self.checkpoints.save()

    def run_outside_history(self, start: Callable[[list[str]], Round | None]) -> None:
        """Run the exchanges, if any, that `start` makes for all the training clients, as round 0."""
        with self.server_time():
            self.strategy.dispatcher.begin(0, start)
        if self.strategy.dispatcher.exchange:
            self._run_exchanges(0)

    def admit_latecomers(self, closed: str | None = None) -> bool:
        """Let in the clients that have connected since the last call, and say if there were any."""
        nodes = self.strategy.roster.nodes
        for late in (arrivals := self.clients.latecomers(self.setup, nodes)):
            self.federation, new, refused = admit_latecomers(
                self.federation, late, self.totals.round, closed
            )
            nodes |= new
            self.clients.refused |= refused
            self.federation.save(self.folder)
        return bool(arrivals)

    def evaluate(self) -> Replies[FinalEvaluation]:
        """Have each client compare its models on validation rows, then select one and test it."""
        strategy, config, names = self.strategy, self.setup.config, self.strategy.roster.training
        if not strategy.algorithm.has_models:
            return Replies({name: FinalEvaluation.model_validate({}) for name in names})
        if config.baseline:
            log.info("Training each client alone, for comparison")
        request = {"round": config.rounds, "attackers": strategy.dispatcher.attackers}
        payloads, deadline = strategy.deliver(names), self._final_deadline
        gaps = self.ask(MessageType.COMPARE, payloads, Gaps, deadline, **request)
        gaps.require_quorum(config, "The final evaluation")
        self.priors = typical_gaps([header.gaps for header in gaps.headers.values()])
        replies = self.evaluate_last(names, self.priors)
        replies.require_quorum(config, "The final evaluation")
        return replies

    def evaluate_last(
        self, names: Sequence[str], priors: Mapping[str, float]
    ) -> Replies[FinalEvaluation]:
        """Have some clients select a model, given the federation's typical gaps, and test it."""
        payloads, kind = self.strategy.deliver_last(names), MessageType.FINAL_EVALUATION
        request = {"round": self.setup.config.rounds, "priors": priors}
        replies = self.ask(kind, payloads, FinalEvaluation, self._final_deadline, **request)
        flush_all([file for name in replies.headers for file in self.folder.client(name).glob("*")])
        return replies

    @property
    def _final_deadline(self) -> float | None:
        """Training alone is the work of all the rounds, and every client does it."""
        config, count = self.setup.config, len(self.strategy.roster.training)
        cohorts = max(1, count / (config.clients_per_round or count))
        return config.deadline and config.deadline * config.rounds * cohorts

    def ask(
        self,
        kind: MessageType,
        payloads: Mapping[str, Bundle],
        expected: type[Header],
        deadline: float | None,
        **request: Any,
    ) -> Replies[Header]:
        """Send one message that trains nothing to each client in `payloads`."""
        registry = self.strategy.roster
        messages, _ = registry.address(kind, payloads, deadline, **request)
        return registry.collect(payloads, self._exchange(messages, deadline), expected)

    def remember(self) -> None:
        """Make this moment the one that the next checkpoint stores."""
        self.totals.seconds = time.monotonic() - self.began
        self.checkpoints.remember(self.totals)

    @contextmanager
    def server_time(self) -> Iterator[None]:
        """Count the block's time as the server's own work."""
        began = time.monotonic()
        yield
        self.totals.server_seconds += time.monotonic() - began

    def _exchange(
        self, messages: Iterable[Message], deadline: float | None, wanted: int | None = None
    ) -> list[Message]:
        outgoing = list(messages)
        self.totals.exchanges += bool(outgoing)
        if wanted is not None:
            return exchange_some(self.clients.grid, outgoing, deadline, wanted)
        return exchange(self.clients.grid, outgoing, deadline)

    def _run_exchanges(self, number: int) -> None:
        strategy, grid = self.strategy, self.clients.grid
        while True:
            with self.server_time():
                messages = strategy.configure_train(number, ArrayRecord(), ConfigRecord(), grid)
            replies = self._exchange(messages, strategy.config.deadline, strategy.dispatcher.wanted)
            with self.server_time():
                strategy.aggregate_train(number, replies)
            if strategy.dispatcher.exchange is None:
                break
        self.totals.up_bytes += strategy.record.up_bytes
        self.totals.down_bytes += strategy.record.down_bytes

    def _run_round(self, number: int) -> None:
        began, strategy, grid = time.monotonic(), self.strategy, self.clients.grid
        self._run_exchanges(number)
        messages = strategy.configure_evaluate(number, ArrayRecord(), ConfigRecord(), grid)
        strategy.aggregate_evaluate(number, self._exchange(messages, strategy.config.deadline))
        record = strategy.record
        record.seconds = round(time.monotonic() - began, 4)
        left_out = [f"{name} {why}" for name, why in record.dropped.items()]
        left_out += [f"{name} ({why})" for name, why in record.declined.items()]
        if left_out:
            log.warning("Round %d went on without an update: %s", number, name_some(left_out, 3))
