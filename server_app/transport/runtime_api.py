"""Pushes and pulls messages at a deployment's SuperLink, by the connection of Flower's own grid.

That grid cannot send a message inline, and has no public way to its connection.
"""

import logging
from collections.abc import Collection, Sequence
from typing import Any

from flwr.app import Message
from flwr.common.serde import message_from_proto
from flwr.proto.runtime_pb2 import PullAppMessagesRequest, PushAppMessagesRequest
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable import inflatable_utils as transfer

from sarto_core.protocol import wire
from sarto_core.protocol.messages import MessageType

log = logging.getLogger("sarto")


def push(grid: Any, messages: Sequence[Message]) -> list[str]:
    """Send messages, and return their ids. The id of one that the SuperLink refused is empty."""
    # A hello goes in Flower's own way, so that a site of any version can say which it runs.
    small = [
        message
        for message in messages
        if wire.is_small(message) and message.metadata.message_type != MessageType.HELLO
    ]
    ids: dict[int, str] = {}
    if small:
        protos, trees = zip(*map(wire.inline, small), strict=True)
        wire.deflate(protos)
        request = PushAppMessagesRequest(messages_list=protos, message_object_trees=trees)
        ids.update(
            zip(map(id, small), grid._runtime_client.PushMessages(request).message_ids, strict=True)
        )
    if large := [message for message in messages if id(message) not in ids]:
        ids.update(zip(map(id, large), grid.push_messages(large), strict=True))
    return [ids[id(message)] for message in messages]


def pull(grid: Any, ids: Collection[str]) -> dict[str, Message | None]:
    """Wait a moment for replies. Return them by the id that they answer, with `None` for one unread."""
    client = grid._runtime_client
    found = client.PullMessages(PullAppMessagesRequest(message_ids=ids))
    replies: dict[str, Message | None] = {}
    for proto, tree in zip(found.messages_list, found.message_object_trees, strict=True):
        asked, ends = proto.metadata.reply_to_message_id, (grid.node, proto.metadata.run_id)
        try:
            replies[asked] = announced = message_from_proto(proto)
            if not wire.came_inline(announced):
                replies[asked] = transfer.pull_and_inflate_object_from_tree(
                    tree,
                    calls.make_pull_object_fn_protobuf(client.PullObject, *ends),
                    calls.make_confirm_message_received_fn_protobuf(
                        client.ConfirmMessageReceived, *ends
                    ),
                    return_type=Message,
                    max_tries_per_object=1,
                )
        except Exception:  # a node can put anything in its reply
            log.debug("A reply could not be read", exc_info=True)
            replies[asked] = None
    return replies
