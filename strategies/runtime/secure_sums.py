"""Adds up the clients' terms so that the server sees only their sum, and tries again where it can."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from flwr.app import Message

from sarto_core.bundle import Bundle
from sarto_core.errors import RunError
from sarto_core.masking import ring
from sarto_core.masking.packing import GROUP, Precision, as_payload, from_vectors, zero_vectors
from sarto_core.names import name_some, printable
from sarto_core.protocol.messages import Contribution, MalformedMessage, question_of, read_payload
from strategies.runtime.exchanges import screen
from strategies.runtime.key_exchange import KeyExchange, MaskedSum, SharedKeys, Steps
from strategies.runtime.registry import ClientRegistry
from strategies.runtime.replies import Replies

Header = TypeVar("Header", bound=Contribution)
_ATTEMPTS = 3
_TOO_FEW = "too few others sent theirs for the sum to be opened"


@dataclass(frozen=True)
class SumPlan(Generic[Header]):
    """A sum that is to be masked."""

    parts: Sequence[Sequence[str]]
    """The cohort, by the payload that each client is sent. Each part has a sum of its own."""
    messages: Callable[[dict[str, dict[str, Any]]], list[Message]]
    """Makes the cohort's messages, given more fields of each client's `Request`."""
    read: Callable[[Any], Replies[Header]]
    """Reads the replies. It raises if they are too few to go on with."""
    example: Callable[[str], Bundle]
    """Gives terms like a client's."""
    weighted: list[str] = field(default_factory=list)
    last: bool = False
    """No sum over these clients follows, so they need make no keys for one."""


@dataclass
class Opened(Generic[Header]):
    """The result of a `SumPlan`. A client whose term is in no sum has `declined`, or is a fault."""

    replies: Replies[Header]
    sums: list[tuple[list[str], Bundle]]
    """For each part that could be opened: its survivors, and the sum of their terms."""
    up_bytes: int


class SecureSums:
    """Runs one masked sum after another."""

    def __init__(
        self, registry: ClientRegistry, deadline: float | None, precision: Precision
    ) -> None:
        self.keys = KeyExchange(registry, deadline)
        self._registry, self._precision = registry, precision

    def add_up(self, plan: SumPlan[Header]) -> Steps[Opened[Header]]:
        """Ask for the terms and open their sum. Nothing is asked again once a part is open."""
        parts = plan.parts
        for _ in range(_ATTEMPTS):
            shared = yield from self.keys.share(parts)
            messages = plan.messages(self._fields(plan, shared))
            result = Opened(replies := plan.read((yield messages)), [], 0)
            too_large = any(header.too_large for header in replies.headers.values())
            if too_large and self._precision is Precision.USUAL:
                self._precision = Precision.WIDE
                continue
            sums = [self._summed(keys, plan, messages, result) for keys in shared]
            ready = [one for one in sums if one.keys.suffice(one.survivors)]
            # Nobody waits a second time for a client that has just failed to answer.
            there = [[name for name in part if name in replies.headers] for part in plan.parts]
            following = [] if plan.last else there
            for one in (yield from self.keys.open(ready, following)) if ready else ():
                example, count = plan.example(one.survivors[0]), len(one.survivors)
                if total := from_vectors(one.vectors, example, self._precision, count):
                    result.sums.append((one.survivors, total))
            sent = {name for one in sums for name in one.survivors}
            if result.sums or _opened_before(replies.headers.values()) or len(sent) < 2:
                break
            parts = [[name for name in part if name in sent] for part in plan.parts]
        self._say_why_not(plan, result)
        return result

    def _fields(
        self, plan: SumPlan[Header], shared: Sequence[SharedKeys]
    ) -> dict[str, dict[str, Any]]:
        idle = {name: {"idle": True} for part in plan.parts for name in part}
        return idle | {
            name: {"masking": keys.masking(name, self._precision, plan.weighted)}
            for keys in shared
            for name in keys.replies
        }

    def _summed(
        self,
        keys: SharedKeys,
        plan: SumPlan[Header],
        messages: Sequence[Message],
        result: Opened[Header],
    ) -> MaskedSum:
        """Add up the well-formed vectors. A sum that was opened before takes the same clients."""
        replies, first = result.replies, next(iter(keys.replies))
        headers = {name: replies.headers[name] for name in keys.replies if name in replies.headers}
        before = _opened_before(headers.values())
        vectors, survivors = zero_vectors(plan.example(first), self._precision), []
        senders = [name for name, header in headers.items() if header.declined is None]
        chosen = set(keys.willing([name for name in senders if before is None or name in before]))
        for name in filter(chosen.__contains__, senders):
            try:
                reply = screen(read_payload(replies.contents[name]), as_payload(vectors).tensors)
            except MalformedMessage as error:
                replies.reject(name, error)
                continue
            for total, vector in zip(vectors, reply.tensors[GROUP].values(), strict=True):
                ring.add(total, vector)
            survivors.append(name)
            result.up_bytes += reply.nbytes
        node = self._registry.nodes[first]
        asked = next(message for message in messages if message.metadata.dst_node_id == node)
        same = before is None or set(before) == set(survivors)
        return MaskedSum(keys, survivors if same else [], vectors, question_of(asked.content).whole)

    def _say_why_not(self, plan: SumPlan[Header], result: Opened[Header]) -> None:
        headers, counted = result.replies.headers, {n for names, _ in result.sums for n in names}
        objections = {name: why for name, why in self.keys.objections.items() if why}
        if objections and not result.sums:
            name, why = next(iter(objections.items()))
            raise RunError(printable(f"No masked sum can be made. Client {name}: {why}"))
        why = _TOO_FEW
        if before := _opened_before(headers.values()):
            why = (
                f"this sum was opened over {name_some(before)} before, and is opened over no other "
                "set: bring them all back, or start a new run"
            )
        for name in (name for part in plan.parts for name in part):
            if name in headers and name not in counted:
                reason = objections.get(name) or headers[name].declined or why
                headers[name] = headers[name].model_copy(update={"declined": reason})


def _opened_before(headers: Iterable[Contribution]) -> list[str] | None:
    return next((header.opened for header in headers if header.opened), None)
