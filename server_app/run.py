"""The way of a run: roll call, schema, rounds, verdict."""

import logging
import time
import uuid

from flwr.serverapp import Grid

from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.engines import Deployed
from sarto_core.errors import RunError, UserError
from sarto_core.names import name_some
from sarto_core.protocol.messages import Setup
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from sarto_core.runs.site_names import name_at_sites, named_before
from server_app.checkpoints import Checkpoints, Totals
from server_app.clients.admission import enrol
from server_app.clients.participants import find_participants
from server_app.clients.remote import RemoteClients
from server_app.evaluation import run_final_evaluation
from server_app.initial_model import starting_weights
from server_app.onboarding.records import describe, standing
from server_app.onboarding.waves import train_waves
from server_app.results import heading, write_results
from server_app.rounds import Rounds
from strategies.aggregators import aggregator_for
from strategies.base import FederatedStrategy
from strategies.runtime.registry import ClientRegistry

log = logging.getLogger("sarto")


def run_server(grid: Grid, folder: RunFolder) -> None:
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
    setup, remote_clients = Setup(start=uuid.uuid4().hex, config=config), None
    if isinstance(config.engine, Deployed):
        names = {"run": name_at_sites(folder), "earlier_run": named_before(config.init)}
        setup, remote_clients = setup.model_copy(update=names), RemoteClients(grid, config.engine)
    federation, nodes = find_participants(grid, folder, setup, remote_clients)
    setup = setup.with_cuts(federation.cuts).model_copy(update={"data_schema": federation.encoding})
    strategy = _strategy(setup, federation, nodes)
    checkpoints = Checkpoints(folder, strategy)
    if resumed:
        totals = checkpoints.restore()
        log.info("Resuming after round %d", totals.round)
    else:
        totals = Totals()
        strategy.begin(starting_weights(config, federation.encoding, strategy.roster.encodings))
        federation.save(folder)
        checkpoints.remember(totals)
        checkpoints.save()
    began -= totals.seconds
    folder.rewind_history(totals.round)
    rounds = Rounds(
        grid, folder, setup, remote_clients, federation, strategy, checkpoints, totals, began
    )
    if config.onboarding.batches:
        batches = train_waves(rounds)
        verdicts = standing(batches, federation)
        details = {"onboarding": describe(batches, federation)}
    else:
        rounds.play()
        rounds.finish()
        verdicts, details = run_final_evaluation(grid, strategy), {}
    if verdicts.faults:
        log.warning("No verdict: %s", name_some(f"{n} {why}" for n, why in verdicts.faults.items()))
    totals.seconds = time.monotonic() - began
    details = strategy.details() | details
    write_results(
        folder, config, rounds.federation, verdicts, totals, details, strategy.extend_results
    )


def _strategy(setup: Setup, federation: Federation, nodes: dict[str, int]) -> FederatedStrategy:
    config, roster = setup.config, ClientRegistry(setup.model_dump_json(), {}, nodes)
    enrol(roster, federation, batch=0)
    strategy: FederatedStrategy = AlgorithmFile.named(config.algorithm.name).load("strategy")(
        config, federation.encoding, roster, aggregator_for(config.aggregator)
    )
    strategy.summary()
    return strategy
