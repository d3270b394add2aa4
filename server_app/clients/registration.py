"""Finds out which client each node is, and what rows it has."""

import logging
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from flwr.serverapp import Grid

from sarto_core import __version__
from sarto_core.config import Config, with_settings
from sarto_core.config.secure import is_secure
from sarto_core.data.alignment import common_cuts
from sarto_core.data.merging.schemas import lone_texts
from sarto_core.data.schema import Summary
from sarto_core.errors import RunError, UserError
from sarto_core.names import in_name_order, name_some
from sarto_core.protocol.messages import (
    ClientInfo,
    Header,
    Hello,
    MessageType,
    Request,
    Setup,
    pack,
)
from sarto_core.waiting import wait_until
from server_app.transport.exchange import ask, exchange
from server_app.transport.ray_nodes import require_shared_files, spans_machines
from strategies.runtime.key_exchange import Result, Steps
from strategies.runtime.replies import Cause, Replies

log = logging.getLogger("sarto")
_START_UP_SECONDS = 300


@dataclass(frozen=True)
class Registrations:
    """The clients that answered, by name."""

    summaries: dict[str, Summary]
    """In name order."""
    nodes: dict[str, int]
    max_widths: dict[str, float]

    @classmethod
    def of(cls, infos: Mapping[int, ClientInfo]) -> Self:
        """Arrange what each node said by the name that it gave."""
        nodes: dict[str, int] = {}
        for node, info in infos.items():
            if nodes.setdefault(info.name, node) != node:
                raise UserError(f"Two nodes say that they are {info.name}. Rename one.")
            info.summary.warnings.extend(info.notes)
        summaries = {name: infos[nodes[name]].summary for name in in_name_order(nodes)}
        return cls(summaries, nodes, {info.name: info.max_width for info in infos.values()})


class Clients:
    """Registers the nodes of a simulation, which are all there from its start to its end."""

    may_be_absent = False

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.exchanges = 0
        """The round trips that `count`, registration and the schema's statistics have taken."""
        self.refused: dict[str, str] = {}
        """The clients that are there and cannot take part, each with the reason."""

    def setup_for(self, config: Config) -> Setup:
        """Return the setup of a run that starts or is resumed now."""
        return Setup(start=uuid.uuid4().hex, config=config, secure=is_secure(config, None))

    def register(self, setup: Setup, members: Collection[str] | None = None) -> Registrations:
        """Ask every node who it is. A deployment asks only `members`, if they are given."""
        if spans_machines(setup.config):
            require_shared_files(setup.config)
        nodes, text = list(self.grid.get_node_ids()), setup.model_dump_json()
        return Registrations.of(self._ask_all(nodes, MessageType.REGISTER, text, ClientInfo))

    def register_first(self, setup: Setup) -> tuple[Registrations, Setup]:
        """Register for a new run: again, where that settles a text column or the cuts of a split."""
        found = self.register(setup)
        if texts := lone_texts(found.summaries, setup.config):
            log.info("The model reads the free text in %s, as with data.text.", name_some(texts))
            config = with_settings(setup.config, {"data.text": texts})
            found = self.register(setup := setup.model_copy(update={"config": config}))
        if cuts := common_cuts(found.summaries, setup.config):
            found = self.register(setup := setup.with_cuts(cuts))
        return found, setup

    def carry_out(self, steps: Steps[Result]) -> Result:
        """Make the round trips of something that comes before the rounds."""
        try:
            messages = next(steps)
            while True:
                self.exchanges += bool(messages)
                messages = steps.send(exchange(self.grid, messages, None))
        except StopIteration as end:
            return end.value

    def latecomers(self, setup: Setup, connected: Mapping[str, int]) -> list[Registrations]:
        """Return those who have registered since the last call."""
        return []

    def count(self) -> int:
        """Wait until every node is up, as they start beside the ServerApp, and count them."""
        (hello,) = self._ask_all(self._wait_for(1)[:1], MessageType.HELLO, "", Hello).values()
        if hello.version != __version__:
            raise UserError(
                f"The server runs sarto {__version__} and a node runs {hello.version}. "
                "Install the same version on both."
            )
        return len(self._wait_for(hello.nodes or 1))

    def _wait_for(self, count: int) -> list[int]:
        wait_until(lambda: len(list(self.grid.get_node_ids())) >= count, _START_UP_SECONDS)
        if len(nodes := list(self.grid.get_node_ids())) < count:
            raise RunError(
                f"{len(nodes)} of {count} nodes came up in {_START_UP_SECONDS} s. See Flower's log."
            )
        return nodes

    def _ask(
        self, nodes: Mapping[str, int], kind: MessageType, setup: str, expected: type[Header]
    ) -> Replies[Header]:
        contents = {name: pack(Request(), setup=setup) for name in nodes}
        self.exchanges += bool(nodes)
        return ask(self.grid, nodes, kind, contents, expected)

    def _ask_all(
        self, nodes: list[int], kind: MessageType, setup: str, expected: type[Header]
    ) -> dict[int, Header]:
        replies = self._ask({str(node): node for node in nodes}, kind, setup, expected)
        for fault in replies.faults.values():
            if fault.cause is Cause.REFUSED:
                raise UserError(fault.detail)
            raise RunError(f"At registration, a client {fault}")
        return {int(node): header for node, header in replies.headers.items()}
