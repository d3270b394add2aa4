"""Inline messages, and the window of a large message's pieces."""

import threading
import time

import numpy as np
import pytest
from flwr.app import Message
from flwr.common.serde import message_from_proto
from flwr.proto.message_pb2 import ObjectTree

from sarto.flower import pieces
from sarto.flower.grid import claim_task_identity
from sarto_core.bundle import Bundle
from sarto_core.protocol import wire
from sarto_core.protocol.messages import Request, encode, pack, read_payload
from sarto_core.runs.deployment import PIECE_BYTES


def message_of(array):
    claim_task_identity()
    return Message(pack(Request(), encode(Bundle({"group": {"name": array}}))), 7, "train")


@pytest.mark.parametrize(("share_of_zeros", "most_bytes"), [(1, 2_000), (0, 101_000)])
def test_an_inline_message_arrives_as_it_was(share_of_zeros, most_bytes):
    array = np.random.default_rng(0).integers(256, size=100_000, dtype=np.uint8) * (
        1 - share_of_zeros
    )
    proto, tree = wire.inline(message_of(array))
    wire.deflate([proto])
    assert proto.ByteSize() < most_bytes and not tree.children
    wire.inflate(proto)
    arrived = message_from_proto(proto)
    assert wire.came_inline(arrived) and arrived.metadata.message_id == tree.object_id
    assert np.array_equal(read_payload(arrived.content).tensors["group"]["name"], array)


def test_nothing_larger_than_a_piece_goes_inline_or_is_inflated():
    large = message_of(np.zeros(4 * PIECE_BYTES, np.uint8))
    assert not wire.is_small(large)
    proto, _ = wire.inline(large)
    wire.deflate([proto])
    wire.inflate(proto)
    assert proto.ByteSize() < PIECE_BYTES + 1000


@pytest.mark.parametrize(("seconds_in_flight", "expected"), [(0, {2}), (60, set(range(5, 17)))])
def test_more_pieces_go_at_once_only_while_they_arrive_quickly(
    monkeypatch, seconds_in_flight, expected
):
    monkeypatch.setattr(pieces, "_SECONDS_IN_FLIGHT", seconds_in_flight)
    tree = ObjectTree(children=[ObjectTree(object_id=str(n)) for n in range(40)])
    for _ in range(3):
        tree = ObjectTree(children=[tree])
    moving, moved, most, lock = set(), [], [0], threading.Lock()

    def move(piece):
        with lock:
            moving.add(piece)
            most.append(len(moving))
        time.sleep(0.02)
        moving.remove(piece)
        moved.append(int(piece))

    pieces.move_objects(move, tree, {str(n) for n in range(10, 40)})
    assert sorted(moved) == list(range(10, 40))
    assert max(most) in expected
