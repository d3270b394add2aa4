"""Buffered asynchronous rounds (FedBuff; Nguyen et al., 2022).

Each client starts from the newest model as soon as it is free. A round is one step of the server, and
takes the first `server.buffer` updates that have come. One that began τ rounds ago counts 1/√(1 + τ).
"""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from flwr.app import Message

from sarto_core.bundle import Bundle
from sarto_core.config import Config
from sarto_core.errors import UserError
from sarto_core.protocol.messages import MalformedMessage, TrainResult
from sarto_core.protocol.sums import Groups, start_of
from sarto_core.seeds import stream
from strategies.runtime.aggregation import Aggregation
from strategies.runtime.dispatch import Dispatcher, Result
from strategies.runtime.exchanges import Exchange, Round, Sum, screen
from strategies.runtime.key_exchange import Steps
from strategies.runtime.registry import ClientRegistry
from strategies.runtime.replies import Replies
from strategies.runtime.total import Total


@dataclass(frozen=True)
class _Work:
    """What a client was asked, and when."""

    exchange: Sum
    round: int
    state_version: int


class BufferedDispatcher(Dispatcher):
    """Keeps the clients at work across rounds. A checkpoint holds none of the work that is under way."""

    def __init__(self, config: Config, registry: ClientRegistry, aggregation: Aggregation) -> None:
        super().__init__(config, registry, aggregation)
        assert config.server.buffer
        self._size = config.server.buffer
        self._working: dict[str, _Work] = {}
        self._arrived: deque[tuple[str, Message]] = deque()
        if self._size > (most := config.clients_per_round or len(registry.rows)):
            raise UserError(
                f"server.buffer={self._size} is more than the {most} clients that train at once. "
                "Lower it, or leave it out."
            )

    def begin(self, number: int, start: Callable[[list[str]], Round | None]) -> None:
        """The strategy is asked for every client's payload, since any of them may come free."""
        self._start(number, self._registry.training, start)

    def _carry_out(self, exchange: Exchange) -> Steps[tuple[Replies[TrainResult], Result]]:
        if not isinstance(exchange, Sum) or self._answered:
            raise UserError(
                f"server.buffer needs rounds of one Sum, and algorithm={self._config.algorithm.name} "
                "has others. Leave it out."
            )
        order = stream(self._config.seed, "cohort", self.record.round).permutation(len(self.cohort))
        free = deque(self.cohort[i] for i in order if self.cohort[i] not in self._working)
        total, replies = Total(self._aggregation), Replies[TrainResult]()
        while len(replies.headers) < self._size:
            messages = self._put_to_work(exchange, free)
            if not self._working:
                break
            self.wanted = max(0, self._size - len(replies.headers) - len(self._arrived))
            self._queue((yield messages))
            while self._arrived and len(replies.headers) < self._size:
                self._take(*self._arrived.popleft(), exchange, total, replies)
        self.wanted, self.cohort = None, list(replies.headers)
        self.record.clients, self.record.dropped = len(replies.headers), replies.reasons
        # The quorum is of the buffer: absent clients matter only if it cannot be filled.
        missing = list(replies.faults)[: self._size - len(replies.headers)]
        replies.faults, total.answered = {n: replies.faults[n] for n in missing}, self.cohort
        return replies, total

    def _put_to_work(self, exchange: Sum, free: deque[str]) -> list[Message]:
        room, names = (self._config.clients_per_round or math.inf) - len(self._working), list[str]()
        while free and len(names) < room:
            names += [name for name in [free.popleft()] if name in self._registry.nodes]
        if not names:
            return []
        messages = self._messages(
            replace(exchange, payloads={name: exchange.payloads[name] for name in names}), {}
        )
        work = _Work(exchange, self.record.round, self._registry.state_version)
        self._working |= dict.fromkeys(names, work)
        return messages

    def _queue(self, messages: Iterable[Message]) -> None:
        """On one machine all replies come at once, and count as arriving in the order of asking."""
        by_node = {message.metadata.src_node_id: message for message in messages}
        nodes, queued = self._registry.nodes, {name for name, _ in self._arrived}
        self._arrived += (
            (name, by_node[nodes[name]])
            for name in self._working
            if name not in queued and nodes[name] in by_node
        )

    def _take(
        self, name: str, message: Message, now: Sum, total: Total, taken: Replies[TrainResult]
    ) -> None:
        work = self._working.pop(name)
        replies = self._registry.collect([name], [message], TrainResult)
        if name in replies.headers and replies.headers[name].state_version != work.state_version:
            replies.reject(name, MalformedMessage("the reply to another round"))
        for _, terms in self._screened(work.exchange, replies, [name]):
            sent = now.payloads[name].tensors
            wanted = self._terms(now, name, now.expect[name]).tensors
            if fitted := self._discounted(terms, wanted, sent, self.record.round - work.round):
                total.add(name, fitted, self._weights(now, name), now.expect[name], sent)
        taken.headers |= replies.headers
        taken.faults |= replies.faults

    @staticmethod
    def _discounted(terms: Bundle, wanted: Groups, sent: Groups, age: int) -> Bundle | None:
        """Return the terms for today's model, or `None` if the method now asks for others."""
        try:
            terms = screen(Bundle({g: terms.tensors.get(g, {}) for g in wanted}), wanted)
        except MalformedMessage:
            return None
        for group, arrays in terms.tensors.items():
            for name, term in arrays.items():
                if (
                    term.dtype.kind == "f"
                    and start_of(term, sent.get(group, {}).get(name)) is not None
                ):
                    arrays[name] = term / term.dtype.type(math.sqrt(1 + age))
        return terms
