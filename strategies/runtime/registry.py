"""Who is in the federation, where each client is reached, and which of its states is current."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from flwr.app import ArrayRecord, Message
from pydantic import BaseModel

from sarto_core.bundle import Bundle, Weights
from sarto_core.data.schema import RowCounts, Schema
from sarto_core.errors import UserError
from sarto_core.protocol.frozen import checksums, find_known, omit, select
from sarto_core.protocol.messages import Header, MessageType, Request, encode, pack
from strategies.runtime.compression import Downlink, Form
from strategies.runtime.replies import Replies, collect

# Flower's default of 12 hours would expire a long exchange that has no deadline.
_NO_DEADLINE = 30 * 24 * 3600.0


@dataclass
class ClientRegistry:
    """What the server knows of the run's clients, by name. It addresses their messages."""

    setup: str
    rows: dict[str, RowCounts]
    """From registration, in name order. Nothing that a client says later changes its weight."""
    nodes: dict[str, int]
    frozen: Weights = field(default_factory=dict)
    """The frozen parameters that every client builds for itself, so that no message needs them."""
    secure: bool = False
    """Sums are masked."""
    state_version: int = 0
    """With the next three, as in `Request`."""
    accepted: dict[str, int] = field(default_factory=dict)
    saved: dict[str, int] = field(default_factory=dict)
    settled: dict[str, int] = field(default_factory=dict)
    rounds_trained: dict[str, int] = field(default_factory=dict)
    max_widths: dict[str, float] = field(default_factory=dict)
    """The largest `model.width` that each client's device allows."""
    labels: dict[str, dict[str, int]] = field(default_factory=dict)
    """Training rows by class, of the clients that share those counts."""
    schemas: dict[str, Schema] = field(default_factory=dict)
    """Of the clients that have a schema of their own."""
    earlier: frozenset[str] = frozenset()
    """The clients that have finished training."""
    downlink: Downlink | None = None
    """Under compression."""

    @property
    def training(self) -> list[str]:
        """The clients that may be sampled."""
        return [name for name in self.rows if name not in self.earlier]

    def start_training_exchange(self, clients: Iterable[str], algorithm: str) -> None:
        """Move on to the next version of the clients' states."""
        if finished := self.earlier.intersection(clients):
            raise UserError(
                f"algorithm={algorithm} asks {min(finished)} to train, which has finished. "
                "It must address only `cohort`, or `roster.training`."
            )
        self.state_version += 1

    def omitted(self, payload: Bundle) -> Collection[str]:
        """Return the names of the frozen parameters that `payload` travels without."""
        return find_known(payload, self.frozen)

    def address(
        self,
        kind: MessageType,
        payloads: Mapping[str, Bundle],
        ttl: float | None = None,
        by_client: Mapping[str, Mapping[str, Any]] | None = None,
        **request: Any,
    ) -> tuple[list[Message], int]:
        """Make a message for each connected client, and count the bytes of their tensors.

        `request` and `by_client` hold fields of the `Request`. The largest client comes first, so
        that none is left running alone.
        """
        names = [n for n in sorted(payloads, key=lambda n: -self.rows[n].train) if n in self.nodes]
        forms, sums = self._forms(kind, {name: payloads[name] for name in names})
        encoded: dict[int, tuple[ArrayRecord | None, int]] = {}
        messages, total = [], 0
        for name in names:
            payload, compressed = forms[name]
            if id(payload) not in encoded:
                record = encode(payload) if payload.tensors or payload.values else None
                encoded[id(payload)] = record, payload.nbytes
            record, size = encoded[id(payload)]
            header = Request(
                state_version=self.state_version,
                accepted=self.accepted.get(name, 0),
                saved=self.saved.get(name, 0),
                settled=self.settled.get(name, 0),
                rounds_trained=self.rounds_trained.get(name, 0),
                data_schema=self.schemas.get(name),
                frozen=sums[id(payloads[name])],
                compressed=compressed,
                **request,
                **(by_client or {}).get(name, {}),
            )
            messages.append(self.message(name, kind, header, record, ttl, header.round))
            total += size
        return messages, total

    def _forms(
        self, kind: MessageType, payloads: Mapping[str, Bundle]
    ) -> tuple[dict[str, Form], dict[int, dict[str, float]]]:
        """What travels to each client, and the checksums of what each payload leaves out."""
        sharing: dict[int, list[str]] = {}
        for name, payload in payloads.items():
            sharing.setdefault(id(payload), []).append(name)
        forms, sums, copies = dict[str, Form](), {}, []
        for key, names in sharing.items():
            payload = payloads[names[0]]
            frozen = {name: self.frozen[name] for name in self.omitted(payload)}
            slim, sums[key] = omit(payload, select(payload, frozen)), checksums(frozen)
            # The model that a client ends with travels whole.
            if self.downlink and kind in (MessageType.TRAIN, MessageType.VALIDATE):
                compressed, copy = self.downlink.forms(slim, names, self.accepted)
                forms |= compressed
                copies.append((copy, dict.fromkeys(names, self.state_version)))
            else:
                forms |= dict.fromkeys(names, Form(slim))
        if self.downlink and kind is MessageType.TRAIN:
            self.downlink.copies = copies
        return forms, sums

    def message(
        self,
        client: str,
        kind: MessageType,
        header: BaseModel,
        payload: ArrayRecord | None = None,
        ttl: float | None = None,
        number: int = 0,
    ) -> Message:
        """Make one message, of round `number`."""
        content, node = pack(header, payload, self.setup), self.nodes[client]
        return Message(content, node, kind.value, ttl=ttl or _NO_DEADLINE, group_id=str(number))

    def collect(
        self, asked: Iterable[str], messages: Iterable[Message], expected: type[Header]
    ) -> Replies[Header]:
        """Read the replies of the clients that were asked."""
        return collect({name: self.nodes.get(name) for name in asked}, messages, expected)
