"""A `Grid` for nodes that come and go."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from server_app.transport import runtime_api
from strategies.runtime.replies import no_answer, quorum_of

_LOOK_EVERY = 0.5
# A node that a message kills, say for lack of memory, is restarted and would get it for ever.
_MOST_SENDS = 4
_LATE_SECONDS = 2.0
"""A node is late once it has taken this much longer than twice the others' time."""


@dataclass(eq=False)
class _Request:
    message: Message
    connection: str | None = None
    """Which of the node's connections the message was last sent to."""
    sent: list[str] = field(default_factory=list)
    """The id of each copy that was sent, or an empty one once no reply to it can come."""
    began: float = field(default_factory=time.monotonic)
    absent_since: float | None = None
    reply: Message | None = None
    seconds: float = 0.0
    """How long the reply took."""

    @property
    def node(self) -> int:
        return self.message.metadata.dst_node_id

    @property
    def seconds_left(self) -> float:
        return self.message.metadata.created_at + self.message.metadata.ttl - time.time()

    def give_up(self) -> None:
        self.absent_since = self.absent_since or time.monotonic()


class RemoteGrid(Grid):
    """Sends again to a node that has reconnected, and waits a while for absent ones."""

    def __init__(self, grid: Grid, quorum: float, wait: float, wanted: Callable[[], bool]) -> None:
        self._grid, self._quorum, self._wait, self._wanted = grid, quorum, wait, wanted
        self.online: dict[int, Any] = {}
        """Flower's record of each node that was online at the last look."""
        self.late: set[int] = set()
        """The nodes that lag behind the others, or have not answered since they missed a deadline."""
        self.after_look: Callable[[], None] = lambda: None
        self._silent_since: dict[int, float] = {}
        """The nodes that went offline without signing out, as when a link is cut."""
        self._outstanding: list[_Request] = []

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        requests, end = [*map(_Request, messages)], time.monotonic() + (timeout or math.inf)
        self._serve(
            requests, lambda: time.monotonic() >= end or self._settled(requests, timeout is None)
        )
        self.late |= {request.node for request in requests if request.reply is None}
        return [request.reply for request in requests if request.reply]

    def send_and_receive_some(self, messages: Iterable[Message], count: int) -> list[Message]:
        """Return once `count` nodes have answered, also to earlier calls. The others work on.

        A node that is absent gets an error for its reply, unless there is nobody else to wait for.
        """
        requests = [*self._outstanding, *map(_Request, messages)]

        def enough() -> bool:
            absent = [r.absent_since for r in requests if r.absent_since and r.reply is None]
            if absent and len(absent) == len(requests):
                return time.monotonic() - max(absent) >= self._wait
            return bool(absent) or sum(r.reply is not None for r in requests) >= min(
                count, len(requests)
            )

        self._serve(requests, enough)
        self._outstanding = [r for r in requests if r.reply is None and not r.absent_since]
        over = sorted(set(requests) - set(self._outstanding), key=lambda r: r.began + r.seconds)
        return [r.reply or no_answer(r.message) for r in over]

    def _serve(self, requests: Sequence[_Request], done: Callable[[], bool]) -> None:
        looked = -math.inf
        while requests:
            if time.monotonic() - looked >= _LOOK_EVERY:
                looked = time.monotonic()
                self._note_late(requests)
                self._send_due(requests)
            if done():
                return
            if not self._collect(requests):
                looked = -math.inf  # to learn whether the node has signed out, or come back

    def _settled(self, requests: Sequence[_Request], patient: bool) -> bool:
        """Absent nodes are waited for below the quorum and, if `patient`, just after a cut."""
        unanswered = [request for request in requests if request.reply is None]
        since = [request.absent_since for request in unanswered if request.absent_since]
        if len(since) < len(unanswered):
            return False
        if len(requests) - len(unanswered) >= quorum_of(self._quorum, len(requests)):
            since = [self._silent_since.get(r.node, -math.inf) for r in unanswered if patient]
        return all(time.monotonic() - moment >= self._wait for moment in since)

    def _send_due(self, requests: Sequence[_Request]) -> None:
        online = {node.node_id: node.last_activated_at for node in self.get_nodes()}
        due, copies = [], []
        for request in (request for request in requests if request.reply is None):
            old, connection = request.message.metadata, online.get(request.node)
            if (
                connection is None
                or (ttl := request.seconds_left) <= 0
                or (connection != request.connection and len(request.sent) == _MOST_SENDS)
            ):
                request.give_up()
            elif connection != request.connection:
                request.connection, request.absent_since = connection, None
                content, kind = request.message.content, old.message_type
                due.append(request)
                copies.append(Message(content, request.node, kind, ttl=ttl, group_id=old.group_id))
        try:
            ids = runtime_api.push(self._grid, copies)
        except Exception:
            # The SuperLink refuses a message that has expired on its way in.
            if all(request.seconds_left > 0 for request in due):
                raise
            ids = [""] * len(due)
        for request, sent in zip(due, ids, strict=True):
            request.sent.append(sent)
            if not sent:
                request.give_up()

    def _collect(self, requests: Sequence[_Request]) -> bool:
        """Wait a moment for replies. Return whether all that came were the nodes' own."""
        awaited = {sent: r for r in requests if r.reply is None for sent in r.sent if sent}
        all_sound = True
        for sent, reply in runtime_api.pull(self._grid, awaited).items():
            if (request := awaited.get(sent)) is None:
                continue
            # A node writes its reply's sender itself. Flower's own notices of failure drop out here too.
            about = reply and (reply.metadata.src_node_id, reply.metadata.reply_to_message_id)
            if about == (request.node, sent):
                request.reply, request.seconds = reply, time.monotonic() - request.began
                self.late.discard(request.node)
                continue
            if sent == request.sent[-1]:
                request.give_up()
            request.sent[request.sent.index(sent)], all_sound = "", False
        return all_sound

    def _note_late(self, requests: Sequence[_Request]) -> None:
        others = max((request.seconds for request in requests if request.reply), default=math.inf)
        before = time.monotonic() - 2 * others - _LATE_SECONDS
        self.late |= {r.node for r in requests if r.reply is None and r.began < before}

    def get_nodes(self) -> Iterable[Any]:
        """Return Flower's record of each online node. Every wait asks, so a run stops here."""
        if not self._wanted():
            raise KeyboardInterrupt
        before, self.online = self.online, {node.node_id: node for node in self._grid.get_nodes()}
        for node in self.online:
            self._silent_since.pop(node, None)
        for node in before.keys() - self.online.keys():
            if before[node].online_until <= time.time():
                self._silent_since[node] = time.monotonic()
        self.after_look()
        return list(self.online.values())

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(message_ids)

    def set_run(self, run: Any) -> None:
        self._grid.set_run(run)

    @property
    def run(self) -> Any:
        return self._grid.run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)
