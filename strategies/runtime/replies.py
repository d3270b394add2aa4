"""Collects the replies to a set of messages, and says what went wrong with the others."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Generic

from flwr.app import Error, Message, RecordDict

from sarto_core.config import Config
from sarto_core.errors import RunError, UserError
from sarto_core.names import name_some, printable
from sarto_core.protocol.messages import Header, MalformedMessage, Refusal, Unapproved, read_header

_NO_ANSWER = "no answer"


class Cause(Enum):
    """Why a client gave no usable reply. The value is how a message says it."""

    SILENT = "did not answer"
    REPEATED = "answered more than once"
    FAILED = "failed: {}"
    REFUSED = "refused: {}"
    MALFORMED = "sent {}"
    WAITING = "waits for `sarto approve`: {}"
    DECLINED = "has declined the study: {}"


@dataclass(frozen=True)
class Fault:
    """What a client did in place of a usable reply. As text, it follows the client's name."""

    cause: Cause
    detail: str = ""

    def __str__(self) -> str:
        return self.cause.value.format(self.detail)

    def error(self, client: str) -> Exception:
        """Return the exception for a fault that stops a command. A refusal is the user's to mend."""
        if self.cause in (Cause.WAITING, Cause.DECLINED):
            return UserError(printable(f"Client {client} {self}"))
        if self.cause is Cause.REFUSED:
            return UserError(printable(f"Client {client}: {self.detail}"))
        fix = ". Start `sarto join` there." if self.cause is Cause.SILENT else ""
        return RunError(printable(f"Client {client}: it {self}{fix}"))


@dataclass
class Replies(Generic[Header]):
    """The replies to one set of messages, by client, in the order in which they were asked."""

    headers: dict[str, Header] = field(default_factory=dict)
    contents: dict[str, RecordDict] = field(default_factory=dict)
    faults: dict[str, Fault] = field(default_factory=dict)

    @property
    def reasons(self) -> dict[str, str]:
        """The faults as text."""
        return {name: str(fault) for name, fault in self.faults.items()}

    def reject(self, name: str, error: Exception) -> None:
        """Count a reply as a fault after all."""
        del self.headers[name], self.contents[name]
        refused = isinstance(error, Refusal)
        self.faults[name] = Fault(Cause.REFUSED if refused else Cause.MALFORMED, str(error))

    def require_quorum(self, config: Config, stage: str) -> None:
        """Raise `RunError` unless enough of the clients gave a usable reply."""
        answered, asked = len(self.headers), len(self.headers) + len(self.faults)
        if answered < (needed := quorum_of(config.quorum, asked)):
            causes = name_some((f"{name} {fault}" for name, fault in self.faults.items()), 3)
            raise RunError(
                f"{stage}: {answered} of {asked} clients answered, and quorum={config.quorum:g} "
                f"needs {needed} ({causes}). Bring them back, or lower quorum."
            )


def collect(
    asked: Mapping[str, int | None], messages: Iterable[Message], expected: type[Header]
) -> Replies[Header]:
    """Read the reply of each client in `asked`, which gives its node.

    Replies are told apart by the node that Flower says sent them, never by their content.
    """
    by_node: dict[int | None, list[Message]] = {}
    for message in messages:
        by_node.setdefault(message.metadata.src_node_id, []).append(message)
    replies: Replies[Header] = Replies()
    for name, node in asked.items():
        sent = by_node.get(node, [])
        if len(sent) != 1:
            replies.faults[name] = Fault(Cause.REPEATED if sent else Cause.SILENT)
        elif sent[0].has_error() and sent[0].error.reason == _NO_ANSWER:
            replies.faults[name] = Fault(Cause.SILENT)
        elif sent[0].has_error():  # its reason may be a whole traceback
            logging.getLogger("sarto").debug("%s", sent[0].error.reason)
            lines = (sent[0].error.reason or "").strip().splitlines() or ["no reason given"]
            replies.faults[name] = Fault(Cause.FAILED, lines[-1][:500])
        else:
            try:
                replies.headers[name] = read_header(sent[0].content, expected)
                replies.contents[name] = sent[0].content
            except Unapproved as refusal:
                cause = Cause.WAITING if refusal.waiting else Cause.DECLINED
                replies.faults[name] = Fault(cause, str(refusal))
            except Refusal as refusal:
                replies.faults[name] = Fault(Cause.REFUSED, str(refusal))
            except MalformedMessage as error:
                replies.faults[name] = Fault(Cause.MALFORMED, str(error))
    return replies


def no_answer(message: Message) -> Message:
    """Make the stand-in for a reply that will not come."""
    return Message(Error(0, _NO_ANSWER), reply_to=message)


def quorum_of(share: float, asked: int) -> int:
    """Return how many of `asked` clients make up at least `share` of them."""
    # Rounded first: in floats, 0.7 of 10 is a little more than 7.
    return math.ceil(round(share * asked, 9))
