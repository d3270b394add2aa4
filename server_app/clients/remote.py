"""The roll call of a real federation, where a key says who a node is and clients arrive late."""

import logging
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from queue import SimpleQueue

from flwr.app import Message
from flwr.serverapp import Grid

from sarto_core import __version__
from sarto_core.config.engines import Deployed
from sarto_core.errors import RunError, UserError
from sarto_core.names import in_name_order, name_some, printable
from sarto_core.protocol.messages import (
    ClientInfo,
    Header,
    Hello,
    MalformedMessage,
    MessageType,
    Refusal,
    Request,
    Setup,
    pack,
    read_header,
)
from sarto_core.runs.deployment import DeploymentFolder
from server_app.clients.registration import Registrations
from server_app.transport.exchange import exchange
from strategies.runtime.registry import error_summary, quorum_of

log = logging.getLogger("sarto")


class RemoteClients:
    def __init__(self, grid: Grid, engine: Deployed) -> None:
        self._grid, self._wait = grid, engine.wait
        self._folder = DeploymentFolder.open(engine.dir)
        self._called: set[tuple[int, str]] = set()
        self._late: SimpleQueue[Registrations] = SimpleQueue()

    def register_clients(
        self, setup: Setup, members: Collection[str] | None = None
    ) -> Registrations:
        """Of every registered client or, for a resumed run, of those among its `members`."""
        registered = self._folder.registry().clients
        expected = in_name_order(n for n in registered if members is None or n in members)
        if not expected:
            raise UserError(
                f"{self._folder.path} has no client to train with. "
                f"Add one: sarto deploy add {self._folder.path} NAME"
            )
        online = self._gather(expected)
        self._called |= set(online.values())
        roll, faults = self._interview({name: node for name, (node, _) in online.items()}, setup)
        if faults:
            name = in_name_order(faults)[0]
            others = name_some(other for other in in_name_order(faults) if other != name)
            message = f"Client {printable(name)}: {printable(str(faults[name]))}"
            raise type(faults[name])(f"{message} (Also at fault: {others}.)" if others else message)
        if absent := [name for name in expected if name not in roll.nodes]:
            needed = quorum_of(setup.config.quorum, len(expected))
            if len(roll.nodes) < needed:
                raise RunError(
                    f"{len(roll.nodes)} of {len(expected)} clients are online, and "
                    f"quorum={setup.config.quorum:g} needs {needed}. Start `sarto join` at "
                    f"{name_some(absent)}, or raise engine.wait."
                )
            log.warning("Starting without %s. A client may still join.", name_some(absent))
        return roll

    def latecomers(self, setup: Setup, seated: Mapping[str, int]) -> list[Registrations]:
        """Those who have answered since the last look. Nobody waits while one reads its data."""
        new = {
            name: connection
            for name, connection in self._online().items()
            if seated.get(name) != connection[0] and connection not in self._called
        }
        if new:
            self._called |= set(new.values())
            nodes = {name: node for name, (node, _) in new.items()}
            threading.Thread(target=self._call_late, args=(nodes, setup), daemon=True).start()
        return [self._late.get() for _ in range(self._late.qsize())]

    def call_online(self, setup: Setup, names: Collection[str]) -> Registrations:
        """Of those among `names` who are there. Nobody is waited for, and no fault stops the run."""
        online = {name: own for name, own in self._online().items() if name in names}
        self._called |= set(online.values())
        return self._call_leniently({name: node for name, (node, _) in online.items()}, setup)

    def nodes_of(self, names: Collection[str]) -> dict[str, int]:
        """Of those among `names` who are online."""
        return {name: node for name, (node, _) in self._online().items() if name in names}

    def registered(self) -> list[str]:
        return list(self._folder.registry().clients)

    def _call_late(self, nodes: dict[str, int], setup: Setup) -> None:
        with suppress(KeyboardInterrupt):  # the run is stopping
            self._late.put(self._call_leniently(nodes, setup))

    def _call_leniently(self, nodes: Mapping[str, int], setup: Setup) -> Registrations:
        roll, faults = self._interview(nodes, setup)
        for name, fault in faults.items():
            log.warning("%s cannot join: %s", printable(name), printable(str(fault)))
        return roll

    def _gather(self, expected: list[str]) -> dict[str, tuple[int, str]]:
        give_up, announced = time.monotonic() + self._wait, False
        while True:
            online = {name: node for name, node in self._online().items() if name in expected}
            if len(online) == len(expected) or time.monotonic() >= give_up:
                return online
            if not announced:
                absent = name_some(name for name in expected if name not in online)
                log.info("Waiting up to %g s (engine.wait) for %s", self._wait, absent)
                announced = True
            time.sleep(0.2)

    def _online(self) -> dict[str, tuple[int, str]]:
        """By the name registered for its key: each node, and when it connected."""
        names = {key.encode(): name for name, key in self._folder.registry().clients.items()}
        return {
            names[node.public_key]: (node.node_id, node.last_activated_at)
            for node in self._grid.get_nodes()
            if node.public_key in names
        }

    def _interview(
        self, nodes: Mapping[str, int], setup: Setup
    ) -> tuple[Registrations, dict[str, Exception]]:
        faults: dict[str, Exception] = {}
        hellos = self._ask(nodes, MessageType.HELLO, "", Hello, faults)
        for name, hello in hellos.items():
            if hello.version != __version__:
                faults[name] = UserError(
                    f"it runs sarto {hello.version[:40]} and the server runs {__version__}. "
                    "Install the same version on both."
                )
        able = {name: nodes[name] for name in hellos if name not in faults}
        present = self._ask(able, MessageType.REGISTER, setup.model_dump_json(), ClientInfo, faults)
        for name, presence in present.items():
            if presence.name != name:
                faults[name] = UserError(
                    f"the node with this client's key calls itself {presence.name[:80]}. "
                    "Start it with the kit that was made for that key."
                )
        names = in_name_order(name for name in present if name not in faults)
        return Registrations.of({nodes[name]: present[name] for name in names}), faults

    def _ask(
        self,
        nodes: Mapping[str, int],
        kind: MessageType,
        setup: str,
        expected: type[Header],
        faults: dict[str, Exception],
    ) -> dict[str, Header]:
        names, answers = {node: name for name, node in nodes.items()}, {}
        messages = [Message(pack(Request(), setup=setup), node, kind.value) for node in names]
        for reply in exchange(self._grid, messages, deadline=None):
            name = names[reply.metadata.src_node_id]
            if reply.has_error():
                faults[name] = RunError(f"it failed at the roll call: {error_summary(reply)}")
                continue
            try:
                answers[name] = read_header(reply.content, expected)
            except Refusal as refusal:
                faults[name] = UserError(str(refusal))
            except MalformedMessage as fault:
                faults[name] = RunError(f"it sent {fault}")
        return answers
