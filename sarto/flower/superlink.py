"""Runs `flower-superlink`, with its HTTP port open only to its owner.

That port serves the Control API, which runs any code that it is sent, and the Runtime API, which
holds every message. Flower asks for no credentials on the first, and shows those of the second in
its processes' command lines. Here a request is let in only if it has the owner's token, as `flwr`
commands do, or comes from a process that the SuperLink started.

Flower also serves its nodes on that port. A deployment's nodes have a gRPC port of their own instead,
on which there is nothing but the Fleet API.

The command line is that of `flower-superlink`. Flower's public API has no way to wrap its server.
"""

import asyncio
import hmac
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import Any

import psutil
import uvicorn
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.supercore.http_logging import get_uvicorn_log_config
from flwr.supercore.logger import console_handler
from flwr.superlink.cli.flower_superlink import SuperLinkLifespan, _parse_superlink_lifespan_config
from flwr.superlink.config_loader import SuperLinkLifespanConfig
from flwr.superlink.main import create_app
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sarto.flower.launch import FLEET_VARIABLE, TOKEN_VARIABLE
from sarto.flower.link_state import WaitingState

_REFUSAL = (
    "Only the user who started this server may use it. As that user, and for the federation in DIR, "
    "set FLWR_HOME=DIR/flower."
)
# The kernel's list of sockets can skip an entry while others open and close.
_LOOKS = 3


class _Guard:
    """Passes one connection's requests on to `app`, or refuses them."""

    def __init__(self, app: ASGIApp, token: str, transport: asyncio.Transport) -> None:
        self._app, self._transport = app, transport
        self._ends = transport.get_extra_info("peername"), transport.get_extra_info("sockname")
        self._authorization = f"Bearer {token}".encode()
        self._internal = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope["headers"]).get(b"authorization", b"")
        allowed = self._internal or hmac.compare_digest(given, self._authorization)
        if not allowed:
            found = await asyncio.to_thread(_descendant_holds, self._ends)
            # Had this connection ended meanwhile, another could have taken its addresses.
            allowed = self._internal = found and _is_connected(self._transport)
        answer = self._app if allowed else JSONResponse({"detail": _REFUSAL}, 403)
        await answer(scope, receive, send)


def _is_connected(transport: asyncio.Transport) -> bool:
    if not transport.is_closing():
        # A copy asks the kernel, where the transport's own socket remembers its answer.
        with suppress(OSError), transport.get_extra_info("socket").dup() as copy:
            return bool(copy.getpeername())
    return False


def _descendant_holds(ends: tuple[Any, Any]) -> bool:
    for process in psutil.Process().children(recursive=True) * _LOOKS:
        with suppress(psutil.Error):
            if any((held.laddr, held.raddr) == ends for held in process.net_connections("tcp4")):
                return True
    return False


class _GuardedProtocol(HttpToolsProtocol):
    """Gives each connection a guard, since a request's scope does not say which one it came by."""

    def __init__(self, token: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._token = token

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app = _Guard(self.app, self._token, transport)


class _Lifespan(SuperLinkLifespan):
    """Starts a SuperExec that the guard can recognise, and ends with it, since no run could start."""

    def _start_superexec_if_needed(self) -> None:
        config, command = self.config, [sys.executable, "-P", "-m", "sarto.flower.superexec"]
        command += [f"{config.host}:{config.port}", str(os.getpid())]
        process = subprocess.Popen([*command, *filter(None, [config.ssl_ca_certfile])])
        self.superexec_process = process
        threading.Thread(target=lambda: os._exit(process.wait() or 1), daemon=True).start()


class _Deployed(_Lifespan):
    """Adds the nodes' port, and a state that spares both sides the polling."""

    def __init__(self, config: SuperLinkLifespanConfig, factory: LinkStateFactory) -> None:
        factory.state_instance = state = WaitingState(factory.federation_manager)
        factory.objectstore_factory.store_instance = state.object_store
        super().__init__(config, factory)

    def startup(self) -> None:
        self._start_legacy_fleet_grpc_rere(os.environ[FLEET_VARIABLE])
        super().startup()


def main() -> None:
    """Start the SuperLink, with the owner's token required on its control port."""
    token, config = os.environ.pop(TOKEN_VARIABLE), _parse_superlink_lifespan_config()
    # Bound before Flower starts its SuperExec, which takes tasks from whoever holds this port.
    listener = socket.create_server((config.host, config.port))
    settings = uvicorn.Config(
        create_app(config, _Lifespan if config.simulation else _Deployed),
        http=partial(_GuardedProtocol, token),  # type: ignore[arg-type]
        ws="none",
        log_config=get_uvicorn_log_config(console_handler.level),
        ssl_keyfile=config.ssl_keyfile,
        ssl_certfile=config.ssl_certfile,
    )
    uvicorn.Server(settings).run([listener])


if __name__ == "__main__":
    main()
