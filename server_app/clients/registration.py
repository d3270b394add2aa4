"""Finds out which client each node is, and what rows it has."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

from flwr.app import Message
from flwr.serverapp import Grid

from sarto_core import __version__
from sarto_core.data.alignment import common_cuts
from sarto_core.data.schema import Summary
from sarto_core.errors import RunError, UserError
from sarto_core.names import in_name_order
from sarto_core.protocol.messages import (
    ClientInfo,
    Header,
    Hello,
    MessageType,
    Request,
    Setup,
    pack,
    read_header,
)
from server_app.transport.exchange import exchange
from server_app.transport.ray_nodes import require_shared_files, spans_machines
from strategies.runtime.registry import error_summary

log = logging.getLogger("sarto")
_START_UP_SECONDS = 300


@dataclass(frozen=True)
class Registrations:
    summaries: dict[str, Summary]
    """In name order."""
    nodes: dict[str, int]
    max_widths: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, present: Mapping[int, ClientInfo]) -> Self:
        nodes: dict[str, int] = {}
        for node, presence in present.items():
            if nodes.setdefault(presence.name, node) != node:
                raise UserError(f"Two nodes say that they are {presence.name}. Rename one.")
        summaries = {name: present[nodes[name]].summary for name in in_name_order(nodes)}
        return cls(summaries, nodes, {own.name: own.max_width for own in present.values()})


def count_nodes(grid: Grid) -> int:
    """Wait until every node of a simulation is up. They register while the ServerApp starts."""
    first = _wait_for_nodes(grid, 1)[0]
    hello = _ask(grid, [first], MessageType.HELLO, "", Hello)[first]
    if hello.version != __version__:
        raise UserError(
            f"The server runs sarto {__version__} and a node runs {hello.version}. "
            "Install the same version on both."
        )
    return len(_wait_for_nodes(grid, hello.nodes or 1))


def register_clients(grid: Grid, setup: Setup) -> Registrations:
    if spans_machines(setup.config):
        require_shared_files(setup.config)
    nodes = list(grid.get_node_ids())
    return Registrations.of(
        _ask(grid, nodes, MessageType.REGISTER, setup.model_dump_json(), ClientInfo)
    )


def register_with_cuts(
    call: Callable[[Setup], Registrations], setup: Setup
) -> tuple[Registrations, Setup]:
    """Where clients must split their rows at the same cuts, it is called again with those."""
    roll = call(setup)
    if cuts := common_cuts(roll.summaries, setup.config):
        roll = call(setup := setup.with_cuts(cuts))
    return roll, setup


def _wait_for_nodes(grid: Grid, count: int) -> list[int]:
    give_up = time.monotonic() + _START_UP_SECONDS
    while len(nodes := list(grid.get_node_ids())) < count:
        if time.monotonic() > give_up:
            raise RunError(
                f"{len(nodes)} of {count} nodes came up in {_START_UP_SECONDS} s. See Flower's log."
            )
        time.sleep(0.1)
    return nodes


def _ask(
    grid: Grid, nodes: list[int], kind: MessageType, setup: str, expected: type[Header]
) -> dict[int, Header]:
    messages = [Message(pack(Request(), setup=setup), node, kind.value) for node in nodes]
    answers = {}
    for reply in exchange(grid, messages, deadline=None):
        if reply.has_error():
            log.debug("%s", reply.error.reason)
            raise RunError(f"A client failed at the roll call: {error_summary(reply)}")
        answers[reply.metadata.src_node_id] = read_header(reply.content, expected)
    return answers
