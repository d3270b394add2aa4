"""Runs a strategy's round: samples the cohort, sends each exchange, and hands back its result."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from flwr.app import Message

from sarto_core.bundle import Bundle
from sarto_core.config import Config
from sarto_core.config.defences import AttackSettings
from sarto_core.errors import RunError
from sarto_core.protocol.frozen import restore, select
from sarto_core.protocol.messages import MalformedMessage, MessageType, TrainResult, read_payload
from sarto_core.protocol.sums import Groups, weigh
from sarto_core.seeds import stream
from strategies.runtime.aggregation import Aggregation
from strategies.runtime.attacks import attackers, collude
from strategies.runtime.exchanges import Exchange, Round, Sum, screen
from strategies.runtime.history import RoundRecord
from strategies.runtime.registry import ClientRegistry
from strategies.runtime.replies import Replies
from strategies.runtime.total import Total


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
        self._answered: set[str] = set()

    def begin(self, number: int, start: Callable[[list[str]], Round | None]) -> None:
        """Start a round, which `start` makes from its cohort. Round 0 is outside the history."""
        names, size = self._registry.training, self._config.clients_per_round
        if number and size is not None and size < len(names):
            random = stream(self._config.seed, "cohort", number)
            names = [names[i] for i in sorted(random.choice(len(names), size, replace=False))]
        self.cohort, self._answered = names, set()
        self.record = self._aggregation.record = RoundRecord(number, len(names))
        if (started := start(names)) is not None:
            self._round, self.exchange = started, next(started, None)

    def send(self) -> list[Message]:
        """Return the messages of the open exchange."""
        if (exchange := self.exchange) is None:
            return []
        self._registry.start_training_exchange(exchange.payloads, self._config.algorithm.name)
        fields: dict[str, dict[str, Any]] = {}
        for name in exchange.payloads:
            examples = exchange.expect[name]
            examples = examples if isinstance(examples, Sequence) else [examples]
            fields[name] = {"expected": [group for example in examples for group in example]}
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
            attackers=[name for name in self.attackers if name in exchange.payloads],
        )
        self.record.down_bytes += size
        return messages

    def receive(self, messages: Iterable[Message]) -> None:
        """Give the round the result of the open exchange, and open its next one if it has any."""
        exchange, registry, self.exchange = self.exchange, self._registry, None
        if exchange is None:
            return
        replies = registry.collect(exchange.payloads, messages, TrainResult)
        result = self._combine(exchange, self._screened(exchange, replies))
        replies.require_quorum(self._config, f"Round {self.record.round}")
        if replies.headers and all(header.diverged for header in replies.headers.values()):
            raise RunError(
                f"Round {self.record.round}: every model of every client diverged. "
                f"Lower train.lr (now {self._config.train.lr:g})."
            )
        stateful = (name for name, header in replies.headers.items() if not header.stateless)
        registry.accepted |= dict.fromkeys(stateful, registry.state_version)
        self._answered |= replies.headers.keys()
        self.record.note(replies.headers, replies.reasons)
        try:
            self.exchange = self._round.send(result)
        except StopIteration:
            for name in self._answered if self.record.round else ():
                registry.rounds_trained[name] = registry.rounds_trained.get(name, 0) + 1

    def _weights(self, exchange: Sum, name: str) -> dict[str, int]:
        weight = self._aggregation.weight(name)
        return {g: 1 if g in exchange.unweighted else weight for g in exchange.expect[name]}

    def _terms(self, exchange: Sum, name: str, reply: Groups) -> Bundle:
        """What the client makes of `reply`."""
        sent = exchange.payloads[name]
        return weigh(
            reply, sent.tensors, self._weights(exchange, name), self._registry.omitted(sent)
        )

    def _combine(
        self, exchange: Exchange, replies: Iterable[tuple[str, Bundle]]
    ) -> Total | Mapping[str, Bundle]:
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
        self, exchange: Exchange, replies: Replies[TrainResult]
    ) -> Iterator[tuple[str, Bundle]]:
        """Decode the replies one at a time, and move the invalid ones to `replies.faults`."""
        examples: dict[tuple[int, int], Groups] = {}
        for name, header in list(replies.headers.items()):
            sent, expected = exchange.payloads[name], exchange.expect[name]
            try:
                if header.state_version != self._registry.state_version:
                    raise MalformedMessage("the reply to another round")
                if header.declined is not None:
                    continue
                reply = read_payload(replies.contents[name])
                self.record.up_bytes += reply.nbytes
                if not isinstance(exchange, Sum) or self._colluding:
                    reply = restore(reply, select(sent, self._registry.omitted(sent)))
                else:
                    if (key := (id(sent), id(expected))) not in examples:
                        examples[key] = self._terms(exchange, name, exchange.expect[name]).tensors
                    expected = examples[key]
                yield name, screen(reply, expected)
            except MalformedMessage as error:
                replies.reject(name, error)
