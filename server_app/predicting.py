"""Carries a method's queries to the live sites, for a prediction that needs more than one of them."""

import uuid
from collections.abc import Mapping
from functools import partial
from typing import Any

from flwr.serverapp import Grid

from sarto_core.bundle import Bundle
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.types import Deployed
from sarto_core.protocol.messages import (
    MalformedMessage,
    MessageType,
    Query,
    Setup,
    encode,
    pack,
    read_payload,
)
from sarto_core.runs.federation import Federation, name_at_sites
from sarto_core.runs.folder import RunFolder
from server_app.clients.remote import RemoteClients
from server_app.transport.exchange import ask


def ask_sites(grid: Grid, run: RunFolder, client: str, file: str) -> dict[str, Any]:
    """Have the run's strategy query the live sites for a client's predictions of its `file`."""
    config, federation = run.config(), Federation.load(run)
    assert isinstance(config.engine, Deployed)
    setup = Setup(start=uuid.uuid4().hex, config=config, run=name_at_sites(run))
    nodes = RemoteClients(grid, config.engine).nodes_of(federation.clients)
    strategy = AlgorithmFile.named(config.algorithm.name).load("strategy")
    return strategy.predict_at_sites(federation, client, partial(_ask, grid, setup, nodes, file))


def _ask(
    grid: Grid,
    setup: Setup,
    nodes: dict[str, int],
    file: str,
    name: str,
    sent: Mapping[str, Bundle],
) -> dict[str, Bundle | Exception]:
    query, text = Query(name=name, file=file), setup.model_dump_json()
    contents = {site: pack(query, encode(payload), text) for site, payload in sent.items()}
    replies = ask(grid, nodes, MessageType.QUERY, contents, Query, setup.config.deadline)
    answers: dict[str, Bundle | Exception] = {}
    for site, content in list(replies.contents.items()):
        try:
            answers[site] = read_payload(content)
        except MalformedMessage as error:
            replies.reject(site, error)
    return answers | {site: fault.error(site) for site, fault in replies.faults.items()}
