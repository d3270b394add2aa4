"""Gets a new schema its means and deviations: as a sum, and with a referee if that is masked."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.app import Message

from sarto_core.bundle import Bundle
from sarto_core.data.merging import ranges
from sarto_core.data.merging.referee import has_moments, with_common_scales
from sarto_core.data.merging.statistics import TERMS, are_summed, columns_to_sum, with_totals
from sarto_core.data.schema import Schema
from sarto_core.errors import RunError
from sarto_core.masking.packing import Precision
from sarto_core.names import name_some
from sarto_core.protocol.messages import (
    Contribution,
    MalformedMessage,
    MessageType,
    ScalesReply,
    ScalesRequest,
    Setup,
    read_payload,
)
from sarto_core.runs.federation import Federation
from server_app.clients.registration import Clients, Registrations
from strategies.runtime.exchanges import screen
from strategies.runtime.key_exchange import KeyExchange, Steps
from strategies.runtime.registry import ClientRegistry
from strategies.runtime.replies import Cause, Replies
from strategies.runtime.secure_sums import SecureSums, SumPlan


def with_scales(
    clients: Clients, setup: Setup, found: Registrations, earlier: Schema | None
) -> Registrations:
    """Return the registrations with the common moments in place of those that masking keeps back."""
    names = [name for name, summary in found.summaries.items() if has_moments(summary)]
    if not (setup.secure and names):
        return found
    answer = clients.carry_out(_refereed(registry_of(setup, found), names, earlier))
    summaries = {n: with_common_scales(s, n, answer.scales) for n, s in found.summaries.items()}
    return replace(found, summaries=summaries)


def summed_schema(
    clients: Clients, setup: Setup, found: Registrations, draft: Federation
) -> Schema:
    """Return the federation's schema, with the exact statistics of those who answer."""
    summaries = {n: found.summaries[n] for n in draft.clients if found.summaries[n].rows.train}
    config, schema = setup.config, draft.data_schema

    def summed(asked: Bundle, group: str, **example: np.ndarray) -> dict[str, np.ndarray]:
        payloads, registry = dict.fromkeys(summaries, asked), registry_of(setup, found)
        return clients.carry_out(add_up(registry, setup, payloads, Bundle({group: example})))[1]

    if columns := columns_to_sum(schema, summaries, config):
        asked = Bundle(values={"columns": [column.model_dump() for column in columns]})
        totals = summed(asked, "columns", terms=np.zeros((len(columns), TERMS)))
        return with_totals(schema, columns, totals["terms"])
    ends = ranges.ranges_of(getattr(config.data, "declared", None))
    # `sarto check` at real sites is no run, and is not worth their budget.
    checking = config.private and config.engine.name == "deployment" and not setup.run
    if not ends or not are_summed(config) or config.init or checking:
        return schema
    terms = np.zeros((len(ends), ranges.TERMS))
    totals = summed(Bundle(), "ranges", terms=terms, variance=np.zeros(()))
    noise = abs(float(totals["variance"])) ** 0.5
    return ranges.with_range_totals(schema, ends, totals["terms"], noise)


def registry_of(
    setup: Setup, found: Registrations, among: Collection[str] | None = None
) -> ClientRegistry:
    """Return what addresses the clients that have registered, before there is a federation."""
    rows = {
        n: summary.rows for n, summary in found.summaries.items() if among is None or n in among
    }
    return ClientRegistry(setup.model_dump_json(), rows, found.nodes, secure=setup.secure)


def _refereed(
    registry: ClientRegistry, names: list[str], earlier: Schema | None
) -> Steps[ScalesReply]:
    """The referee is the first client by name."""

    def ask(requests: Mapping[str, ScalesRequest]) -> Steps[Replies[ScalesReply]]:
        messages = [registry.message(n, MessageType.SCALES, one) for n, one in requests.items()]
        replies = registry.collect(requests, (yield messages), ScalesReply)
        for name, fault in replies.faults.items():
            if fault.detail or name == referee:  # one that has only gone is not compared
                raise fault.error(name)
        return replies

    keys = KeyExchange(registry, None)
    yield from keys.identify(names)
    if not (present := [name for name in names if name in keys.identities]):
        raise RunError(f"{name_some(names)} left just after registering. Start the run again.")
    referee, *others = present
    to_referee = ScalesRequest(referee=referee, identities={referee: keys.identities[referee]})
    replies = yield from ask(dict.fromkeys(others, to_referee))
    request = ScalesRequest(
        referee=referee,
        identities={name: keys.identities[name] for name in others},
        sealed={name: reply.sealed for name, reply in replies.headers.items() if reply.sealed},
        earlier=earlier,
    )
    return (yield from ask({referee: request})).headers[referee]


def add_up(
    registry: ClientRegistry,
    setup: Setup,
    payloads: Mapping[str, Bundle],
    example: Bundle,
    kind: MessageType = MessageType.STATISTICS,
    precision: Precision = Precision.ANY_UNIT,
) -> Steps[tuple[list[str], dict[str, np.ndarray]]]:
    """Sum one group of terms outside the rounds. Return whose terms are in it, and the sum."""

    def messages(fields: Mapping[str, Mapping[str, Any]]) -> list[Message]:
        return registry.address(kind, payloads, None, fields)[0]

    def read(arrived: Iterable[Message]) -> Replies[Contribution]:
        replies = registry.collect(payloads, arrived, Contribution)
        for name, fault in replies.faults.items():
            if fault.cause is Cause.REFUSED and kind is not MessageType.STATISTICS:
                raise fault.error(name)
        replies.require_quorum(setup.config, "The columns' statistics")
        return replies

    ((group, zeros),) = example.tensors.items()
    total, names = {key: term.astype(float) for key, term in zeros.items()}, []
    if setup.secure:
        plan = SumPlan([list(payloads)], messages, read, lambda _: example, last=True)
        opened = yield from SecureSums(registry, None, precision).add_up(plan)
        return next(((among, sums.tensors[group]) for among, sums in opened.sums), ([], total))
    replies = read((yield messages({})))
    for name in [name for name, header in replies.headers.items() if header.declined is None]:
        try:
            terms = screen(read_payload(replies.contents[name]), example.tensors)
        except MalformedMessage as error:
            replies.reject(name, error)
        else:
            total = {key: total[key] + term for key, term in terms.tensors[group].items()}
            names.append(name)
    replies.require_quorum(setup.config, "The columns' statistics")
    return names, total
