"""Registers the clients of a deployment, where a key says who a node is and clients arrive late."""

import logging
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from queue import SimpleQueue

from flwr.serverapp import Grid

from sarto_core import __version__
from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.auto import WITHOUT_HISTOGRAMS, for_networks
from sarto_core.config.compose import chosen_anew
from sarto_core.config.secure import is_secure, shows_single_updates
from sarto_core.config.types import Deployed
from sarto_core.errors import RunError, UserError
from sarto_core.names import in_name_order, name_some, printable
from sarto_core.protocol.messages import ClientInfo, Hello, MessageType, Refusal, Setup
from sarto_core.report.progress import Standing, State
from sarto_core.runs.deployment import DeploymentFolder
from sarto_core.waiting import wait_until
from server_app.clients.registration import Clients, Registrations
from server_app.transport.remote_grid import RemoteGrid
from strategies.runtime.replies import Cause, Fault, quorum_of

log = logging.getLogger("sarto")

_LONGEST_PAUSE = 10.0

Connection = tuple[int, str]
"""A node's id, and when it connected."""


class RemoteClients(Clients):
    """The clients whose keys are in a deployment's folder."""

    may_be_absent = True
    grid: RemoteGrid

    def __init__(self, grid: Grid, engine: Deployed) -> None:
        super().__init__(grid)
        self._wait, self._folder = engine.wait, DeploymentFolder.open(engine.dir)
        self._asked: set[Connection] = set()
        self._late: SimpleQueue[Registrations] = SimpleQueue()
        self._withholding: set[str] = set()
        self._unapproved: dict[str, Fault] = {}

    def setup_for(self, config: Config) -> Setup:
        count = len(self.names())
        known = {"clients": count, "secure": is_secure(config, count)}
        return super().setup_for(config).model_copy(update=known)

    def register_first(self, setup: Setup) -> tuple[Registrations, Setup]:
        """Register for a new run. `algorithm=auto` turns to what the sites can send."""
        masked = not shows_single_updates(setup.config, setup.secure, setup.clients)
        histograms = "trees" in AlgorithmFile.named(setup.config.algorithm.name).parts
        if histograms and not masked and (config := chosen_anew(setup.config, WITHOUT_HISTOGRAMS)):
            log.info(
                "algorithm=auto chose %s, since trees need sums that hide each of three or more clients.",
                config.algorithm.name,
            )
            setup = setup.model_copy(update={"config": config})
        try:
            return super().register_first(setup)
        except UserError:
            config = chosen_anew(setup.config, for_networks())
            if not self._withholding or self._unapproved or config is None:
                raise
        log.info(
            "algorithm=auto chose %s, since labels or scores must stay at %s.",
            *(config.algorithm.name, name_some(in_name_order(self._withholding))),
        )
        return super().register_first(setup.model_copy(update={"config": config}))

    def register(self, setup: Setup, members: Collection[str] | None = None) -> Registrations:
        expected = in_name_order(
            name for name in self.names() if members is None or name in members
        )
        if not expected:
            raise UserError(
                f"{self._folder.path} has no client to train with. "
                f"Add one: sarto deploy add {self._folder.path} NAME"
            )
        if absent := [name for name in expected if name not in self._online(expected)]:
            log.info("Waiting up to %g s (engine.wait) for %s", self._wait, name_some(absent))
            wait_until(lambda: len(self._online(expected)) == len(expected), self._wait, 0.2)
        found = Registrations.of(self._register_patiently(expected, setup))
        if absent := [name for name in expected if name not in found.nodes]:
            if len(found.nodes) < (needed := quorum_of(setup.config.quorum, len(expected))):
                if self._unapproved:
                    raise UserError(
                        f"{_who_and_why(self._unapproved)} Have `sarto approve --dir DIR` run "
                        "there, and start this again."
                    )
                raise RunError(
                    f"{len(found.nodes)} of {len(expected)} clients are online, and "
                    f"quorum={setup.config.quorum:g} needs {needed}. Start `sarto join` at "
                    f"{name_some(absent)}, or raise engine.wait."
                )
            if self._unapproved:
                log.warning("%s", _who_and_why(self._unapproved))
            log.warning("Starting without %s. A client may still join.", name_some(absent))
        return found

    def latecomers(self, setup: Setup, connected: Mapping[str, int]) -> list[Registrations]:
        """Return those who have registered since the last call. Nobody waits while one reads data."""
        new = {
            name: connection
            for name, connection in self._online(self.names()).items()
            if connected.get(name) != connection[0] and connection not in self._asked
        }
        if new:
            self._asked |= set(new.values())
            threading.Thread(target=self._register_late, args=(new, setup), daemon=True).start()
        return [self._late.get() for _ in range(self._late.qsize())]

    def register_online(self, setup: Setup, names: Collection[str]) -> Registrations:
        """Register those of `names` who are there. Nobody is waited for, and no fault stops the run."""
        return self._register_leniently(self._online(names), setup)

    def nodes_of(self, names: Collection[str]) -> dict[str, int]:
        """Return the nodes of those of `names` who are online."""
        return {name: node for name, (node, _) in self._online(names).items()}

    def names(self) -> list[str]:
        """Return the names of all who have a key."""
        return list(self._folder.registry().clients)

    def standings(self) -> dict[str, Standing]:
        """Say how each client stood when the grid last looked."""
        registry, waiting = self._folder.registry(), dict(self._unapproved)
        nodes = {node.public_key.decode(): node.node_id for node in self.grid.online.values()}
        found = dict.fromkeys(
            registry.revoked.values(), Standing(State.REFUSED, "Its key is revoked.")
        )
        for name, key in registry.clients.items():
            if name in waiting and waiting[name].cause is Cause.WAITING:
                found[name] = Standing(State.WAITING, f"It {waiting[name]}")
            elif name in self.refused:
                found[name] = Standing(State.REFUSED, self.refused[name])
            elif key not in nodes:
                found[name] = Standing(State.OFFLINE)
            else:
                found[name] = Standing(State.LATE if nodes[key] in self.grid.late else State.ONLINE)
        return {name: found[name] for name in in_name_order(found)}

    def _online(self, names: Collection[str]) -> dict[str, Connection]:
        keys = self._folder.registry().clients
        by_key = {keys[name].encode(): name for name in names if name in keys}
        return {
            by_key[node.public_key]: (node.node_id, node.last_activated_at)
            for node in self.grid.get_nodes()
            if node.public_key in by_key
        }

    def _register_patiently(self, names: Collection[str], setup: Setup) -> dict[int, ClientInfo]:
        """Sites that wait for their operator's approval are asked again, for up to `engine.wait`."""
        infos: dict[int, ClientInfo] = {}
        began, said = time.monotonic(), False
        while names:
            new, faults = self._register(self._online(names), setup)
            if wrong := in_name_order(name for name in faults if name not in self._unapproved):
                self._unapproved.clear()
                error, also = faults[wrong[0]].error(wrong[0]), name_some(wrong[1:])
                raise type(error)(f"{error} (Also at fault: {also}.)") if also else error
            infos, waited = infos | new, time.monotonic() - began
            waiting = {name: f for name, f in faults.items() if f.cause is Cause.WAITING}
            if names := list(waiting) if waited < self._wait else []:
                if not said:
                    log.info(
                        "%s Waiting up to %g s (engine.wait).", _who_and_why(waiting), self._wait
                    )
                said = True
                self.grid.get_nodes()  # so that the page of progress shows who waits
                time.sleep(min(1 + waited / 10, _LONGEST_PAUSE, self._wait - waited))
        return infos

    def _register_late(self, online: Mapping[str, Connection], setup: Setup) -> None:
        with suppress(KeyboardInterrupt):  # the run is stopping
            self._late.put(self._register_leniently(online, setup))

    def _register_leniently(self, online: Mapping[str, Connection], setup: Setup) -> Registrations:
        known = set(self._unapproved)
        infos, faults = self._register(online, setup)
        for name, fault in faults.items():
            if name not in known or name not in self._unapproved:
                why = f"it {fault}" if name in self._unapproved else fault.detail
                log.warning("%s cannot join: %s", printable(name), printable(why))
        return Registrations.of(infos)

    def _register(
        self, online: Mapping[str, Connection], setup: Setup
    ) -> tuple[dict[int, ClientInfo], dict[str, Fault]]:
        """A node that has gone silent counts as absent, and not as at fault."""
        self._asked |= set(online.values())
        nodes = {name: node for name, (node, _) in online.items()}
        hellos = self._ask(nodes, MessageType.HELLO, "", Hello)
        for name, hello in list(hellos.headers.items()):
            if hello.version != __version__:
                versions = f"it runs sarto {hello.version[:40]} and the server runs {__version__}."
                hellos.reject(name, Refusal(f"{versions} Install the same version on both."))
        self._withholding |= {name for name, hello in hellos.headers.items() if hello.withholds}
        nodes = {name: nodes[name] for name in hellos.headers}
        infos = self._ask(nodes, MessageType.REGISTER, setup.model_dump_json(), ClientInfo)
        for name, info in list(infos.headers.items()):
            if info.name != name:
                claim = f"the node with this client's key calls itself {info.name[:80]}."
                infos.reject(name, Refusal(f"{claim} Start it with the kit made for that key."))
        faults = {name: f for name, f in (hellos.faults | infos.faults).items() if f.detail}
        unapproved = {n: f for n, f in faults.items() if f.cause in (Cause.WAITING, Cause.DECLINED)}
        self._unapproved = {
            n: f for n, f in self._unapproved.items() if n not in online
        } | unapproved
        self.refused = {n: why for n, why in self.refused.items() if n not in online} | {
            name: fault.detail for name, fault in faults.items()
        }
        self._folder.note_waiting({name: printable(str(f)) for name, f in self._unapproved.items()})
        # They are asked again before the next round, since an operator may approve at any time.
        self._asked -= {online[name] for name, f in faults.items() if f.cause is Cause.WAITING}
        return {nodes[name]: info for name, info in infos.headers.items()}, faults


def _who_and_why(faults: Mapping[str, Fault]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name in in_name_order(faults):
        by_reason.setdefault(str(faults[name]), []).append(name)
    return printable(
        " ".join(
            f"{'Each of' if names[1:] else 'Client'} {name_some(names)} {reason}"
            for reason, names in by_reason.items()
        )
    )
