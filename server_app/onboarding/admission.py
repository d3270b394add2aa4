"""Assigns clients to waves, and finds them again when a run with waves is resumed or extended."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sarto_core.bundle import Bundle
from sarto_core.config import Config
from sarto_core.data.merging.schemas import adopt_schema, differences_among
from sarto_core.errors import UserError
from sarto_core.names import name_some, printable
from sarto_core.protocol.messages import Setup
from sarto_core.runs.federation import Federation, Member
from sarto_core.runs.folder import RunFolder
from server_app.checkpoints import Totals
from server_app.clients import admission
from server_app.clients.registration import Clients, Registrations
from server_app.clients.remote import RemoteClients
from server_app.clients.statistics import with_scales

log = logging.getLogger("sarto")
WAITS = "it waits for `sarto onboard`"


def form_in_waves(found: Registrations, config: Config) -> Federation:
    """Make a new run's federation of the clients that `onboarding.batches` has room for."""
    able = [name for name, summary in found.summaries.items() if summary.takes_part]
    wave_of = _assign(able, config.onboarding.batches or [], 0) if able else {}
    if waiting := [name for name in able if name not in wave_of]:
        log.info("Left for `sarto onboard`: %s", name_some(waiting))
    federation = admission.form_federation(found, config, dict.fromkeys(waiting, WAITS))
    return admission.with_members(federation, _in_waves(federation.clients, wave_of), found)


def reconnect_waves(
    clients: Clients, folder: RunFolder, setup: Setup, federation: Federation
) -> tuple[Federation, Registrations]:
    """Register the clients again, and admit any new waves. Those whose wave is over may be absent."""
    totals, members = Totals.of(Bundle.load(folder.checkpoint_file)), federation.clients
    finished = len(totals.schedule.get("batches", ()))
    due = {name for name, member in members.items() if member.wave >= finished}
    admitting = setup.config.batch_count > len(federation.waves)
    if isinstance(clients, RemoteClients):
        asked = {*clients.names()} - members.keys() if admitting else due
        found = clients.register(setup, asked) if admitting or due else Registrations.of({})
        changed = admission.changed_since(federation, found, due & found.nodes.keys())
        earlier = clients.register_online(setup, members.keys() - due)
        if moved := admission.changed_since(federation, earlier, earlier.nodes):
            log.warning(
                "No offer for %s, whose data has changed since it trained.", name_some(moved)
            )
        found.nodes.update(
            {name: node for name, node in earlier.nodes.items() if name not in moved}
        )
    else:
        found = clients.register(setup)
        changed = admission.changed_since(federation, found, due | (members.keys() & found.nodes))
        if changed and admitting:
            raise UserError(
                f"The rows of {name_some(changed)} are not those that they trained on. Restore them, "
                "or give data.path only the new clients' files. With data.limit or a partition that "
                "assigns rows, more clients change everyone's: hold some back at the start instead."
            )
    admission.refuse_changes(changed)
    if admitting:
        new = {name: s for name, s in found.summaries.items() if name not in members}
        compared = with_scales(
            clients, setup, replace(found, summaries=new), federation.data_schema
        )
        found.summaries.update(compared.summaries)
        federation = _admit(federation, found, setup.config, totals.round)
        federation.save(folder)
    return federation, found


def _admit(federation: Federation, found: Registrations, config: Config, played: int) -> Federation:
    """Newcomers may have other words or scales. What the members' models take stays as it is."""
    new = {name: s for name, s in found.summaries.items() if name not in federation.clients}
    if not (able := [name for name, summary in new.items() if summary.takes_part]):
        raise UserError(
            "There is no new client with training rows. Add files, and name them with data.path. "
            "For a public data set, leave some out at the start: partition.clients=20 "
            "onboarding.batches=[16]."
        )
    first, schema = len(federation.waves), federation.data_schema
    wave_of = _assign(able, (config.onboarding.batches or [])[first:], first)
    newcomers = {name: new[name] for name in wave_of if new[name].rows.train}
    texts = [printable(found.text) for found in differences_among(newcomers, config, schema)]
    for text in texts:
        log.warning("Warning: %s", text)
    schema = adopt_schema(schema, newcomers, config)
    members = {name: admission.new_member(found, name, schema, played) for name in wave_of}
    changes = {
        "data_schema": schema,
        "warnings": [*texts, *federation.warnings],
        "differences": [*texts, *federation.differences],
        "skipped": federation.skipped | {n: WAITS if n in able else admission.NO_ROWS for n in new},
    }
    everyone = federation.clients | _in_waves(members, wave_of)
    return admission.with_members(federation.model_copy(update=changes), everyone, found)


def _in_waves(members: Mapping[str, Member], wave_of: Mapping[str, int]) -> dict[str, Member]:
    return {name: m.model_copy(update={"wave": wave_of[name]}) for name, m in members.items()}


def _assign(names: list[str], sizes: Sequence[int | str], first: int) -> dict[str, int]:
    """Each client's wave, in name order. Any that are left over have none."""
    wave_of: dict[str, int] = {}
    for wave, size in enumerate(sizes, first):
        left = names[len(wave_of) :]
        if len(left) < (size if isinstance(size, int) else 1):
            raise UserError(
                f"onboarding.batches=[{','.join(map(str, sizes))}] needs more than the {len(names)} "
                "clients that are there to train. Make the batches smaller, or add clients."
            )
        wave_of |= dict.fromkeys(left[:size] if isinstance(size, int) else left, wave)
    return wave_of
