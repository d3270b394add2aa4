"""`sarto serve`: keeps a SuperLink up, and its accepted keys the same as the folder's list."""

import logging
import os
import shutil
import socket
import time
import uuid
from contextlib import closing

import httpx
from filelock import FileLock, Timeout

from sarto.deploy.addresses import is_loopback, join_address, split_address
from sarto.deploy.delivery import UpdateDelivery
from sarto.deploy.status import Status
from sarto.flower import launch
from sarto_core.errors import RunError, UserError
from sarto_core.runs.deployment import DeploymentFolder, Registry
from sarto_core.storage import write_json

log = logging.getLogger("sarto")
_LOOK_EVERY = 0.5


def serve(folder: DeploymentFolder, listen: str | None, *, insecure: bool) -> None:
    """Run the SuperLink until interrupted. Raises `RunError` if it stops."""
    lock = FileLock(folder.lock_file)
    try:
        lock.acquire(timeout=2)
    except Timeout as error:
        raise UserError(f"A server is already running for {folder.path}. Stop it first.") from error
    try:
        folder.make_private()
        folder.status_file.unlink(missing_ok=True)
        shutil.rmtree(folder.flower_home, ignore_errors=True)
        _serve(folder, _free_address(folder.registry(), listen), insecure)
    finally:
        folder.status_file.unlink(missing_ok=True)
        lock.release()


def _serve(folder: DeploymentFolder, listen: str, insecure: bool) -> None:
    from sarto.flower.node_keys import NodeKeys

    os.environ["no_proxy"] = launch.served_environment(folder)["no_proxy"]
    started, before = uuid.uuid4().hex, None
    with (
        launch.served_superlink(folder, listen, insecure=insecure) as superlink,
        closing(UpdateDelivery(folder)) as delivery_thread,
    ):
        nodes = NodeKeys(superlink.address, superlink.token, None if insecure else folder.ca_file)
        while superlink.process.poll() is None:
            registry = folder.registry()
            try:
                online = nodes.accept_only(set(registry.clients.values()))
            except httpx.TransportError:  # it is very busy, or about to be found dead
                time.sleep(_LOOK_EVERY)
                continue
            if online != before:
                status = Status(started=started, insecure=insecure, nodes=online)
                write_json(folder.status_file, status.model_dump())
                if before is None:
                    how = "WITHOUT TLS" if insecure else "with TLS and client keys"
                    log.info("Listening on %s, %s. Clients dial %s.", listen, how, registry.address)
                _announce(registry, before or {}, online)
                before = online
            delivery_thread.look(
                [name for name, key in registry.clients.items() if online.get(key)]
            )
            time.sleep(_LOOK_EVERY)
    raise RunError(f"Flower's SuperLink stopped. See {folder.log_file}.")


def _announce(registry: Registry, before: dict[str, bool], now: dict[str, bool]) -> None:
    for name, key in registry.clients.items():
        if now.get(key, False) != before.get(key, False):
            log.info("%s is %s", name, "online" if now[key] else "offline")
    for key in before.keys() - now.keys():
        log.info("%s is revoked", registry.revoked.get(key, "A client"))


def _free_address(registry: Registry, listen: str | None) -> str:
    if listen is None:
        listen_on = "127.0.0.1" if registry.host == "localhost" else registry.host
        host, port = listen_on if is_loopback(listen_on) else "0.0.0.0", registry.port
    else:
        host, port = split_address(listen, "--listen", registry.port)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}, port {port} ({os.strerror(abs(error.errno or 0))}). Stop what "
            "is using it, or give another address with --listen."
        ) from error
    return join_address(host, port)
