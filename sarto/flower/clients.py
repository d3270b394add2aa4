"""Flower's Fleet and Control protocols, through its own stubs and serialisers.

These are not part of Flower's public API, so no other module imports them. `flower-supernode` would
speak the first, but it fetches and runs whatever code the server sends, and opens a port of its own.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import httpx
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.client.grpc_rere_client.node_auth_client_interceptor import NodeAuthClientInterceptor
from flwr.common.serde import message_to_proto
from flwr.proto import control_pb2, fleet_pb2
from flwr.proto.fleet_pb2_grpc import FleetStub
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable import inflatable_utils as transfer
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext

HEARTBEAT_SECONDS = 10
"""The least that Flower allows. A node is offline after twice that without a heartbeat."""
_CALL_SECONDS = 30
_OBJECT_SECONDS = 600
_CHANNEL = {
    "grpc.max_send_message_length": -1,
    # Arrays come in pieces of 5 MB.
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
    """A message that the server has withdrawn, or whose run has ended."""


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
        signing = NodeAuthClientInterceptor(route.key, route.key.public_key())
        self._stub = FleetStub(grpc.intercept_channel(self._channel, signing))
        self._public_key = public_key_to_bytes(route.key.public_key())

    def close(self) -> None:
        """Close the channel. Calls that other threads are waiting for fail at once."""
        self._channel.close()

    def activate(self) -> int:
        """Sign in, and return the node's id. Refused for an unknown key, and for a node that is online."""
        request = fleet_pb2.ActivateNodeRequest(
            public_key=self._public_key, heartbeat_interval=HEARTBEAT_SECONDS
        )
        return self._stub.ActivateNode(request, timeout=_CALL_SECONDS).node_id

    def deactivate(self, node: int, seconds: float = _CALL_SECONDS) -> None:
        """Tell the server that the node is going offline."""
        self._stub.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=node), timeout=seconds)

    def heartbeat(self, node: int) -> None:
        """Tell the server that the node is still there."""
        request = SendNodeHeartbeatRequest(
            node=Node(node_id=node), heartbeat_interval=HEARTBEAT_SECONDS
        )
        self._stub.SendNodeHeartbeat(request, timeout=HEARTBEAT_SECONDS)

    def receive(self, node: int) -> Message | None:
        """Fetch the next message for the node, if there is one."""
        this_node = Node(node_id=node)
        waiting = self._stub.PullMessages(
            fleet_pb2.PullMessagesRequest(node=this_node), timeout=_CALL_SECONDS
        )
        if not waiting.messages_list:
            return None
        run, tree = waiting.messages_list[0].metadata.run_id, waiting.message_object_trees[0]
        pull, confirm = self._slow("PullObject"), self._slow("ConfirmMessageReceived")
        try:
            message = transfer.pull_and_inflate_object_from_tree(
                tree,
                calls.make_pull_object_fn_protobuf(pull, this_node, run),
                calls.make_confirm_message_received_fn_protobuf(confirm, this_node, run),
                return_type=Message,
                initial_backoff=0.05,
                backoff_cap=1,
            )
        except (transfer.ObjectPullError, ValueError, TypeError, LookupError) as error:
            raise Lost(str(error)) from error
        # A message's id is the hash of its content, and so is not part of that.
        message.metadata.__dict__["_message_id"] = tree.object_id
        return message

    def send(self, node: int, reply: Message) -> None:
        """Upload a reply."""
        this_node = Node(node_id=node)
        reply.metadata.__dict__["_message_id"] = reply.object_id
        with objects.no_object_id_recompute():
            request = fleet_pb2.PushMessagesRequest(
                node=this_node,
                messages_list=[message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[objects.get_object_tree(reply)],
            )
            parts = objects.get_all_nested_objects(reply)
            accepted = self._stub.PushMessages(request, timeout=_CALL_SECONDS)
            push = calls.make_push_object_fn_protobuf(
                self._slow("PushObject"), this_node, reply.metadata.run_id, accepted.session_id
            )
            try:
                transfer.push_objects(parts, push, object_ids_to_push=set(accepted.objects_to_push))
            except transfer.ObjectPushError as error:
                raise Lost(str(error)) from error

    def _slow(self, method: str) -> Any:
        return lambda request: getattr(self._stub, method)(request, timeout=_OBJECT_SECONDS)


class NodeKeys:
    """The keys that a SuperLink accepts. The `flwr` command would take a second for each."""

    def __init__(self, control_address: str, token: str, ca: Path | None) -> None:
        self._token = token
        self._client = ControlHttpClient.from_server_address(
            control_address, ca is None, ca.read_bytes() if ca else None, interceptors=[self]
        )

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        """Add the owner's token to a request."""
        context.request.headers["Authorization"] = f"Bearer {self._token}"
        return call_next(context)

    def accept_only(self, keys: set[str]) -> dict[str, bool]:
        """Register exactly these keys, and say for each whether its node is online."""
        listed = self._client.ListNodes(control_pb2.ListNodesRequest()).nodes_info
        known = {node.public_key.decode(): node for node in listed if node.status != "unregistered"}
        for key in known.keys() - keys:
            self._client.UnregisterNode(
                control_pb2.UnregisterNodeRequest(node_id=known[key].node_id)
            )
        for key in keys - known.keys():
            self._client.RegisterNode(control_pb2.RegisterNodeRequest(public_key=key.encode()))
        return {key: key in known and known[key].status == "online" for key in keys}
