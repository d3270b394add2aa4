"""How a message crosses a deployment's SuperLink: inline if it is small, and else in pieces.

Flower sends each message as a tree of objects, with a call for each. Its protocols also have room for
the content in the call that announces the message, which saves a small one a dozen round trips.
"""

import secrets

from flwr.app import Message
from flwr.common.serde import message_to_proto
from flwr.proto.message_pb2 import Message as MessageProto
from flwr.proto.message_pb2 import ObjectTree

from sarto_core.runs.deployment import PIECE_BYTES


def is_small(message: Message) -> bool:
    """Say whether a message may travel inline."""
    if not message.has_content():
        return False
    records = message.content.array_records.values()
    return sum(len(array.data) for record in records for array in record.values()) <= PIECE_BYTES


def inline(message: Message) -> tuple[MessageProto, ObjectTree]:
    """Return a message with its content, under a new id, and a tree with nothing to fetch."""
    proto = message_to_proto(message)
    proto.metadata.message_id = secrets.token_hex(32)
    return proto, ObjectTree(object_id=proto.metadata.message_id)


def came_inline(announced: Message) -> bool:
    """Say whether the message that a call announced is already whole."""
    return announced.has_content() and len(announced.content) > 0
