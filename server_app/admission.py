"""Forms a federation from a roll call, or checks that a resumed one is still the same."""

from sarto_core.config import Config
from sarto_core.errors import UserError
from sarto_core.federation import Federation, Member
from sarto_core.names import name_some
from server_app.roll_call import RollCall
from server_app.start import starting_schema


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
    warnings = list(dict.fromkeys(text for own in able.values() for text in own.warnings))
    if skipped:
        warnings.append(f"Skipped for having no training rows: {name_some(skipped)}.")
    members = {
        name: Member(rows=summary.rows, fingerprint=summary.fingerprint, labels=summary.labels)
        for name, summary in able.items()
    }
    return Federation(
        encoding=starting_schema(able, config), clients=members, skipped=skipped, warnings=warnings
    )


def check_unchanged(federation: Federation, roll: RollCall) -> None:
    now = {name: s.fingerprint for name, s in roll.summaries.items() if s.rows.train}
    before = {name: member.fingerprint for name, member in federation.clients.items()}
    if changed := [name for name in before | now if before.get(name) != now.get(name)]:
        raise UserError(
            f"The data has changed since this run began, at {name_some(changed)}. "
            "Restore it to resume, or start a new run from this one with init=RUN."
        )
