"""Forms a federation from a roll call, checks that a resumed one is the same, seats latecomers."""

import logging
from collections.abc import Collection, Mapping, Sequence

from sarto_core.config import Config
from sarto_core.data.alignment import settle
from sarto_core.data.merging.schemas import class_counts, differences_among, reuse_schema
from sarto_core.data.schema import Schema, Summary
from sarto_core.errors import UserError, suggest
from sarto_core.names import in_name_order, name_some, printable
from sarto_core.runs.federation import Federation, Member
from server_app.clients.registration import Registrations
from strategies.runtime.registry import ClientRegistry

log = logging.getLogger("sarto")
_EMPTY, _WAITS = "it has no training rows", "it waits for a later batch"


def form_federation(roll: Registrations, config: Config) -> Federation:
    able = {name: summary for name, summary in roll.summaries.items() if summary.rows.train}
    skipped = {name: _EMPTY for name in roll.summaries if name not in able}
    if not able:
        raise UserError("No client has a training row. Check the data and the split settings.")
    if (config.clients_per_round or 0) > len(able):
        raise UserError(
            f"clients_per_round={config.clients_per_round} is more than the {len(able)} clients. "
            "Lower it, or leave it out to take them all."
        )
    # A real site may still come later.
    if config.engine.name != "deployment" and (
        lost := config.clients.keys() - roll.summaries.keys()
    ):
        hint = suggest(min(lost), roll.summaries)
        raise UserError(f"clients.{min(lost)}: there is no client of that name. {hint}")
    batch_of = _deal(list(able), config.onboarding.batches or ["rest"])
    waiting = [name for name in able if name not in batch_of]
    able = {name: able[name] for name in batch_of}
    schemas, warnings, differences = settle(able, config)
    if skipped:
        warnings.append(f"Skipped for having no training rows: {name_some(skipped)}.")
    if waiting:
        log.info("Left for `sarto onboard`: %s", name_some(waiting))
    members = {name: _member(roll, name, schemas[name], batch=batch_of[name]) for name in able}
    skipped |= dict.fromkeys(waiting, _WAITS)
    return Federation(
        encoding=next(iter(schemas.values())),
        clients=members,
        skipped=skipped,
        warnings=warnings,
        differences=[printable(difference.text) for difference in differences],
        cuts=config.split.cuts,
    )


def admit(federation: Federation, roll: Registrations, config: Config, played: int) -> Federation:
    """The federation with the batches that `config` has beyond it. Its encoding stays."""
    new = {name: s for name, s in roll.summaries.items() if name not in federation.clients}
    able = {name: summary for name, summary in new.items() if summary.rows.train}
    if not able:
        raise UserError(
            "There is no new client with training rows. Add files, and name them with data.path. "
            "For a public data set, leave some out at the start: partition.clients=20 "
            "onboarding.batches=[16]."
        )
    first = len(federation.batches)
    batch_of = _deal(list(able), (config.onboarding.batches or [])[first:], first)
    newcomers = {name: able[name] for name in batch_of}
    federation = _with_newcomers_tables(federation, newcomers, config)
    schema = federation.encoding
    members = federation.clients | {
        n: _member(roll, n, schema, played, b) for n, b in batch_of.items()
    }
    skipped = federation.skipped | {name: _WAITS if name in able else _EMPTY for name in new}
    return _with_members(federation.model_copy(update={"skipped": skipped}), members)


def _with_newcomers_tables(
    federation: Federation, newcomers: Mapping[str, Summary], config: Config
) -> Federation:
    """Newcomers may have other words or scales. What the members' models take stays as it is."""
    schema = federation.encoding
    texts = [printable(own.text) for own in differences_among(newcomers, config, schema)]
    for text in texts:
        log.warning("Warning: %s", text)
    adopted = reuse_schema(schema, newcomers, config)
    return federation.model_copy(
        update={
            "encoding": schema.model_copy(
                update={"inputs": adopted.inputs, "target": adopted.target}
            ),
            "warnings": [*texts, *federation.warnings],
            "differences": [*texts, *federation.differences],
        }
    )


def enrol(roster: ClientRegistry, federation: Federation, batch: int) -> None:
    """Make `roster` that of the federation during `batch`."""
    members = {name: m for name, m in federation.clients.items() if m.batch <= batch}
    roster.rows = {name: member.rows for name, member in members.items()}
    roster.max_widths = {name: member.max_width for name, member in members.items()}
    roster.labels = {name: member.labels for name, member in members.items() if member.labels}
    roster.encodings = {name: m.encoding for name, m in members.items() if m.encoding}
    roster.earlier = frozenset(name for name, member in members.items() if member.batch < batch)


def changed_since(federation: Federation, roll: Registrations, names: Collection[str]) -> list[str]:
    now = {name: s.fingerprint for name, s in roll.summaries.items() if s.rows.train}
    before = {name: member.fingerprint for name, member in federation.clients.items()}
    return [
        name
        for name in before | now | roll.nodes
        if name in names and before.get(name) != now.get(name)
    ]


def check_unchanged(
    federation: Federation, roll: Registrations, *, all_present: bool = True
) -> None:
    compared = {*roll.summaries, *(federation.clients if all_present else ())}
    refuse_changes(changed_since(federation, roll, compared))


def refuse_changes(changed: Sequence[str]) -> None:
    if changed:
        raise UserError(
            f"The data has changed since this run began, at {name_some(changed)}. "
            "Restore it to resume, or start a new run from this one with init=RUN."
        )


def seat(
    federation: Federation,
    roster: ClientRegistry,
    late: Registrations,
    played: int,
    batch: int | None = None,
) -> Federation:
    """The federation with those of `late` who can train. They enter `roster` too.

    During a `batch`, only members come back: anyone else waits for `sarto onboard`.
    """
    members = dict(federation.clients)
    for name, summary in late.summaries.items():
        if name in members and members[name].fingerprint != summary.fingerprint:
            log.warning(
                "%s cannot join: its data has changed since the run began.", printable(name)
            )
        elif not summary.rows.train:
            log.warning("%s cannot join: it has no training rows.", printable(name))
        elif name not in members and federation.encoding.per_client:
            log.warning("%s cannot join: the others' models have no layer for it.", printable(name))
        elif name not in members and batch is not None:
            log.info("%s waits for `sarto onboard`", printable(name))
        else:
            members[name] = members.get(name) or _member(late, name, federation.encoding, played)
            roster.nodes[name] = late.nodes[name]
            log.info("%s joins after round %d", printable(name), played)
    federation = _with_members(federation, with_present_limits(members, late))
    enrol(roster, federation, batch or 0)
    return federation


def with_present_limits(members: Mapping[str, Member], roll: Registrations) -> dict[str, Member]:
    """A site may come back with another `--max-width`."""
    return {
        name: member.model_copy(update={"max_width": roll.max_widths.get(name, member.max_width)})
        for name, member in members.items()
    }


def _deal(names: list[str], sizes: Sequence[int | str], first: int = 0) -> dict[str, int]:
    """Each client's batch, in name order. Any that are left over have none."""
    batch_of: dict[str, int] = {}
    for batch, size in enumerate(sizes, first):
        left = names[len(batch_of) :]
        if len(left) < (size if isinstance(size, int) else 1):
            raise UserError(
                f"onboarding.batches=[{','.join(map(str, sizes))}] needs more than the {len(names)} "
                "clients that are there to train. Make the batches smaller, or add clients."
            )
        batch_of |= dict.fromkeys(left[:size] if isinstance(size, int) else left, batch)
    return batch_of


def _with_members(federation: Federation, members: Mapping[str, Member]) -> Federation:
    skipped = {name: why for name, why in federation.skipped.items() if name not in members}
    clients = {name: members[name] for name in in_name_order(members)}
    return federation.model_copy(update={"clients": clients, "skipped": skipped})


def _member(
    roll: Registrations, name: str, schema: Schema, joined: int = 0, batch: int = 0
) -> Member:
    summary = roll.summaries[name]
    return Member(
        rows=summary.rows,
        fingerprint=summary.fingerprint,
        labels=class_counts(summary, schema),
        max_width=roll.max_widths.get(name, 1.0),
        joined=joined,
        batch=batch,
        encoding=schema if schema.per_client else None,
    )
