"""The way of a run: registration, the schema, the rounds, the final evaluation and the results."""

import logging
import time
from functools import partial
from typing import Any

from flwr.serverapp import Grid

from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.auto import reason_for
from sarto_core.config.pretrained import pinned
from sarto_core.config.types import Deployed
from sarto_core.data.alignment import earlier_schema
from sarto_core.data.schema import Schema
from sarto_core.errors import RunError, UserError
from sarto_core.names import name_some
from sarto_core.protocol.messages import Setup
from sarto_core.runs.federation import Federation, name_at_sites, named_before
from sarto_core.runs.folder import RunFolder
from sarto_core.runs.pending_updates import has_all_rounds, pending_clients
from sarto_core.user_functions import try_functions
from server_app.checkpoints import Checkpoints, Totals
from server_app.clients.admission import fill_registry, with_members
from server_app.clients.registration import Clients
from server_app.clients.remote import RemoteClients
from server_app.clients.statistics import registry_of, summed_schema, with_scales
from server_app.describing.asking import Survey
from server_app.describing.curves import survival_curves
from server_app.describing.design import with_design
from server_app.initial_model import reproducible_frozen, starting_weights, with_base_checksum
from server_app.late_models import LateModels
from server_app.onboarding.waves import Waves
from server_app.progress import Progress
from server_app.results import heading, write_results
from server_app.rounds import Rounds
from server_app.schedule import Schedule
from strategies.aggregators import aggregator_for
from strategies.base import FederatedStrategy
from strategies.runtime.compression import Downlink
from strategies.runtime.registry import ClientRegistry

log = logging.getLogger("sarto")


def run_server(grid: Grid, folder: RunFolder, exchanges: int = 0) -> None:
    """Take the run in `folder` from its last checkpoint to its results, after some `exchanges`."""
    config = folder.config()
    with folder.locked(), folder.logged():
        folder.write_status(heading(config, "running"))
        try:
            with (progress := Progress(folder, config)).shown():
                _run(grid, folder, config, exchanges, progress)
        except KeyboardInterrupt:
            folder.write_status(heading(config, "interrupted"))
            raise
        except Exception as error:
            folder.write_failure(heading(config, "failed"), error)
            if not isinstance(error, UserError | RunError):
                log.debug("The run failed", exc_info=True)
            raise


def _run(grid: Grid, folder: RunFolder, config: Config, exchanges: int, progress: Progress) -> None:
    began, resumed = time.monotonic(), folder.checkpoint_file.exists()
    if not resumed and config != (config := pinned(config)):
        folder.write_config(config)
    schedule = _schedule(config, folder, progress)
    clients, names = Clients(grid), {}
    if isinstance(config.engine, Deployed):
        names = {"run": name_at_sites(folder), "earlier_run": named_before(config.init)}
        clients = RemoteClients(grid, config.engine)
        clients.grid.after_look, progress.standings = progress.refresh, clients.standings
    setup = clients.setup_for(config).model_copy(update=names)

    if resumed:
        federation = Federation.load(folder)
        setup = setup.with_cuts(federation.cuts)
        federation, found = schedule.reconnect(clients, folder, setup, federation)
        federation = with_members(federation, federation.clients, found)
    else:
        found, setup = clients.register_first(setup)
        if config.algorithm.auto and setup.config.algorithm == config.algorithm:
            name, is_table = config.algorithm.name, config.data.name == "table"
            if reason := reason_for(name, is_table=is_table):
                log.info("algorithm=auto chose %s, since %s.", name, reason)
        settled = {"algorithm": setup.config.algorithm, "data": setup.config.data}
        if config != (config := config.model_copy(update=settled)):
            folder.write_config(config)
        found = with_scales(clients, setup, found, earlier_schema(config))
        federation = schedule.form(found, setup.config)
        schema = summed_schema(clients, setup, found, federation)
        if formula := config.algorithm.formula:
            members = registry_of(setup, found, federation.clients)
            survey = partial(_survey, clients, setup, members)
            schema = with_design(schema, formula, config.algorithm.settings["reference"], survey)
        schema = with_base_checksum(config, schema)
        federation = federation.model_copy(update={"data_schema": schema})
        try_functions(config, schema)
        for warning in federation.warnings:
            log.warning("%s", warning)

    schema = federation.data_schema
    setup = setup.model_copy(update={"data_schema": schema})
    nodes = {name: found.nodes[name] for name in federation.clients if name in found.nodes}
    registry = ClientRegistry(
        setup.model_dump_json(), {}, nodes, reproducible_frozen(config, schema), setup.secure
    )
    registry.downlink = Downlink(config.codec) if config.codec else None
    fill_registry(registry, schedule.first_members(federation))
    strategy: FederatedStrategy = AlgorithmFile.named(config.algorithm.name).load("strategy")(
        setup.config, schema, registry, aggregator_for(config.aggregator)
    )
    strategy.summary()

    checkpoints = Checkpoints(folder, strategy)
    if resumed:
        totals = checkpoints.restore()
        totals.secure &= setup.secure
        log.info("Resuming after round %d", totals.round)
    else:
        strategy.begin(starting_weights(config, schema, registry.schemas))
        federation.save(folder)
        exchanges += clients.exchanges
        checkpoints.remember(totals := Totals(exchanges=exchanges, secure=setup.secure))
        checkpoints.save()
    began -= totals.seconds
    folder.rewind_history(totals.round)

    progress.config = config
    progress.refresh(now=True)
    rounds = Rounds(
        clients, folder, setup, federation, strategy, checkpoints, totals, began, progress
    )
    outcome = schedule.run(rounds)
    if outcome.faults:
        log.warning("No result: %s", name_some(f"{n} {why}" for n, why in outcome.faults.items()))
    if schema.target and schema.target.event and "survival" not in outcome.details:
        outcome.details["survival"] = _curves(clients, setup, registry, totals)
    totals.seconds = time.monotonic() - began
    progress.end()
    write_results(rounds, outcome)


def _schedule(config: Config, folder: RunFolder, progress: Progress) -> Schedule:
    if config.onboarding.batches:
        return Waves()
    if not (has_all_rounds(results := folder.results(), config) and pending_clients(results)):
        return Schedule()
    progress.end()  # the report of the finished run stays in place
    return LateModels(results)


def _survey(clients: Clients, setup: Setup, registry: ClientRegistry, schema: Schema) -> Survey:
    return Survey(clients, setup.model_copy(update={"data_schema": schema}), registry)


def _curves(
    clients: Clients, setup: Setup, registry: ClientRegistry, totals: Totals
) -> dict[str, Any] | None:
    """The models are made by now, so a fault here costs only the curves."""
    schema, before = setup.data_schema, clients.exchanges
    assert schema
    try:
        return survival_curves(
            Survey(clients, setup, registry), schema.target_mean, schema.target_std
        )
    except (UserError, RunError) as error:
        log.warning("The report has no survival curve. %s", error)
        return None
    finally:
        totals.exchanges += clients.exchanges - before
