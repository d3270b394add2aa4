"""Forms a federation from the clients that registered, and lets latecomers into it."""

import logging
from collections.abc import Collection, Mapping, Sequence

from sarto_core.config import Config
from sarto_core.data.alignment import agree_schemas
from sarto_core.data.merging.schemas import class_counts
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError, suggest
from sarto_core.names import in_name_order, name_some, printable
from sarto_core.runs.federation import Federation, Member
from server_app.clients.registration import Registrations
from strategies.runtime.registry import ClientRegistry

log = logging.getLogger("sarto")
NO_ROWS = "it has no training rows"


def form_federation(
    found: Registrations, config: Config, left_out: Mapping[str, str] | None = None
) -> Federation:
    """Agree on a schema among the clients that can train, but for those `left_out` with a reason."""
    left_out = left_out or {}
    summaries = {name: s for name, s in found.summaries.items() if name not in left_out}
    schemas, warnings, differences = agree_schemas(summaries, config)
    if (config.clients_per_round or 0) > (count := len(schemas) + len(left_out)):
        raise UserError(
            f"clients_per_round={config.clients_per_round} is more than the {count} clients. "
            "Lower it, or leave it out to take them all."
        )
    unknown = config.clients.keys() - found.summaries.keys()
    if unknown and config.engine.name != "deployment":  # a real site may still come later
        hint = suggest(min(unknown), found.summaries)
        raise UserError(f"clients.{min(unknown)}: there is no client of that name. {hint}")
    ordered = [(name, schemas[name]) for name in summaries if name in schemas]
    return Federation(
        data_schema=next(iter(schemas.values())),
        clients={name: new_member(found, name, schema) for name, schema in ordered},
        skipped={name: NO_ROWS for name in summaries if name not in schemas} | dict(left_out),
        warnings=warnings,
        differences=[printable(difference.text) for difference in differences],
        cuts=config.split.cuts,
    )


def new_member(found: Registrations, name: str, schema: Schema, joined: int = 0) -> Member:
    """Make the federation's record of a client that joins after `joined` rounds."""
    summary = found.summaries[name]
    return Member(
        rows=summary.rows,
        fingerprint=summary.fingerprint,
        labels=class_counts(summary, schema),
        max_width=found.max_widths.get(name, 1.0),
        joined=joined,
        data_schema=schema if schema.per_client else None,
    )


def with_members(
    federation: Federation, members: Mapping[str, Member], found: Registrations
) -> Federation:
    """Return the federation of `members`, with the device limits that they have now."""
    clients = {
        name: members[name].model_copy(update={"max_width": found.max_widths[name]})
        if name in found.max_widths
        else members[name]
        for name in in_name_order(members)
    }
    skipped = {name: why for name, why in federation.skipped.items() if name not in members}
    return federation.model_copy(update={"clients": clients, "skipped": skipped})


def fill_registry(registry: ClientRegistry, members: Mapping[str, Member]) -> None:
    """Make `members` the clients that the strategy sees."""
    registry.rows = {name: member.rows for name, member in members.items()}
    registry.max_widths = {name: member.max_width for name, member in members.items()}
    registry.labels = {name: member.labels for name, member in members.items() if member.labels}
    registry.schemas = {
        name: member.data_schema for name, member in members.items() if member.data_schema
    }


def changed_since(
    federation: Federation, found: Registrations, names: Collection[str]
) -> list[str]:
    """Return those of `names` whose rows are not the ones that the federation knows."""
    now = {name: s.fingerprint for name, s in found.summaries.items() if s.takes_part}
    before = {name: member.fingerprint for name, member in federation.clients.items()}
    everyone = before | now | found.nodes
    return [name for name in everyone if name in names and before.get(name) != now.get(name)]


def refuse_changes(changed: Sequence[str]) -> None:
    """Raise `UserError` if any client's rows have changed."""
    if changed:
        raise UserError(
            f"The data has changed since this run began, at {name_some(changed)}. "
            "Restore it to resume, or start a new run from this one with init=RUN."
        )


def admit_latecomers(
    federation: Federation, late: Registrations, played: int, closed: str | None
) -> tuple[Federation, dict[str, int], dict[str, str]]:
    """Add those of `late` who can train. Give their nodes, and why each other cannot.

    `closed` says why no new one may.
    """
    members, nodes, refused = dict(federation.clients), {}, {}
    if federation.data_schema.per_client:
        closed = "the others' models have no layer for it"
    for name, summary in late.summaries.items():
        why = None if name in members else closed
        if name in members and members[name].fingerprint != summary.fingerprint:
            why = "its data has changed since the run began"
        if why := why if summary.takes_part else NO_ROWS:
            log.warning("%s cannot join: %s.", printable(name), why)
            refused[name] = why
            continue
        members[name] = members.get(name) or new_member(late, name, federation.data_schema, played)
        nodes[name] = late.nodes[name]
        log.info("%s joins after round %d", printable(name), played)
    return with_members(federation, members, late), nodes, refused
