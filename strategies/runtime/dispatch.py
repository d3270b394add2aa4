"""Runs a strategy's round: samples the cohort, sends each exchange, and hands back its result."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from flwr.app import Message

from sarto_core.bundle import Bundle
from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.defences import AttackSettings
from sarto_core.errors import RunError, UserError
from sarto_core.masking.packing import Precision
from sarto_core.protocol.frozen import restore, select
from sarto_core.protocol.messages import MalformedMessage, MessageType, TrainResult, read_payload
from sarto_core.protocol.sums import Groups, weigh
from sarto_core.seeds import stream
from strategies.runtime.aggregation import Aggregation
from strategies.runtime.attacks import attackers, collude
from strategies.runtime.compression import expanded
from strategies.runtime.exchanges import Exchange, Round, Sum, screen
from strategies.runtime.history import RoundRecord
from strategies.runtime.key_exchange import Steps
from strategies.runtime.registry import ClientRegistry
from strategies.runtime.replies import Replies
from strategies.runtime.secure_sums import SecureSums, SumPlan
from strategies.runtime.total import Total

Result = Total | Mapping[str, Bundle]


class Dispatcher:
    """Steps through the exchanges of one round at a time, and keeps that round's record."""

    def __init__(self, config: Config, registry: ClientRegistry, aggregation: Aggregation) -> None:
        self._config, self._registry, self._aggregation = config, registry, aggregation
        self.attackers = attackers(config, list(registry.rows))
        """Known only to score an experiment and to stage collusion. No method may look."""
        self._colluding = (
            isinstance(config.attack, AttackSettings) and config.attack.sees_honest_updates
        )
        self.cohort: list[str] = []
        self.record = aggregation.record
        self.exchange: Exchange | None = None
        """The exchange that is to be sent or answered next, or `None` between rounds."""
        self.wanted: int | None = None
        """If replies may come in a later round: how many the next `receive` needs."""
        self._answered: set[str] = set()
        self._secure = SecureSums(registry, config.deadline, Precision.USUAL)
        self._partly_summed = AlgorithmFile.named(config.algorithm.name).summed == "partly"
        self._steps: Steps[tuple[Replies[TrainResult], Result]] | None = None
        self._outgoing: list[Message] = []

    def begin(self, number: int, start: Callable[[list[str]], Round | None]) -> None:
        """Start a round, which `start` makes from its cohort. Round 0 is outside the history."""
        names, size = self._registry.training, self._config.clients_per_round
        if number and size is not None and size < len(names):
            random = stream(self._config.seed, "cohort", number)
            names = [names[i] for i in sorted(random.choice(len(names), size, replace=False))]
        self._start(number, names, start)

    def _start(
        self, number: int, names: list[str], start: Callable[[list[str]], Round | None]
    ) -> None:
        self.cohort, self._answered = names, set()
        self.record = self._aggregation.record = RoundRecord(number, len(names))
        if (started := start(names)) is not None:
            self._round, self.exchange = started, next(started, None)

    def send(self) -> list[Message]:
        """Return the messages of the open exchange's next round trip."""
        if self.exchange is None:
            return []
        if self._steps is None:
            self._steps = self._carry_out(self.exchange)
            self._outgoing = next(self._steps)
        return self._outgoing

    def receive(self, messages: Iterable[Message]) -> None:
        """Take the replies. After an exchange's last, give the round its result and open the next."""
        if self._steps is None:
            return
        steps, self._steps, registry = self._steps, None, self._registry
        try:
            self._outgoing, self._steps = steps.send(messages), steps
            return
        except StopIteration as end:
            (replies, result), self.exchange = end.value, None
        replies.require_quorum(self._config, f"Round {self.record.round}")
        if replies.headers and all(header.diverged for header in replies.headers.values()):
            raise RunError(
                f"Round {self.record.round}: every model of every client diverged. "
                f"Lower train.lr (now {self._config.train.lr:g})."
            )
        registry.accepted |= {
            n: h.state_version for n, h in replies.headers.items() if not h.stateless
        }
        self._answered |= replies.headers.keys()
        self.record.note(replies.headers, replies.reasons)
        try:
            self.exchange = self._round.send(result)
        except StopIteration:
            for name in self._answered if self.record.round else ():
                registry.rounds_trained[name] = registry.rounds_trained.get(name, 0) + 1

    def _carry_out(self, exchange: Exchange) -> Steps[tuple[Replies[TrainResult], Result]]:
        result: Result
        if self._registry.secure and not isinstance(exchange, Sum):
            raise UserError(
                f"algorithm={self._config.algorithm.name} asks for single replies, and its file says "
                "`summed`. Yield a Sum in place of the Exchange, or leave that key out."
            )
        if self._registry.secure and isinstance(exchange, Sum) and any(exchange.expect.values()):
            replies, result = yield from self._masked(exchange)
        else:
            replies = self._read(exchange, (yield self._messages(exchange, {})))
            result = self._combine(exchange, self._screened(exchange, replies, exchange.payloads))
        if isinstance(result, Total):
            result.answered = list(replies.headers)
        return replies, result

    def _messages(self, exchange: Exchange, more: Mapping[str, Mapping[str, Any]]) -> list[Message]:
        self._registry.start_training_exchange(exchange.payloads, self._config.algorithm.name)
        fields: dict[str, dict[str, Any]] = {}
        for name in exchange.payloads:
            examples = exchange.expect[name]
            examples = examples if isinstance(examples, Sequence) else [examples]
            fields[name] = {"expected": [group for example in examples for group in example]}
            fields[name] |= more.get(name, {})
            if isinstance(exchange, Sum) and not self._colluding:
                fields[name]["weights"] = self._weights(exchange, name)
        messages, size = self._registry.address(
            MessageType.TRAIN,
            exchange.payloads,
            self._config.deadline,
            fields,
            round=self.record.round,
            exchange=exchange.name,
            cohort=len(exchange.payloads),
            cohort_rows=sum(self._registry.rows[name].train for name in exchange.payloads),
            attackers=[name for name in self.attackers if name in exchange.payloads],
        )
        self.record.down_bytes += size
        return messages

    def _read(self, exchange: Exchange, messages: Iterable[Message]) -> Replies[TrainResult]:
        replies = self._registry.collect(exchange.payloads, messages, TrainResult)
        for name, header in list(replies.headers.items()):
            if header.state_version != self._registry.state_version:
                replies.reject(name, MalformedMessage("the reply to another round"))
        return replies

    def _masked(self, exchange: Sum) -> Steps[tuple[Replies[TrainResult], Total]]:
        """The clients that are sent the same payload mask for each other."""
        parts: dict[int, list[str]] = {}
        for name, payload in exchange.payloads.items():
            parts.setdefault(id(payload), []).append(name)
        alone = [names[0] for names in parts.values() if len(names) == 1 and self._partly_summed]

        def read(messages: Iterable[Message]) -> Replies[TrainResult]:
            replies = self._read(exchange, messages)
            replies.require_quorum(self._config, f"Round {self.record.round}")
            return replies

        groups = dict.fromkeys(group for expected in exchange.expect.values() for group in expected)
        self._secure.keys.round = self.record.round
        opened = yield from self._secure.add_up(
            SumPlan(
                [names for names in parts.values() if names[0] not in alone],
                partial(self._messages, exchange),
                read,
                lambda name: self._terms(exchange, name, exchange.expect[name], masked=True),
                weighted=[group for group in groups if group not in exchange.unweighted],
                last=len(self.cohort) < len(self._registry.training),
            )
        )
        self.record.up_bytes += opened.up_bytes
        total = self._combine(exchange, self._screened(exchange, opened.replies, alone))
        assert isinstance(total, Total)
        for names, sums in opened.sums:
            weights = {name: self._weights(exchange, name) for name in names}
            sent = exchange.payloads[names[0]].tensors
            total.add_opened(weights, sums, exchange.expect[names[0]], sent)
        return opened.replies, total

    def _weights(self, exchange: Sum, name: str) -> dict[str, int]:
        weight = self._aggregation.weight(name)
        return {g: 1 if g in exchange.unweighted else weight for g in exchange.expect[name]}

    def _terms(self, exchange: Sum, name: str, reply: Groups, *, masked: bool = False) -> Bundle:
        """What the client makes of `reply`."""
        sent, weights = exchange.payloads[name], self._weights(exchange, name)
        return weigh(reply, sent.tensors, weights, self._registry.omitted(sent), masked=masked)

    def _combine(self, exchange: Exchange, replies: Iterable[tuple[str, Bundle]]) -> Result:
        if self._colluding:
            attack = self._config.attack.name
            replies = collude(attack, self.attackers, exchange.payloads, dict(replies)).items()
        if not isinstance(exchange, Sum):
            return dict(replies)
        total = Total(self._aggregation)
        for name, reply in replies:
            terms = self._terms(exchange, name, reply.tensors) if self._colluding else reply
            weights, sent = self._weights(exchange, name), exchange.payloads[name].tensors
            total.add(name, terms, weights, exchange.expect[name], sent)
        return total

    def _screened(
        self, exchange: Exchange, replies: Replies[TrainResult], clients: Collection[str]
    ) -> Iterator[tuple[str, Bundle]]:
        """Decode these clients' replies one at a time, and move the invalid ones to the faults."""
        examples: dict[tuple[int, int], Groups] = {}
        for name, header in list(replies.headers.items()):
            if name not in clients or header.declined is not None:
                continue
            sent, expected = exchange.payloads[name], exchange.expect[name]
            try:
                reply = read_payload(replies.contents[name])
                self.record.up_bytes += reply.nbytes
                if not isinstance(exchange, Sum) or self._colluding:
                    reply = restore(reply, select(sent, self._registry.omitted(sent)))
                else:
                    if (key := (id(sent), id(expected))) not in examples:
                        examples[key] = self._terms(exchange, name, exchange.expect[name]).tensors
                    expected = examples[key]
                    if downlink := self._registry.downlink:
                        reply = expanded(reply, expected, sent.tensors, downlink.codec)
                yield name, screen(reply, expected)
            except MalformedMessage as error:
                replies.reject(name, error)
