"""Turns a method's account of a round into Flower's `Strategy` methods.

A method says what each client is sent, what it must send back, and how replies combine. The base
samples clients, addresses them, screens what returns, and holds the round to its quorum.
"""

import logging
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from torch import nn

from sarto_core.bundle import Bundle, Weights
from sarto_core.config import Config
from sarto_core.config.defences import AttackSettings, Robust
from sarto_core.data.schema import Schema
from sarto_core.errors import RunError, UserError
from sarto_core.evaluation.results import Validation
from sarto_core.models import build_model, trained_part
from sarto_core.models.parts import frozen_tensors
from sarto_core.protocol.attackers import attackers
from sarto_core.protocol.messages import MalformedMessage, MessageType, TrainResult, read_payload
from sarto_core.runs.federation import Federation
from sarto_core.seeds import stream
from strategies.aggregators import Aggregator
from strategies.aggregators.models import combine
from strategies.runtime.collusion import collude
from strategies.runtime.history import RoundRecord, means
from strategies.runtime.registry import ClientRegistry, require_quorum
from strategies.runtime.screening import Expected, screen

log = logging.getLogger("sarto")


@dataclass(frozen=True)
class Exchange:
    """One message to each of some clients, and their replies."""

    payloads: Mapping[str, Bundle]
    """By client. Give several clients the same object, and it is encoded once."""
    expect: Mapping[str, Expected | Sequence[Expected]]
    """By client: groups of tensors with the names, shapes and types that its reply must have, or
    a list of such replies to choose from."""
    name: str = "train"
    """The solver's method that answers."""


Round = Generator[Exchange, dict[str, Bundle], None]
"""Yields each exchange, and gets back the updates that passed screening, in name order."""

Ask = Callable[[str, Mapping[str, Bundle]], dict[str, Bundle | Exception]]
"""Sends a named query to some sites, and gives each one's unscreened reply, or why there is none."""


class FederatedStrategy(Strategy):
    def __init__(
        self, config: Config, schema: Schema, roster: ClientRegistry, aggregator: Aggregator
    ) -> None:
        self.config, self.schema, self.roster = config, schema, roster
        self.settings = SimpleNamespace(**config.algorithm.settings)
        self.state = Bundle()
        """All that the method remembers between rounds. Checkpoints save this and nothing else."""
        self.record = RoundRecord(0, 0)
        self.attackers = attackers(config, list(roster.rows))
        """Known only to score an experiment and to stage collusion. No method may look."""
        size = config.clients_per_round or len(roster.rows)
        if isinstance(config.aggregator, Robust) and (why := config.aggregator.too_few(size)):
            raise UserError(why)
        self._aggregator = aggregator
        self._cohort: list[str] = []
        self._open: tuple[Round, Exchange] | None = None
        self._answered: set[str] = set()
        self._warned_of_few = False

    # What a method defines.

    def begin(self, initial: Weights) -> None:
        """Fill `self.state` for a new run, given the model's starting weights."""

    @abstractmethod
    def round(self, number: int, cohort: Sequence[str]) -> Round: ...

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        """What each client needs to make its models now. The group `shared` is scored as `global`."""
        return dict.fromkeys(clients, Bundle())

    def deliver_last(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        """The same, for the verdict."""
        return self.deliver(clients)

    def welcome(self, newcomers: Sequence[str]) -> Round | None:
        """Prepare for a batch after the first, so that `deliver` has a model for its clients."""
        return None

    def conclude(self) -> Round | None:
        """Exchanges between the last round and the verdict, in a run without batches."""
        return None

    def close_batch(self) -> None:
        """Work for the earlier clients, after a later batch's verdict and before they get `deliver`."""

    def details(self) -> dict[str, Any]:
        """What the method adds to the results."""
        return {}

    def extend_results(self, results: dict[str, Any]) -> None:
        """Add to the finished results, in place, what follows from the clients' extra scores."""

    @classmethod
    def predict_at_sites(cls, federation: Federation, client: str, ask: Ask) -> dict[str, Any]:
        """Query the live sites of a finished run, and return JSON for the method's `Predictor`."""
        raise UserError("This algorithm does not query the sites. Run `sarto predict` at the site.")

    # What a method may use.

    @cached_property
    def architecture(self) -> nn.Module:
        """The part of the model that trains. Its weights mean nothing."""
        config = self.config
        return trained_part(build_model(config.model, self.schema, config.seed, blank=True))

    @cached_property
    def frozen(self) -> set[str]:
        """The parameters that must keep their values, whatever a client sends."""
        return frozen_tensors(self.architecture)

    def weight(self, client: str) -> int:
        """What the run's aggregator lets a client count for."""
        rule, rows = self.config.aggregator, self.roster.rows[client].train
        return 1 if isinstance(rule, Robust) else min(rows, rule.cap or rows)

    def aggregate(
        self, models: Mapping[str, Weights], base: Weights, *, weighted: bool = True
    ) -> Weights:
        """One model from those that some clients trained from `base`, by the run's aggregator."""
        names = list(models)
        self._warn_if_few(len(names))
        rows = [self.roster.rows[name].train if weighted else 1 for name in names]
        free = {name: tensor for name, tensor in base.items() if name not in self.frozen}
        if not free:
            return base
        merged, outcome = combine(list(models.values()), free, rows, self._aggregator)
        record = self.record
        for listed, found in (record.left_out, outcome.left_out), (record.far_off, outcome.far_off):
            listed += [names[row] for row in found if names[row] not in listed]
        return base | merged

    # Flower's interface.

    @property
    def in_mid_round(self) -> bool:
        """The round has another exchange: configure and aggregate it again."""
        return self._open is not None

    def open_batch(self) -> None:
        """If `welcome` has exchanges, they follow as round 0."""
        self._open_round_0(self.welcome(self.roster.training))

    def open_ending(self) -> None:
        """So do those of `conclude`."""
        self._open_round_0(self.conclude())

    def _open_round_0(self, script: Round | None) -> None:
        self._cohort, self.record = self.roster.training, RoundRecord(0, 0)
        if script is not None and (first := next(script, None)):
            self._open = script, first

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if self._open is None:
            self._cohort = self._sample(server_round)
            self._answered = set()
            self.record = RoundRecord(server_round, len(self._cohort))
            script = self.round(server_round, self._cohort)
            self._open = script, next(script)
        exchange = self._open[1]
        if resting := self.roster.earlier & exchange.payloads.keys():
            raise UserError(
                f"algorithm={self.config.algorithm.name} asks {min(resting)}, of an earlier batch, to "
                "train. To work with onboarding it must address only `cohort`, or `roster.training`."
            )
        self.roster.turn += 1
        self.record.down_bytes += sum(
            payload.nbytes
            for name, payload in exchange.payloads.items()
            if name in self.roster.nodes
        )
        return self.roster.address(
            MessageType.TRAIN,
            exchange.payloads,
            self.config.deadline,
            round=server_round,
            exchange=exchange.name,
            cohort=len(exchange.payloads),
            attackers=[name for name in self.attackers if name in exchange.payloads],
        )

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """The models stay in `self.state`: they may differ by client, or not exist."""
        assert self._open is not None, "configure_train comes first"
        (script, exchange), self._open = self._open, None
        receipts, updates, faults = self._screen(exchange, replies)
        require_quorum(self.config, f"Round {server_round}", len(receipts), faults)
        if receipts and all(receipt.diverged for receipt in receipts.values()):
            raise RunError(
                f"Round {server_round}: every model of every client diverged. "
                f"Lower train.lr (now {self.config.train.lr:g})."
            )
        self.roster.accepted |= {
            n: self.roster.turn for n, r in receipts.items() if not r.stateless
        }
        self._answered |= receipts.keys()
        self.record.note(receipts, faults)
        if isinstance(attack := self.config.attack, AttackSettings) and attack.sees_honest_updates:
            updates = collude(attack.name, self.attackers, exchange.payloads, updates)
        try:
            self._open = script, script.send(updates)
        except StopIteration:
            for name in self._answered if server_round else ():
                self.roster.rounds_trained[name] = self.roster.rounds_trained.get(name, 0) + 1
        loss = self.record.loss
        return None, MetricRecord({} if loss is None else {"loss": loss})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        every = self.config.eval_every
        if not every or (server_round % every and server_round != self.config.rounds):
            return []
        honest = (name for name in self._cohort if name not in self.attackers)
        scored = [name for name in honest if self.roster.rows[name].val]
        return self.roster.address(
            MessageType.VALIDATE,
            self.deliver(scored),
            self.config.deadline,
            round=server_round,
        )

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        reports = self.roster.collect(self._cohort, replies, Validation).headers.values()
        for role in ("federated", "global"):
            scores = [report.scores[role] for report in reports if role in report.scores]
            if found := means(scores, {self.schema.metric, "loss"}):
                self.record.val[role] = found
        return MetricRecord(dict(self.record.val.get("federated", {})))

    def summary(self) -> None:
        log.debug("%s with %s", type(self).__name__, self.config.algorithm.settings)

    def _warn_if_few(self, count: int) -> None:
        rule = self.config.aggregator
        if isinstance(rule, Robust) and rule.too_few(count) and not self._warned_of_few:
            self._warned_of_few = True
            log.warning(
                "Round %d: a model, or a part of one, has only %d of the clients, too few for "
                "aggregator=%s to protect it. Use more clients, or fewer models or parts.",
                *(self.record.round, count, rule.name),
            )

    def _sample(self, number: int) -> list[str]:
        names, size = self.roster.training, self.config.clients_per_round
        if size is None or size >= len(names):
            return names
        drawn = stream(self.config.seed, "cohort", number).choice(len(names), size, replace=False)
        return [names[index] for index in sorted(drawn)]

    def _screen(
        self, exchange: Exchange, replies: Iterable[Message]
    ) -> tuple[dict[str, TrainResult], dict[str, Bundle], dict[str, str]]:
        answers = self.roster.collect(exchange.payloads, replies, TrainResult)
        receipts, updates = {}, {}
        for name, receipt in answers.headers.items():
            try:
                if receipt.state_version != self.roster.turn:
                    raise MalformedMessage("the reply to another round")
                if receipt.declined is None:
                    payload = read_payload(answers.contents[name])
                    self.record.up_bytes += payload.nbytes
                    updates[name] = screen(payload, exchange.expect[name])
                receipts[name] = receipt
            except MalformedMessage as fault:
                answers.faults[name] = f"sent {fault}"
        return receipts, updates, answers.faults
