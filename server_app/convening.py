"""Who takes part when a run starts, resumes, or admits a batch."""

import logging
from functools import partial

from flwr.serverapp import Grid

from sarto_core.errors import UserError
from sarto_core.federation import Federation
from sarto_core.messages import Setup
from sarto_core.names import name_some
from sarto_core.run_folder import RunFolder
from server_app import admission
from server_app.attendance import Attendance
from server_app.checkpoints import Totals
from server_app.roll_call import RollCall, call_roll, first_roll

log = logging.getLogger("sarto")


def convene(
    grid: Grid, folder: RunFolder, setup: Setup, attendance: Attendance | None
) -> tuple[Federation, dict[str, int]]:
    """The federation, and the nodes of those of its clients who are there."""
    if not folder.checkpoint_file.exists():
        call = attendance.call_roll if attendance else partial(call_roll, grid)
        roll, setup = first_roll(call, setup)
        federation = admission.form_federation(roll, setup.config)
        for warning in federation.warnings:
            log.warning("%s", warning)
    else:
        federation = Federation.load(folder)
        setup = setup.with_cuts(federation.cuts)
        if setup.config.onboarding.batches:
            federation, roll = _with_batches(grid, folder, setup, attendance, federation)
        else:
            members = federation.clients
            roll = attendance.call_roll(setup, members) if attendance else call_roll(grid, setup)
            admission.check_unchanged(federation, roll, all_present=attendance is None)
        members = admission.with_present_limits(federation.clients, roll)
        federation = federation.model_copy(update={"clients": members})
    return federation, {name: roll.nodes[name] for name in federation.clients if name in roll.nodes}


def _with_batches(
    grid: Grid,
    folder: RunFolder,
    setup: Setup,
    attendance: Attendance | None,
    federation: Federation,
) -> tuple[Federation, RollCall]:
    """Clients whose batch is over may be absent."""
    totals, config, members = Totals.stored_in(folder), setup.config, federation.clients
    due = [name for name, member in members.items() if member.batch >= len(totals.batches)]
    admitting = config.batch_count > len(federation.batches)
    if attendance is None:
        roll = call_roll(grid, setup)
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
            [name for name in attendance.registered() if name not in members] if admitting else due
        )
        roll = attendance.call_roll(setup, asked) if admitting or due else RollCall({}, {})
        admission.refuse_changes(admission.changed_since(federation, roll, {*due} & {*roll.nodes}))
        earlier = attendance.call_online(setup, members.keys() - {*due})
        if changed := admission.changed_since(federation, earlier, earlier.nodes):
            log.warning(
                "No offer for %s, whose data has changed since it trained.", name_some(changed)
            )
        nodes = {name: node for name, node in earlier.nodes.items() if name not in changed}
        roll = RollCall(roll.summaries, roll.nodes | nodes, roll.max_widths)
    if admitting:
        federation = admission.admit(federation, roll, config, totals.round)
        federation.save(folder)
    return federation, roll
