"""A Flower `Grid` that moves messages between processes on one machine, and nothing more."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, count, islice
from multiprocessing.connection import Connection, wait
from typing import Any

from flwr.app import Context, Message, Metadata, RecordDict
from flwr.serverapp import Grid

# Flower's one private import: outside its runtime, no `Message` can be made until this is set.
from flwr.supercore.task_identity import TaskIdentity

from client_app.app import app as client_app
from client_app.gate import fail
from client_app.vectorised.scheduler import most_together, run_together
from sarto_core.errors import RunError
from sarto_core.protocol.messages import read_setup
from server_app.transport.exchange import exchange

log = logging.getLogger("sarto")
SERVER_NODE = 1
_FIRST_NODE = 2
_WAIT = 0.1
_LOOK_AHEAD = 16


def claim_task_identity(run_id: int = 1) -> None:
    """Let this process make Flower messages outside Flower's runtime."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = run_id, SERVER_NODE, run_id


def answer(message: Message, context: Context) -> tuple[Message, Context]:
    """Run the ClientApp on one message."""
    claim_task_identity(context.run_id)
    try:
        return client_app(message, context), context
    except ValueError as error:  # the app has no handler for its type
        return fail(message, context, str(error)), context


def answer_all(*requests: tuple[Message, Context]) -> list[tuple[Message, Context]]:
    """Answer several messages, with their clients' passes vectorised where they can be."""
    if len(requests) == 1:
        return [answer(*requests[0])]
    return run_together([partial(answer, *request) for request in requests])


class LocalGrid(Grid):
    """Hands each group of messages to the next idle worker. With none, it answers them itself."""

    run_id = 1

    def __init__(self, nodes: int, workers: Sequence[Connection] = ()) -> None:
        claim_task_identity(self.run_id)
        self._nodes = range(_FIRST_NODE, _FIRST_NODE + nodes)
        self._contexts: dict[int, Context] = {}
        self._workers = len(workers)
        self._idle = list(workers)
        self._busy: dict[Connection, set[int]] = {}
        self._homes: dict[int, Connection] = {}
        """The worker that first served each node, and so has its rows at hand."""
        self._queue: deque[list[Message]] = deque()
        self._replies: dict[str, Message] = {}
        self._ids = count(1)
        self._run: Any = None

    def set_run(self, run: Any) -> None:
        self._run = run

    @property
    def run(self) -> Any:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return self._nodes

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        self._replies.clear()  # the server has stopped waiting for these
        numbered = [_with_id(message, str(next(self._ids))) for message in messages]
        self._queue.extend(_group_messages(numbered, self._workers or 1))
        return [message.metadata.message_id for message in numbered]

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        if self._workers:
            self._collect()
        elif requests := self._next():
            self._keep(answer_all(*requests))
        wanted = message_ids if isinstance(message_ids, set) else set(message_ids)
        return [self._replies.pop(key) for key in list(self._replies) if key in wanted]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return exchange(self, messages, timeout)

    def _collect(self) -> None:
        try:
            self._dispatch()
            ready = wait(list(self._busy), _WAIT)
            for worker in [worker for worker in self._busy if worker in ready]:
                self._keep(worker.recv())
                del self._busy[worker]
                self._idle.append(worker)
            self._dispatch()
        except (EOFError, ConnectionError) as error:
            raise RunError(
                "A worker process died, most often for lack of memory. Lower engine.workers."
            ) from error

    def _dispatch(self) -> None:
        while self._idle and (requests := self._next(self._idle[-1])):
            worker = self._idle.pop()
            self._busy[worker] = {context.node_id for _, context in requests}
            self._homes.setdefault(requests[0][1].node_id, worker)
            worker.send(requests)

    def _next(self, worker: Connection | None = None) -> list[tuple[Message, Context]]:
        """An early group that has not expired, for nodes that are not still at work.

        A worker takes its own nodes first.
        """
        while self._queue and _expired(self._queue[0][-1]):
            self._queue.popleft()
        at_work = set().union(*self._busy.values())
        preferred = (
            (position, requests)
            for position, requests in islice(enumerate(self._queue), _LOOK_AHEAD)
            if self._homes.get(requests[0].metadata.dst_node_id, worker) is worker
        )
        for position, requests in chain(preferred, enumerate(self._queue)):
            nodes = (message.metadata.dst_node_id for message in requests)
            if at_work.isdisjoint(nodes) and not _expired(requests[-1]):
                del self._queue[position]
                return [(message, self._context(message)) for message in requests]
        return []

    def _context(self, message: Message) -> Context:
        node = message.metadata.dst_node_id
        if node not in self._contexts:
            place = {"partition-id": node - _FIRST_NODE, "num-partitions": len(self._nodes)}
            self._contexts[node] = Context(self.run_id, node, dict(place), RecordDict(), {})
        return self._contexts[node]

    def _keep(self, answers: Iterable[tuple[Message, Context]]) -> None:
        for reply, context in answers:
            if reply.has_error():
                log.debug("A client raised:\n%s", reply.error.reason)
            self._contexts[context.node_id] = context
            self._replies[reply.metadata.reply_to_message_id] = reply


def _group_messages(messages: list[Message], workers: int) -> list[list[Message]]:
    """Group messages round-robin. The largest clients come first, so each group gets some."""
    ours = len(messages) > 1 and "header" in messages[0].content
    most = most_together(read_setup(messages[0].content)) if ours else 1
    count = min(len(messages), workers * math.ceil(len(messages) / (workers * most)))
    return [messages[first::count] for first in range(count)]


def _expired(message: Message) -> bool:
    return time.time() > message.metadata.created_at + message.metadata.ttl


def _with_id(message: Message, message_id: str) -> Message:
    old = message.metadata
    metadata = Metadata(
        old.run_id,
        message_id,
        old.src_node_id,
        old.dst_node_id,
        old.reply_to_message_id,
        old.group_id,
        old.created_at,
        old.ttl,
        old.message_type,
    )
    return Message(message.content, metadata=metadata)  # type: ignore[call-overload]
