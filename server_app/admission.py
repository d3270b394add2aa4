"""Forms a federation from a roll call, checks that a resumed one is the same, seats latecomers."""

import logging
from collections.abc import Mapping

from sarto_core.config import Config
from sarto_core.data.agreement import class_counts, warnings_about
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError, suggest
from sarto_core.federation import Federation, Member
from sarto_core.names import in_name_order, name_some, printable
from server_app.roll_call import RollCall
from server_app.start import starting_schema
from strategies.roster import Roster

log = logging.getLogger("sarto")


def form_federation(roll: RollCall, config: Config) -> Federation:
    able = {name: summary for name, summary in roll.summaries.items() if summary.rows.train}
    skipped = {name: "it has no training rows" for name in roll.summaries if name not in able}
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
    schema = starting_schema(able, config)
    warnings = warnings_about(able, schema, config)
    if skipped:
        warnings.append(f"Skipped for having no training rows: {name_some(skipped)}.")
    members = {name: _member(roll, name, schema) for name in able}
    return Federation(encoding=schema, clients=members, skipped=skipped, warnings=warnings)


def check_unchanged(federation: Federation, roll: RollCall, *, all_present: bool = True) -> None:
    now = {name: s.fingerprint for name, s in roll.summaries.items() if s.rows.train}
    before = {name: member.fingerprint for name, member in federation.clients.items()}
    compared = before | now if all_present else roll.summaries
    if changed := [name for name in compared if before.get(name) != now.get(name)]:
        raise UserError(
            f"The data has changed since this run began, at {name_some(changed)}. "
            "Restore it to resume, or start a new run from this one with init=RUN."
        )


def seat(federation: Federation, roster: Roster, late: RollCall, played: int) -> Federation:
    """The federation with those of `late` who can train. They enter `roster` too."""
    members = dict(federation.clients)
    for name, summary in late.summaries.items():
        if name in members and members[name].fingerprint != summary.fingerprint:
            log.warning(
                "%s cannot join: its data has changed since the run began.", printable(name)
            )
        elif not summary.rows.train:
            log.warning("%s cannot join: it has no training rows.", printable(name))
        else:
            members[name] = members.get(name) or _member(late, name, federation.encoding, played)
            roster.nodes[name] = late.nodes[name]
            log.info("%s joins after round %d", printable(name), played)
    members = {name: members[name] for name in in_name_order(members)}
    members = with_present_limits(members, late)
    roster.rows = {name: member.rows for name, member in members.items()}
    roster.max_widths = {name: member.max_width for name, member in members.items()}
    skipped = {name: why for name, why in federation.skipped.items() if name not in members}
    return federation.model_copy(update={"clients": members, "skipped": skipped})


def with_present_limits(members: Mapping[str, Member], roll: RollCall) -> dict[str, Member]:
    """A site may come back with another `--max-width`."""
    return {
        name: member.model_copy(update={"max_width": roll.max_widths.get(name, member.max_width)})
        for name, member in members.items()
    }


def _member(roll: RollCall, name: str, schema: Schema, joined: int = 0) -> Member:
    summary = roll.summaries[name]
    return Member(
        rows=summary.rows,
        fingerprint=summary.fingerprint,
        labels=class_counts(summary, schema),
        max_width=roll.max_widths.get(name, 1.0),
        joined=joined,
    )
