"""Asks the clients for the sum from which a new schema gets its means and deviations."""

import numpy as np

from sarto_core.bundle import Bundle
from sarto_core.data.merging.statistics import TERMS, columns_to_sum, with_totals
from sarto_core.data.schema import Schema
from sarto_core.protocol.messages import (
    MalformedMessage,
    MessageType,
    Request,
    Setup,
    Statistics,
    encode,
    pack,
    read_payload,
)
from sarto_core.runs.federation import Federation
from server_app.clients.registration import Clients, Registrations
from server_app.transport.exchange import ask
from strategies.runtime.exchanges import screen
from strategies.runtime.total import Total


def summed_schema(
    clients: Clients, setup: Setup, found: Registrations, draft: Federation
) -> Schema:
    """Return the federation's schema, with the exact statistics of those who answer."""
    summaries = {name: found.summaries[name] for name in draft.clients}
    if not (columns := columns_to_sum(draft.data_schema, summaries, setup.config)):
        return draft.data_schema
    payload = encode(Bundle(values={"columns": [column.model_dump() for column in columns]}))
    text, example = setup.model_dump_json(), {"columns": {"terms": np.zeros((len(columns), TERMS))}}
    contents = {name: pack(Request(), payload, text) for name in summaries}
    replies = ask(clients.grid, found.nodes, MessageType.STATISTICS, contents, Statistics)
    total, clients.exchanges = Total(), clients.exchanges + 1
    for name, content in list(replies.contents.items()):
        try:
            total.add(name, screen(read_payload(content), example), {"columns": 1}, example, {})
        except MalformedMessage as error:
            replies.reject(name, error)
    replies.require_quorum(setup.config, "The schema's statistics")
    return with_totals(draft.data_schema, columns, total.sum("columns")["terms"])
