"""A node's side of Flower's Fleet API, over gRPC, through Flower's own stubs and serialisers.

`flower-supernode` would not do: it fetches and runs whatever code the server sends, opens a port of
its own, and speaks HTTP to the port that also serves the Control API.
"""

import zlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import grpc
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import PUBLIC_KEY_HEADER, SIGNATURE_HEADER, TIMESTAMP_HEADER
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2
from flwr.proto.fleet_pb2_grpc import FleetStub
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ObjectTree, PullObjectRequest, PushObjectRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message

from sarto.flower.pieces import move_objects
from sarto_core.protocol import wire
from sarto_core.waiting import wait_until

HEARTBEAT_SECONDS = 10
"""The least that Flower allows. A node is offline after twice that without a heartbeat."""
_CALL_SECONDS = 30
_PIECE_SECONDS = 600
_CHANNEL = {
    "grpc.max_send_message_length": -1,
    "grpc.max_receive_message_length": 256 << 20,
    # So that a new channel is a new connection, not one that a firewall has cut.
    "grpc.use_local_subchannel_pool": 1,
}


@dataclass(frozen=True)
class Route:
    """How a site reaches its server."""

    address: str
    host: str
    """The name that the server's certificate must have."""
    ca: bytes | None
    """`None` for no TLS."""
    key: EllipticCurvePrivateKey
    proxy: str | None = None


class Lost(Exception):
    """A message that the server has withdrawn, or an upload that it has given up."""


class Fleet:
    """One connection of a node to the SuperLink. Its methods raise `grpc.RpcError`."""

    def __init__(self, route: Route) -> None:
        options: dict[str, Any] = _CHANNEL | {"grpc.enable_http_proxy": int(bool(route.proxy))}
        if route.proxy:
            options["grpc.http_proxy"] = route.proxy
        if route.ca is None:
            self._channel = grpc.insecure_channel(route.address, list(options.items()))
        else:
            options["grpc.ssl_target_name_override"] = route.host
            credentials = grpc.ssl_channel_credentials(route.ca)
            self._channel = grpc.secure_channel(route.address, credentials, list(options.items()))
        self._stub, self._key = FleetStub(self._channel), route.key
        self._public_key = public_key_to_bytes(route.key.public_key())
        self._asked_inline = False

    def close(self) -> None:
        """Close the channel. Calls that other threads are waiting for fail at once."""
        self._channel.close()

    def activate(self) -> int:
        """Sign in, and return the node's id. Refused for an unknown key, and for a node that is online."""
        request = fleet_pb2.ActivateNodeRequest(
            public_key=self._public_key, heartbeat_interval=HEARTBEAT_SECONDS
        )
        return self._call("ActivateNode", request, _CALL_SECONDS).node_id

    def deactivate(self, node: int, seconds: float = _CALL_SECONDS) -> None:
        """Tell the server that the node is going offline."""
        self._call("DeactivateNode", fleet_pb2.DeactivateNodeRequest(node_id=node), seconds)

    def heartbeat(self, node: int) -> None:
        """Tell the server that the node is still there."""
        request = SendNodeHeartbeatRequest(
            node=Node(node_id=node), heartbeat_interval=HEARTBEAT_SECONDS
        )
        self._call("SendNodeHeartbeat", request, HEARTBEAT_SECONDS)

    def receive(self, node: int, held: dict[str, bytes]) -> Message | None:
        """Wait some seconds for the node's next message.

        `held` keeps the pieces of the last large one, so that a new connection fetches only the rest.
        """
        waiting = self._call("PullMessages", fleet_pb2.PullMessagesRequest(node=Node(node_id=node)))
        if not waiting.messages_list:
            return None
        try:
            wire.inflate(waiting.messages_list[0])
            announced = message_from_proto(waiting.messages_list[0])
            self._asked_inline = wire.came_inline(announced)
            if self._asked_inline:
                return announced
            tree = waiting.message_object_trees[0]
            self._download(node, announced.metadata.run_id, tree, held)
            message = inflate_object_from_contents(tree.object_id, held, keep_object_contents=True)
        except (ValueError, TypeError, LookupError, zlib.error) as error:
            held.clear()
            raise Lost(str(error)) from error
        if not isinstance(message, Message):
            raise Lost("It is not a message.")
        # A message's id is the hash of its content, and so is not part of that.
        message.metadata.__dict__["_message_id"] = tree.object_id
        return message

    def send(self, node: int, reply: Message) -> None:
        """Upload a reply: only those of its pieces that the server lacks."""
        if self._asked_inline and wire.is_small(reply):
            self._announce(node, *wire.inline(reply))
            return
        reply.metadata.__dict__["_message_id"] = reply.object_id
        with objects.no_object_id_recompute():
            tree, parts = objects.get_object_tree(reply), objects.get_all_nested_objects(reply)
        accepted = self._announce(node, message_to_proto(remove_content_from_message(reply)), tree)

        def upload(object_id: str) -> None:
            request = PushObjectRequest(
                node=Node(node_id=node),
                run_id=reply.metadata.run_id,
                session_id=accepted.session_id,
                object_id=object_id,
                object_content=parts[object_id].deflate(),
            )
            if not self._call("PushObject", request).stored:
                raise Lost("The server has given up the upload.")

        move_objects(upload, tree, set(accepted.objects_to_push))

    def _announce(self, node: int, message: Any, tree: ObjectTree) -> Any:
        request = fleet_pb2.PushMessagesRequest(
            node=Node(node_id=node), messages_list=[message], message_object_trees=[tree]
        )
        return self._call("PushMessages", request)

    def _download(self, node: int, run: int, tree: ObjectTree, held: dict[str, bytes]) -> None:
        def download(object_id: str) -> None:
            request = PullObjectRequest(node=Node(node_id=node), run_id=run, object_id=object_id)

            def ask() -> bytes:
                found = self._call("PullObject", request)
                if not found.object_found:
                    raise Lost("The server has withdrawn the message.")
                return found.object_content

            if not (content := wait_until(ask, _PIECE_SECONDS, 0.05)):
                raise Lost("The server did not finish the message.")
            held[object_id] = content

        wanted = {part.object_id for part in objects.iterate_object_tree(tree)}
        for stale in held.keys() - wanted:
            del held[stale]
        move_objects(download, tree, wanted - held.keys())

    def _call(self, method: str, request: Any, seconds: float = _PIECE_SECONDS) -> Any:
        """A node proves its key by signing the time."""
        stamp = datetime.now(UTC).isoformat()
        proof = (
            (PUBLIC_KEY_HEADER, self._public_key),
            (TIMESTAMP_HEADER, stamp),
            (SIGNATURE_HEADER, sign_message(self._key, stamp.encode())),
        )
        return getattr(self._stub, method)(request, timeout=seconds, metadata=proof)
