"""The class that a method's strategy derives from, and its adapter to Flower's `Strategy`.

A method says what each client is sent, what it must send back, and how replies combine. Sampling,
addressing, screening and the quorum are in `strategies.runtime`.
"""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from torch import nn

from sarto_core.bundle import Bundle, Weights
from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.evaluation.results import Validation
from sarto_core.models import build_model, trained_part
from sarto_core.models.parts import frozen_tensors
from sarto_core.protocol.messages import MessageType
from sarto_core.runs.federation import Federation
from strategies.aggregators import Aggregator
from strategies.runtime.aggregation import Aggregation
from strategies.runtime.buffering import BufferedDispatcher
from strategies.runtime.dispatch import Dispatcher
from strategies.runtime.exchanges import Exchange, Round, Sum
from strategies.runtime.history import RoundRecord
from strategies.runtime.registry import ClientRegistry
from strategies.runtime.total import Total
from strategies.server_optimizer import ServerOptimizer

__all__ = ["Ask", "Exchange", "FederatedStrategy", "Round", "Sum", "Total"]

_MEMORY = "optimizer of "
Ask = Callable[[str, Mapping[str, Bundle]], dict[str, Bundle | Exception]]
"""Sends a named query to some sites, and gives each one's unscreened reply, or why there is none."""


class FederatedStrategy(Strategy):
    """The server's half of a method."""

    validates_by_itself: ClassVar[bool] = False
    """Its rounds fill in `record.val`, so that no exchange is spent on that."""

    def __init__(
        self, config: Config, schema: Schema, roster: ClientRegistry, aggregator: Aggregator
    ) -> None:
        self.config, self.schema, self.roster = config, schema, roster
        self.algorithm = AlgorithmFile.named(config.algorithm.name)
        self.settings = self.algorithm.settings_in(config.algorithm.settings)
        self.state = Bundle()
        """All that the method remembers between rounds. Checkpoints save this and nothing else."""
        self._aggregation = Aggregation(config, roster, aggregator, lambda: self.frozen)
        dispatcher = BufferedDispatcher if config.server.buffer else Dispatcher
        self.dispatcher = dispatcher(config, roster, self._aggregation)

    # What a method defines.

    def begin(self, initial: Weights) -> None:
        """Fill `self.state` for a new run, given the model's starting weights."""

    @abstractmethod
    def round(self, number: int, cohort: Sequence[str]) -> Round:
        """Yield the exchanges of one round, and update `self.state` from their results."""

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        """Give what each client needs to make its models. The group `shared` is scored as `global`."""
        return dict.fromkeys(clients, Bundle())

    def deliver_last(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        """Give the same as `deliver`, for the final evaluation."""
        return self.deliver(clients)

    def conclude(self) -> Round | None:
        """Yield any exchanges between the last round and the final evaluation."""
        return None

    def welcome(self, newcomers: Sequence[str]) -> Round | None:
        """Prepare for clients that join a trained federation, so that `deliver` has their models."""
        return None

    def close_batch(self) -> None:
        """Work for `roster.earlier` once those newcomers have finished, and before `deliver`."""

    def details(self) -> dict[str, Any]:
        """Give what the method adds to the results."""
        return {}

    def extend_results(self, results: dict[str, Any]) -> None:
        """Add to the finished results, in place, what follows from the clients' extra scores."""

    @classmethod
    def predict_at_sites(cls, federation: Federation, client: str, ask: Ask) -> dict[str, Any]:
        """Query the live sites of a finished run, and return JSON for the method's `Predictor`."""
        raise UserError("This algorithm does not query the sites. Run `sarto predict` at the site.")

    # What a method may use.

    @property
    def record(self) -> RoundRecord:
        """The current round's line of the history. Set its `converged` to make it the last."""
        return self.dispatcher.record

    @cached_property
    def architecture(self) -> nn.Module:
        """The part of the network that trains. Its weights mean nothing."""
        config = self.config
        return trained_part(build_model(config.model, self.schema, config.seed, blank=True))

    @cached_property
    def frozen(self) -> set[str]:
        """The parameters that must keep their values, whatever a client sends."""
        return frozen_tensors(self.architecture) if self.algorithm.trains_networks else set()

    def weight(self, client: str) -> int:
        """Return what a client counts for under the run's aggregator."""
        return self._aggregation.weight(client)

    def aggregate(
        self, models: Mapping[str, Weights], base: Weights, *, weighted: bool = True
    ) -> Weights:
        """Make one model, by the run's aggregator, of those that some clients trained from `base`."""
        return self._aggregation.aggregate(models, base, weighted)

    def step(self, group: str, mean: Weights, before: Weights | None = None) -> None:
        """Move the model `self.state.tensors[group]` to a round's `mean`, by the server optimiser.

        `before` is what the clients trained from, if that is not the model as it stands.
        """
        tensors = self.state.tensors
        if self.config.server.optimizes:
            named = self.architecture.named_parameters(remove_duplicate=False)
            moving = {name for name, parameter in named if parameter.requires_grad}
            optimizer = ServerOptimizer(self.config, tensors.setdefault(_MEMORY + group, {}))
            mean = optimizer.step(self.record.round, before or tensors[group], mean, moving)
        tensors[group] = mean

    def look_ahead(self) -> None:
        """Before a round, move each model that `step` has stepped on by its momentum."""
        tensors = self.state.tensors
        for group in [group for group in tensors if _MEMORY + group in tensors]:
            optimizer = ServerOptimizer(self.config, tensors[_MEMORY + group])
            tensors[group] = optimizer.look_ahead(tensors[group])

    # Flower's interface. The models stay in `self.state`: they may differ by client, or not exist.

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return the messages of the round's next exchange."""
        if self.dispatcher.exchange is None:
            self.look_ahead()
            self.dispatcher.begin(server_round, partial(self.round, server_round))
        return self.dispatcher.send()

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Screen the replies, and hand their result to the round."""
        self.dispatcher.receive(replies)
        return None, MetricRecord({} if self.record.loss is None else {"loss": self.record.loss})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Ask the cohort's honest clients for validation scores, if they are due."""
        every, dispatcher = self.config.eval_every * (not self.validates_by_itself), self.dispatcher
        last = server_round == self.config.rounds or self.record.converged
        if not (every and self.algorithm.has_models) or (server_round % every and not last):
            return []
        honest = (name for name in dispatcher.cohort if name not in dispatcher.attackers)
        payloads = self.deliver([name for name in honest if self.roster.rows[name].val])
        return self.roster.address(
            MessageType.VALIDATE, payloads, self.config.deadline, round=server_round
        )[0]

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Put the mean validation scores in the round's record."""
        reports = self.roster.collect(self.dispatcher.cohort, replies, Validation).headers
        self.record.note_validation(list(reports.values()), self.schema.metric)
        return MetricRecord(dict(self.record.val.get("federated", {})))

    def summary(self) -> None:
        """Log the method's settings."""
        logging.getLogger("sarto").debug("%s with %s", type(self).__name__, vars(self.settings))
