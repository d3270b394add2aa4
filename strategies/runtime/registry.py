"""Who is in the federation, where each client is reached, and which of its states is current."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic

from flwr.app import ArrayRecord, Message, RecordDict

from sarto_core.bundle import Bundle
from sarto_core.config import Config
from sarto_core.data.schema import RowCounts, Schema
from sarto_core.errors import RunError
from sarto_core.names import name_some
from sarto_core.protocol.messages import (
    Header,
    MalformedMessage,
    MessageType,
    Refusal,
    Request,
    encode,
    pack,
    read_header,
)

# Flower's default of 12 hours would expire a long exchange that has no deadline.
_NO_DEADLINE = 30 * 24 * 3600.0


@dataclass
class Replies(Generic[Header]):
    """The replies to one exchange, by client, in the order in which the clients were asked."""

    headers: dict[str, Header] = field(default_factory=dict)
    contents: dict[str, RecordDict] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)


@dataclass
class ClientRegistry:
    setup: str
    rows: dict[str, RowCounts]
    """From the roll call, in name order. Nothing that a client says later changes its weight."""
    nodes: dict[str, int]
    turn: int = 0
    accepted: dict[str, int] = field(default_factory=dict)
    saved: dict[str, int] = field(default_factory=dict)
    rounds_trained: dict[str, int] = field(default_factory=dict)
    max_widths: dict[str, float] = field(default_factory=dict)
    """The largest share of the model's width that each client will train."""
    settled: dict[str, int] = field(default_factory=dict)
    labels: dict[str, dict[str, int]] = field(default_factory=dict)
    """Training rows by class, of the clients that share those counts."""
    encodings: dict[str, Schema] = field(default_factory=dict)
    """Of the clients that have a schema of their own."""
    earlier: frozenset[str] = frozenset()
    """The clients of past batches, who train no more."""

    @property
    def training(self) -> list[str]:
        return [name for name in self.rows if name not in self.earlier]

    def address(
        self,
        kind: MessageType,
        payloads: Mapping[str, Bundle],
        ttl: float | None = None,
        **request: Any,
    ) -> list[Message]:
        """A message for each client, the heaviest first so that none is left running alone."""
        records: dict[int, ArrayRecord] = {}
        messages = []
        for name in sorted(payloads, key=lambda name: -self.rows[name].train):
            if name not in self.nodes:
                continue
            payload = payloads[name]
            if id(payload) not in records and (payload.tensors or payload.values):
                records[id(payload)] = encode(payload)
            header = Request(
                state_version=self.turn,
                accepted=self.accepted.get(name, 0),
                saved=self.saved.get(name, 0),
                settled=self.settled.get(name, 0),
                rounds_trained=self.rounds_trained.get(name, 0),
                data_schema=self.encodings.get(name),
                **request,
            )
            content = pack(header, records.get(id(payload)), self.setup)
            messages.append(
                Message(
                    content,
                    self.nodes[name],
                    kind.value,
                    ttl=ttl or _NO_DEADLINE,
                    group_id=str(header.round),
                )
            )
        return messages

    def collect(
        self, asked: Iterable[str], replies: Iterable[Message], expected: type[Header]
    ) -> Replies[Header]:
        """Replies are told apart by the node that Flower says sent them, never by their content."""
        by_node: dict[int | None, list[Message]] = {}
        for reply in replies:
            by_node.setdefault(reply.metadata.src_node_id, []).append(reply)
        answers: Replies[Header] = Replies()
        for name in asked:
            own = by_node.get(self.nodes.get(name), [])
            if len(own) != 1:
                answers.faults[name] = "answered more than once" if own else "did not answer"
            elif own[0].has_error():
                answers.faults[name] = f"failed: {error_summary(own[0])}"
            else:
                try:
                    answers.headers[name] = read_header(own[0].content, expected)
                    answers.contents[name] = own[0].content
                except Refusal as refusal:
                    answers.faults[name] = f"refused: {refusal}"
                except MalformedMessage as fault:
                    answers.faults[name] = f"sent {fault}"
        return answers


def quorum_of(share: float, asked: int) -> int:
    # Rounded first: in floats, 0.7 of 10 is a little more than 7.
    return math.ceil(round(share * asked, 9))


def require_quorum(config: Config, stage: str, answered: int, faults: Mapping[str, str]) -> None:
    asked = answered + len(faults)
    needed = quorum_of(config.quorum, asked)
    if answered < needed:
        causes = name_some((f"{name} {fault}" for name, fault in faults.items()), 3)
        raise RunError(
            f"{stage}: {answered} of {asked} clients answered, and quorum={config.quorum:g} needs "
            f"{needed} ({causes}). Bring them back, or lower quorum."
        )


def error_summary(reply: Message) -> str:
    """The last line of an error reply, which may hold a whole traceback."""
    return ((reply.error.reason or "").strip().splitlines() or ["no reason given"])[-1][:500]
