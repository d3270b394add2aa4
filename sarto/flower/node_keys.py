"""Tells a SuperLink which keys to accept, through Flower's own client of the Control API."""

from pathlib import Path

import httpx
from flwr.proto import control_pb2
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext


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
