"""A `Grid` for nodes that come and go."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from strategies.runtime.replies import quorum_of

log = logging.getLogger("sarto")
_LOOK_EVERY = 0.5
# A node that a message kills, say for lack of memory, is restarted and would get it for ever.
_MOST_SENDS = 4


@dataclass(eq=False)
class _PendingRequest:
    message: Message
    connection: str | None = None
    """Which of the node's connections the message was last sent to."""
    sends: int = 0
    absent_since: float | None = None
    reply: Message | None = None

    @property
    def node(self) -> int:
        return self.message.metadata.dst_node_id


class RemoteGrid(Grid):
    """Sends again to a node that has reconnected, and waits for absent ones only below quorum."""

    def __init__(self, grid: Grid, quorum: float, wait: float, wanted: Callable[[], bool]) -> None:
        self._grid, self._quorum, self._wait, self._wanted = grid, quorum, wait, wanted

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        pending_requests = [_PendingRequest(message) for message in messages]
        arrived: SimpleQueue[tuple[_PendingRequest, int, Message | None]] = SimpleQueue()
        began, over, looked = time.monotonic(), threading.Event(), float("-inf")
        try:
            while not self._settled(pending_requests) and time.monotonic() - began < (
                timeout or 1e300
            ):
                if time.monotonic() - looked >= _LOOK_EVERY:
                    looked = time.monotonic()
                    for pending, sent in self._send_due(pending_requests):
                        fetch = pending, pending.sends, sent, len(pending_requests), arrived, over
                        threading.Thread(target=self._fetch, args=fetch, daemon=True).start()
                with suppress(Empty):
                    pending, send, reply = arrived.get(timeout=0.1)
                    pending.reply = pending.reply or reply
                    if send == pending.sends:
                        pending.absent_since = pending.absent_since or time.monotonic()
        finally:
            over.set()
        return [pending.reply for pending in pending_requests if pending.reply]

    def _settled(self, pending_requests: list[_PendingRequest]) -> bool:
        absent = [pending.absent_since for pending in pending_requests if pending.reply is None]
        since = [moment for moment in absent if moment is not None]
        if len(since) < len(absent):
            return False
        enough = len(pending_requests) - len(absent) >= quorum_of(
            self._quorum, len(pending_requests)
        )
        return enough or time.monotonic() - max(since) >= self._wait

    def _send_due(
        self, pending_requests: list[_PendingRequest]
    ) -> list[tuple[_PendingRequest, str]]:
        online = {node.node_id: node.last_activated_at for node in self.get_nodes()}
        due, copies = [], []
        for pending in pending_requests:
            old, connection = pending.message.metadata, online.get(pending.node)
            if pending.reply or (connection and connection == pending.connection):
                continue
            ttl = old.created_at + old.ttl - time.time()
            if connection is None or pending.sends == _MOST_SENDS or ttl <= 0:
                pending.absent_since = pending.absent_since or time.monotonic()
                continue
            pending.connection, pending.sends, pending.absent_since = (
                connection,
                pending.sends + 1,
                None,
            )
            content, kind = pending.message.content, old.message_type
            due.append(pending)
            copies.append(Message(content, pending.node, kind, ttl=ttl, group_id=old.group_id))
        try:
            return list(zip(due, self._grid.push_messages(copies), strict=True)) if due else []
        except Exception:
            # The SuperLink refuses a message that has expired on its way in.
            if all(time.time() < m.metadata.created_at + m.metadata.ttl for m in copies):
                raise
            return []

    def _fetch(
        self,
        pending: _PendingRequest,
        send: int,
        sent: str,
        crowd: int,
        arrived: SimpleQueue[tuple[_PendingRequest, int, Message | None]],
        over: threading.Event,
    ) -> None:
        """A thread for each message: Flower's pull blocks while a node is still uploading."""
        began = time.monotonic()
        replies: list[Message] = []
        try:
            while sent and not replies:
                if over.wait(max(0.1, 0.02 * crowd, min(1.0, (time.monotonic() - began) / 10))):
                    return
                replies = list(self._grid.pull_messages([sent]))
        except Exception:
            log.debug("A reply could not be read", exc_info=True)
        # A node writes its reply's sender itself. Flower's own notices of failure drop out here too.
        matching = [
            reply
            for reply in replies
            if (reply.metadata.src_node_id, reply.metadata.reply_to_message_id)
            == (pending.node, sent)
        ]
        arrived.put((pending, send, matching[0] if matching else None))

    def get_nodes(self) -> Iterable[Any]:
        """Return Flower's record of each online node. Every wait asks, so a run stops here."""
        if not self._wanted():
            raise KeyboardInterrupt
        return self._grid.get_nodes()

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
