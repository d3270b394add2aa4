"""The two exchanges that end a run: compare on validation rows, then choose and test."""

import logging
from typing import Any

from flwr.serverapp import Grid

from sarto_core.evaluation.results import Comparison, FinalEvaluation
from sarto_core.evaluation.selection import typical_gaps
from sarto_core.protocol.messages import Header, MessageType
from server_app.transport.exchange import exchange
from strategies.base import FederatedStrategy
from strategies.runtime.registry import Replies, require_quorum

log = logging.getLogger("sarto")


def run_final_evaluation(grid: Grid, strategy: FederatedStrategy) -> Replies[FinalEvaluation]:
    if strategy.config.baseline:
        log.info("Training each client alone, for comparison")
    comparisons = _ask(
        grid, strategy, MessageType.COMPARE, Comparison, attackers=strategy.attackers
    )
    priors = typical_gaps([comparison.gaps for comparison in comparisons.headers.values()])
    return _ask(grid, strategy, MessageType.FINAL_EVALUATION, FinalEvaluation, priors=priors)


def _ask(
    grid: Grid,
    strategy: FederatedStrategy,
    kind: MessageType,
    expected: type[Header],
    **request: Any,
) -> Replies[Header]:
    config, roster = strategy.config, strategy.roster
    clients = roster.training
    # Training alone is the work of all the rounds, and every client does it.
    cohorts = len(clients) / (config.clients_per_round or len(clients))
    deadline = config.deadline and config.deadline * config.rounds * max(1, cohorts)
    payloads = (
        strategy.deliver_last(clients)
        if kind is MessageType.FINAL_EVALUATION
        else strategy.deliver(clients)
    )
    messages = roster.address(kind, payloads, deadline, round=config.rounds, **request)
    answers = roster.collect(clients, exchange(grid, messages, deadline), expected)
    require_quorum(config, "The verdict", len(answers.headers), answers.faults)
    return answers
