"""Plays a batch's rounds, with their history and checkpoints."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import Grid

from sarto_core.names import name_some
from sarto_core.protocol.messages import Setup
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from server_app.checkpoints import Checkpoints, Totals
from server_app.clients.admission import seat
from server_app.clients.remote import RemoteClients
from server_app.transport.exchange import exchange
from strategies.base import FederatedStrategy

log = logging.getLogger("sarto")


@dataclass
class Rounds:
    grid: Grid
    folder: RunFolder
    setup: Setup
    remote_clients: RemoteClients | None
    federation: Federation
    strategy: FederatedStrategy
    checkpoints: Checkpoints
    totals: Totals
    began: float
    """When the run would have begun, had it never stopped."""

    def play(self, before: int = 0, batch: int | None = None) -> None:
        """The rounds that are left. A method counts from 1 in each batch, the history from `before`."""
        totals, strategy = self.totals, self.strategy
        try:
            for number in range(totals.round - before + 1, strategy.config.rounds + 1):
                self.seat_latecomers(batch)
                self._play_round(number)
                record, totals.round = strategy.record, before + number
                marks = {"round": totals.round} | ({} if batch is None else {"batch": batch})
                self.folder.append_history(asdict(record) | marks)
                totals.round_seconds += record.seconds
                self.remember()
                self.checkpoints.save_if_due(record.seconds)
        finally:
            self.checkpoints.save()

    def finish(self) -> None:
        self.strategy.open_ending()
        if self.strategy.in_mid_round:
            self.train(0)

    def seat_latecomers(self, batch: int | None) -> None:
        roster = self.strategy.roster
        for late in (
            self.remote_clients.latecomers(self.setup, roster.nodes) if self.remote_clients else ()
        ):
            self.federation = seat(self.federation, roster, late, self.totals.round, batch)
            self.federation.save(self.folder)

    def train(self, number: int) -> None:
        """Every exchange of one round."""
        strategy = self.strategy
        while True:
            with self.on_the_servers_clock():
                messages = strategy.configure_train(
                    number, ArrayRecord(), ConfigRecord(), self.grid
                )
            replies = exchange(self.grid, messages, strategy.config.deadline)
            with self.on_the_servers_clock():
                strategy.aggregate_train(number, replies)
            if not strategy.in_mid_round:
                break
        self.totals.up_bytes += strategy.record.up_bytes
        self.totals.down_bytes += strategy.record.down_bytes

    def remember(self) -> None:
        self.totals.seconds = time.monotonic() - self.began
        self.checkpoints.remember(self.totals)

    @contextmanager
    def on_the_servers_clock(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.totals.server_seconds += time.monotonic() - began

    def _play_round(self, number: int) -> None:
        began, strategy = time.monotonic(), self.strategy
        self.train(number)
        messages = strategy.configure_evaluate(number, ArrayRecord(), ConfigRecord(), self.grid)
        strategy.aggregate_evaluate(number, exchange(self.grid, messages, strategy.config.deadline))
        record = strategy.record
        record.seconds = round(time.monotonic() - began, 4)
        left_out = [f"{name} {why}" for name, why in record.dropped.items()]
        left_out += [f"{name} ({why})" for name, why in record.declined.items()]
        if left_out:
            log.warning("Round %d went on without an update: %s", number, name_some(left_out, 3))
