"""The state of a deployment's SuperLink. It keeps small messages inline, and lets a caller wait.

Flower's own answers each look at once, so both sides would have to poll, and every exchange would
lose the pauses between looks.
"""

import threading
from collections import defaultdict
from collections.abc import Callable

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto.message_pb2 import ObjectTree
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.date import now
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.superlink.federation import FederationManager

from sarto_core.protocol.wire import came_inline

_NODE_WAITS, _SERVER_APP_WAITS = 10.0, 0.25
"""Seconds. The ServerApp has deadlines to watch meanwhile."""


class _Objects(InMemoryObjectStore):
    """An inline message is not among the objects, and its tree is only its id."""

    def get_object_tree(self, object_id: str) -> ObjectTree:
        with self.lock_store:
            known = object_id in self
            return super().get_object_tree(object_id) if known else ObjectTree(object_id=object_id)


class WaitingState(InMemoryLinkState):
    """Holds a request for messages until there is one."""

    def __init__(self, federation_manager: FederationManager) -> None:
        super().__init__(federation_manager, _Objects())
        self._arrivals: dict[int, threading.Condition] = defaultdict(
            lambda: threading.Condition(self.lock)
        )

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        about, missing = message.metadata, list[str]()
        if came_inline(message):
            store = self.store_message_res if about.reply_to_message_id else self.store_message_ins
            stored = store(message) is not None
            self._cleanup_push_session(session_id, cleanup_messages=False)
        else:
            stored, missing = super().store_message_and_object_tree(
                message, object_tree, session_id
            )
        if stored:
            self._wake(about.dst_node_id)
        return stored, missing

    def store_object(
        self, run_id: int, session_id: str, object_id: str, object_content: bytes
    ) -> bool:
        stored = super().store_object(run_id, session_id, object_id, object_content)
        if stored and session_id not in self._object_push_sessions:  # that was the last piece
            self._wake(SUPERLINK_NODE_ID)
        return stored

    def get_message_ins(
        self, node_id: int, limit: int | None, *, run_id: int | None = None
    ) -> list[Message]:
        if node_id not in self.nodes:
            return super().get_message_ins(node_id, limit, run_id=run_id)

        def has_message() -> bool:
            stored = (message.metadata for message in self.message_ins_store.values())
            return any(about.dst_node_id == node_id and not about.delivered_at for about in stored)

        with self.lock:
            connection = self.nodes[node_id].last_activated_at
            arrived = self._wait(node_id, has_message, _NODE_WAITS)
            # A call from a connection that has since been replaced must not take the message.
            if not arrived or self.nodes[node_id].last_activated_at != connection:
                return []
            return super().get_message_ins(node_id, limit, run_id=run_id)

    def get_message_res(self, message_ids: set[str], run_id: int) -> list[Message]:
        """A reply shows only once it is whole, so that a slow link holds up no other."""

        def has_reply() -> bool:
            answered = message_ids & self.message_ins_id_to_message_res_id.keys()
            return not all(map(self._is_uploading, answered))

        with self.lock:
            self._wait(SUPERLINK_NODE_ID, has_reply, _SERVER_APP_WAITS)
            self._drop_abandoned_uploads()
            settled = {asked for asked in message_ids if not self._is_uploading(asked)}
            return super().get_message_res(settled, run_id)

    def delete_messages(self, message_ins_ids: set[str]) -> None:
        """Their pieces go too, whether or not the node has fetched them."""
        super().delete_messages(message_ins_ids)
        for message_id in message_ins_ids:
            self.object_store.delete(message_id)

    def _is_uploading(self, asked: str) -> bool:
        return self.message_ins_id_to_message_res_id.get(asked) in self._object_push_session_by_root

    def _drop_abandoned_uploads(self) -> None:
        for session_id, session in list(self._object_push_sessions.items()):
            if session.expires_at <= now():
                self._cleanup_push_session(session_id, cleanup_messages=True)

    def _wait(self, node_id: int, condition: Callable[[], bool], seconds: float) -> bool:
        return self._arrivals[node_id].wait_for(condition, seconds)

    def _wake(self, node_id: int) -> None:
        with self.lock:
            self._arrivals[node_id].notify_all()
