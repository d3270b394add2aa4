"""How a message crosses a deployment's SuperLink: inline if it is small, and else in pieces.

Flower sends each message as a tree of objects, with a call for each. Its protocols also have room for
the content in the call that announces the message, which saves a small one a dozen round trips.
"""

import secrets
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from flwr.app import Message
from flwr.common.serde import message_to_proto
from flwr.proto.message_pb2 import Message as MessageProto
from flwr.proto.message_pb2 import ObjectTree

from sarto_core.runs.deployment import PIECE_BYTES

_DEFLATED = "zlib "
"""Comes before the serialisation type of an array that `deflate` has made smaller."""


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


def deflate(messages: Iterable[MessageProto]) -> None:
    """Compress inline arrays in place, where that gains. A request for histograms is mostly zeros."""
    smaller: dict[bytes, bytes] = {}
    for array in (array for message in messages for array in _arrays(message)):
        if (data := array.data) not in smaller:
            smaller[data] = zlib.compress(data, 1)
        if len(smaller[data]) < 0.8 * len(data):
            array.data, array.stype = smaller[data], _DEFLATED + array.stype


def inflate(message: MessageProto) -> None:
    """Undo `deflate` in place. Raises `zlib.error`."""
    for array in (array for array in _arrays(message) if array.stype.startswith(_DEFLATED)):
        array.data = zlib.decompressobj().decompress(array.data, PIECE_BYTES)
        array.stype = array.stype.removeprefix(_DEFLATED)


def _arrays(message: MessageProto) -> Iterator[Any]:
    return (item.value for record in message.content.items for item in record.array_record.items)
