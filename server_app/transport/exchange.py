"""Sends messages over any Flower `Grid` and waits for the replies."""

import time
from collections.abc import Iterable, Mapping

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from sarto_core.protocol.messages import Header, MessageType
from server_app.transport.ray_nodes import stop_at_a_lost_worker
from server_app.transport.remote_grid import RemoteGrid
from strategies.runtime.replies import Replies, collect, no_answer

_POLL = 0.05


def ask(
    grid: Grid,
    nodes: Mapping[str, int],
    kind: MessageType,
    contents: Mapping[str, RecordDict],
    expected: type[Header],
    deadline: float | None = None,
) -> Replies[Header]:
    """Send each of `contents` to the node of that name, outside the rounds, and read the replies."""
    messages = [
        Message(c, nodes[name], kind.value) for name, c in contents.items() if name in nodes
    ]
    replies = exchange(grid, messages, deadline)
    return collect({name: nodes.get(name) for name in contents}, replies, expected)


def exchange_some(
    grid: Grid, messages: list[Message], deadline: float | None, wanted: int
) -> list[Message]:
    """Send messages, and return at least the `wanted` number of replies, also to earlier ones.

    Each message gets a reply in the end, if only an error. Simulated clients all answer at once.
    """
    if isinstance(grid, RemoteGrid):
        return grid.send_and_receive_some(messages, wanted)
    replies = exchange(grid, messages, deadline)
    answered = {reply.metadata.src_node_id for reply in replies}
    return replies + [no_answer(m) for m in messages if m.metadata.dst_node_id not in answered]


def exchange(grid: Grid, messages: Iterable[Message], deadline: float | None) -> list[Message]:
    """Send messages, and return the replies that come within `deadline` seconds.

    Flower's own `send_and_receive` would do, but it sleeps between looks, for up to 3 s.
    """
    if isinstance(grid, RemoteGrid):
        return list(grid.send_and_receive(messages, timeout=deadline))
    outgoing = list(messages)
    waiting = set(grid.push_messages(outgoing)) if outgoing else set()
    began = time.monotonic()
    replies: list[Message] = []
    while waiting:
        looked = time.monotonic()
        # Flower's own error reply for a dead node comes from the SuperLink, so match on the id.
        arrived = list(grid.pull_messages(waiting))
        stop_at_a_lost_worker(reply.error.reason for reply in arrived if reply.has_error())
        waiting -= {reply.metadata.reply_to_message_id for reply in arrived}
        replies += arrived
        if deadline is not None and time.monotonic() - began > deadline:
            break
        if not arrived:
            time.sleep(max(0.0, looked + _POLL - time.monotonic()))
    return replies
