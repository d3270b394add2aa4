"""Who takes part when a run starts, resumes, or admits a batch."""

import logging
from functools import partial

from flwr.serverapp import Grid

from sarto_core.errors import UserError
from sarto_core.names import name_some
from sarto_core.protocol.messages import Setup
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from server_app.checkpoints import Totals
from server_app.clients import admission
from server_app.clients.registration import Registrations, register_clients, register_with_cuts
from server_app.clients.remote import RemoteClients

log = logging.getLogger("sarto")


def find_participants(
    grid: Grid, folder: RunFolder, setup: Setup, remote_clients: RemoteClients | None
) -> tuple[Federation, dict[str, int]]:
    """The federation, and the nodes of those of its clients who are there."""
    if not folder.checkpoint_file.exists():
        call = (
            remote_clients.register_clients if remote_clients else partial(register_clients, grid)
        )
        roll, setup = register_with_cuts(call, setup)
        federation = admission.form_federation(roll, setup.config)
        for warning in federation.warnings:
            log.warning("%s", warning)
    else:
        federation = Federation.load(folder)
        setup = setup.with_cuts(federation.cuts)
        if setup.config.onboarding.batches:
            federation, roll = _with_batches(grid, folder, setup, remote_clients, federation)
        else:
            members = federation.clients
            roll = (
                remote_clients.register_clients(setup, members)
                if remote_clients
                else register_clients(grid, setup)
            )
            admission.check_unchanged(federation, roll, all_present=remote_clients is None)
        members = admission.with_present_limits(federation.clients, roll)
        federation = federation.model_copy(update={"clients": members})
    return federation, {name: roll.nodes[name] for name in federation.clients if name in roll.nodes}


def _with_batches(
    grid: Grid,
    folder: RunFolder,
    setup: Setup,
    remote_clients: RemoteClients | None,
    federation: Federation,
) -> tuple[Federation, Registrations]:
    """Clients whose batch is over may be absent."""
    totals, config, members = Totals.stored_in(folder), setup.config, federation.clients
    due = [name for name, member in members.items() if member.batch >= len(totals.batches)]
    admitting = config.batch_count > len(federation.batches)
    if remote_clients is None:
        roll = register_clients(grid, setup)
        compared = {*due, *(members.keys() & roll.nodes.keys())}
        changed = admission.changed_since(federation, roll, compared)
        if changed and admitting:
            raise UserError(
                f"The rows of {name_some(changed)} are not those that they trained on. Restore them, "
                "or give data.path only the new clients' files. With data.limit or a partition that "
                "deals rows, more clients change everyone's: hold some back at the start instead."
            )
        admission.refuse_changes(changed)
    else:
        asked = (
            [name for name in remote_clients.registered() if name not in members]
            if admitting
            else due
        )
        roll = (
            remote_clients.register_clients(setup, asked)
            if admitting or due
            else Registrations({}, {})
        )
        admission.refuse_changes(admission.changed_since(federation, roll, {*due} & {*roll.nodes}))
        earlier = remote_clients.call_online(setup, members.keys() - {*due})
        if changed := admission.changed_since(federation, earlier, earlier.nodes):
            log.warning(
                "No offer for %s, whose data has changed since it trained.", name_some(changed)
            )
        nodes = {name: node for name, node in earlier.nodes.items() if name not in changed}
        roll = Registrations(roll.summaries, roll.nodes | nodes, roll.max_widths)
    if admitting:
        federation = admission.admit(federation, roll, config, totals.round)
        federation.save(folder)
    return federation, roll
