"""A site's node: dials the server, and answers its messages with the installed ClientApp.

It is one long-lived process that listens on no port. It never asks for the run's app bundle, so no
code of the server's reaches the site.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import grpc
from flwr.app import Context, Message, RecordDict

from sarto.deploy.addresses import without_password
from sarto.flower.fleet import HEARTBEAT_SECONDS, Fleet, Lost, Route
from sarto_core.errors import RunError, UserError
from sarto_core.names import printable
from sarto_core.storage import read_json, write_json

log = logging.getLogger("sarto")
# Outlasts the time for which the server still counts a killed node as online.
_REFUSED_SECONDS = 2.5 * HEARTBEAT_SECONDS
_LONGEST_PAUSE = 3.0


class Node:
    """A site's connection to its server, which it keeps making again."""

    def __init__(self, route: Route, site: Path) -> None:
        self._route, self._site = route, site
        self._id_file, self._online_file = site / "node.json", site / "online"
        self._pieces: dict[str, bytes] = {}
        self._last_update: dict[str, RecordDict] = {}
        """By the hash of what was asked. If a cut has that asked again, the upload goes on."""

    def check(self) -> None:
        """Raise `UserError` unless the server can be reached and accepts the key."""
        with closing(Fleet(self._route)) as fleet:
            try:
                fleet.deactivate(fleet.activate())
            except grpc.RpcError as error:
                if earlier := self._earlier_id():  # the site may be running, and so online
                    with suppress(grpc.RpcError):
                        return fleet.heartbeat(earlier)
                raise UserError(self._explain(error)[0]) from error

    def run(self) -> None:
        """Answer messages until interrupted. Raises `UserError` once the site is shut out."""
        said, refused_since, pause = "", None, 0.25
        while True:
            with closing(Fleet(self._route)) as fleet:
                try:
                    node = self._sign_in(fleet)
                except grpc.RpcError as error:
                    problem, lasting = self._explain(error)
                    refused_since = (refused_since or time.monotonic()) if lasting else None
                    if refused_since and time.monotonic() - refused_since > _REFUSED_SECONDS:
                        raise UserError(problem) from error
                    if problem != said:
                        log.warning("%s Trying again.", said := problem)
                else:
                    said, refused_since, pause = "", None, 0.25
                    log.info("Connected to %s", self._route.address)
                    self._work(fleet, node)
                    log.warning("The connection to the server was lost.")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _sign_in(self, fleet: Fleet) -> int:
        """Signing out first frees the key after a crash, and makes the server send again."""
        if earlier := self._earlier_id():
            with suppress(grpc.RpcError):
                fleet.deactivate(earlier)
        node = fleet.activate()
        write_json(self._id_file, {"node": node})
        return node

    def _earlier_id(self) -> int:
        return read_json(self._id_file)["node"] if self._id_file.exists() else 0

    def _work(self, fleet: Fleet, node: int) -> None:
        """Until the connection fails. A lost message ends it too, as a new one is sent that again."""
        try:
            with self._beating(fleet, node) as broken:
                while not broken.is_set():
                    if not self._take_one(fleet, node, broken):
                        broken.wait(0.1)
        except (grpc.RpcError, Lost) as error:
            log.debug("%s", error)
        except KeyboardInterrupt:
            with suppress(grpc.RpcError, ValueError):  # so that no round waits for this site
                fleet.deactivate(node, seconds=2)
            raise

    def _take_one(self, fleet: Fleet, node: int, broken: threading.Event) -> bool:
        try:
            if (message := fleet.receive(node, self._pieces)) is None:
                return False
            reply = self._answer_once(message, node)
            if reply.metadata.ttl > 0:
                fleet.send(node, reply)
            else:
                log.warning("Too late for the round's deadline.")
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.PERMISSION_DENIED:  # the run has ended
                raise
        except ValueError:
            if not broken.is_set():  # else it is the channel that was closed
                raise
        return True

    def _answer_once(self, message: Message, node: int) -> Message:
        if message.metadata.message_type != "train" or not message.has_content():
            return self._answer(message, node)
        if content := self._last_update.get(question := message.content.object_id):
            return Message(content, reply_to=message)
        self._last_update.clear()
        reply = self._answer(message, node)
        if reply.has_content() and "payload" in reply.content:
            self._last_update[question] = reply.content
        return reply

    def _answer(self, message: Message, node: int) -> Message:
        from client_app.app import app
        from client_app.gate import SITE, fail

        about = message.metadata
        if about.message_type == "train":
            log.info("Training in round %s", printable(about.group_id[:20]))
        context = Context(about.run_id, node, {SITE: str(self._site)}, RecordDict(), {})
        try:
            return app(message, context)
        except ValueError:
            kind = printable(about.message_type[:80])
            log.warning("The server sent a message that sarto does not know: %s", kind)
            return fail(message, context, "This site runs only its own sarto.")
        except OSError as error:
            raise RunError(f"Cannot write the log of what leaves this site: {error}") from error

    @contextmanager
    def _beating(self, fleet: Fleet, node: int) -> Iterator[threading.Event]:
        """Heartbeats go on during training. Two failures in a row close the connection."""
        broken = threading.Event()

        def beat() -> None:
            failures = 0
            while failures < 2:
                try:
                    fleet.heartbeat(node)
                    self._online_file.touch()
                    failures = 0
                except (grpc.RpcError, ValueError, OSError):
                    failures += 1
                if broken.wait(0 if failures else HEARTBEAT_SECONDS / 3):
                    return
            broken.set()
            fleet.close()

        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield broken
        finally:
            broken.set()
            heart.join(timeout=1)  # a heartbeat after signing out would sign in again
            self._online_file.unlink(missing_ok=True)

    def _explain(self, error: grpc.RpcError) -> tuple[str, bool]:
        """What is wrong and what to do, and whether waiting will not cure it."""
        route, details = self._route, (error.details() or "").lower()
        # A site that has been in before is more likely behind a captive portal than misinformed.
        first_time = not self._id_file.exists()
        if "timestamp" in details or "not yet valid" in details:
            return "This machine's clock differs from the server's. Set both by NTP.", False
        if "certificate" in details or "peer name" in details or "hostname" in details:
            return (
                f"The server at {route.address} has a certificate that this kit's CA did not issue "
                f"for {route.host}. Use a kit of this federation, and let no proxy inspect its TLS."
            ), first_time
        if "wrong_version" in details or "wrong version" in details:
            return (
                f"{route.address} does not speak TLS. Check the address and the port.",
                first_time,
            )
        if "activat" in details or error.code() == grpc.StatusCode.UNAUTHENTICATED:
            return (
                f"The server at {route.address} refuses this key: it is unknown or revoked, or "
                "another `sarto join` is using it. Ask the server's operator for a new kit."
            ), True
        way = f" through the proxy {without_password(route.proxy)}" if route.proxy else ""
        tls = ", with --insecure too," if route.ca is None else ""
        return (
            f"Nothing answers at {route.address}{way}. Check that `sarto serve` is running "
            f"there{tls} and that no firewall or proxy blocks that port."
        ), False
