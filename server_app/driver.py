"""The way of a run: roll call, schema, rounds, verdict."""

import logging
import time
import uuid
from dataclasses import asdict

from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import Grid

from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.engines import Deployed
from sarto_core.errors import RunError, UserError
from sarto_core.federation import Federation
from sarto_core.messages import Setup
from sarto_core.names import name_some
from sarto_core.run_folder import RunFolder
from server_app.admission import check_unchanged, form_federation, seat, with_present_limits
from server_app.attendance import Attendance
from server_app.checkpoints import Checkpoints, Totals
from server_app.naming import name_at_sites, named_before
from server_app.results import heading, write_results
from server_app.roll_call import call_roll
from server_app.start import starting_weights
from server_app.transport import exchange
from server_app.verdict import gather_verdicts
from strategies.aggregators import aggregator_for
from strategies.base import FederatedStrategy
from strategies.record import RoundRecord
from strategies.roster import Roster

log = logging.getLogger("sarto")


def drive(grid: Grid, folder: RunFolder) -> None:
    """Take the run in `folder` from its last checkpoint to its results."""
    config = folder.config()
    with folder.locked(), folder.logged():
        folder.write_status(heading(config, "running"))
        try:
            _run(grid, folder, config)
        except KeyboardInterrupt:
            folder.write_status(heading(config, "interrupted"))
            raise
        except Exception as error:
            folder.write_failure(heading(config, "failed"), error)
            if not isinstance(error, UserError | RunError):
                log.debug("The run failed", exc_info=True)
            raise


def _run(grid: Grid, folder: RunFolder, config: Config) -> None:
    began = time.monotonic()
    resumed = folder.checkpoint_file.exists()
    setup, attendance = Setup(start=uuid.uuid4().hex, config=config), None
    if isinstance(config.engine, Deployed):
        names = {"run": name_at_sites(folder), "earlier_run": named_before(config.init)}
        setup, attendance = setup.model_copy(update=names), Attendance(grid, config.engine)
    federation, nodes = _convene(grid, folder, setup, attendance, resumed)
    setup = setup.model_copy(update={"encoding": federation.encoding})
    strategy = _strategy(setup, federation, nodes)
    checkpoints = Checkpoints(folder, strategy)
    if resumed:
        totals = checkpoints.restore()
        log.info("Resuming after round %d", totals.round)
    else:
        totals = Totals()
        strategy.begin(starting_weights(config, federation.encoding))
        federation.save(folder)
        checkpoints.remember(totals)
        checkpoints.save()
    began -= totals.seconds
    folder.rewind_history(totals.round)
    try:
        for number in range(totals.round + 1, config.rounds + 1):
            for late in attendance.latecomers(setup, strategy.roster.nodes) if attendance else ():
                federation = seat(federation, strategy.roster, late, totals.round)
                federation.save(folder)
            record = _play_round(grid, strategy, number)
            folder.append_history(asdict(record))
            totals = Totals(
                number,
                totals.up_bytes + record.up_bytes,
                totals.down_bytes + record.down_bytes,
                totals.round_seconds + record.seconds,
                time.monotonic() - began,
            )
            checkpoints.remember(totals)
            checkpoints.save_if_due(record.seconds)
    finally:
        checkpoints.save()
    verdicts = gather_verdicts(grid, strategy)
    if verdicts.faults:
        log.warning("No verdict: %s", name_some(f"{n} {why}" for n, why in verdicts.faults.items()))
    totals.seconds = time.monotonic() - began
    write_results(folder, config, federation, verdicts, totals, strategy.details())


def _convene(
    grid: Grid, folder: RunFolder, setup: Setup, attendance: Attendance | None, resumed: bool
) -> tuple[Federation, dict[str, int]]:
    federation = Federation.load(folder) if resumed else None
    members = federation.clients if federation else None
    roll = attendance.call_roll(setup, members) if attendance else call_roll(grid, setup)
    if federation:
        check_unchanged(federation, roll, all_present=attendance is None)
        members = with_present_limits(federation.clients, roll)
        federation = federation.model_copy(update={"clients": members})
    else:
        federation = form_federation(roll, setup.config)
        for warning in federation.warnings:
            log.warning("%s", warning)
    return federation, {name: roll.nodes[name] for name in federation.clients if name in roll.nodes}


def _strategy(setup: Setup, federation: Federation, nodes: dict[str, int]) -> FederatedStrategy:
    config = setup.config
    rows = {name: member.rows for name, member in federation.clients.items()}
    widths = {name: member.max_width for name, member in federation.clients.items()}
    strategy: FederatedStrategy = AlgorithmFile.named(config.algorithm.name).load("strategy")(
        config,
        federation.encoding,
        Roster(setup.model_dump_json(), rows, nodes, max_widths=widths),
        aggregator_for(config.aggregator),
    )
    strategy.summary()
    return strategy


def _play_round(grid: Grid, strategy: FederatedStrategy, number: int) -> RoundRecord:
    began, deadline = time.monotonic(), strategy.config.deadline
    arguments = number, ArrayRecord(), ConfigRecord(), grid
    while True:
        messages = strategy.configure_train(*arguments)
        strategy.aggregate_train(number, exchange(grid, messages, deadline))
        if not strategy.in_mid_round:
            break
    messages = strategy.configure_evaluate(*arguments)
    strategy.aggregate_evaluate(number, exchange(grid, messages, deadline))
    record = strategy.record
    record.seconds = round(time.monotonic() - began, 4)
    left_out = [f"{name} {why}" for name, why in record.dropped.items()]
    left_out += [f"{name} ({why})" for name, why in record.declined.items()]
    if left_out:
        log.warning("Round %d went on without an update: %s", number, name_some(left_out, 3))
    return record
