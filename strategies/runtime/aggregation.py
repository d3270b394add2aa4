"""Applies the run's aggregator to clients' models, and notes whose it left out."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence

import torch

from sarto_core.bundle import Weights
from sarto_core.config import Config
from sarto_core.config.defences import Robust
from sarto_core.errors import UserError
from strategies.aggregators import Aggregator
from strategies.aggregators.models import median_counter, moved
from strategies.aggregators.updates import Updates
from strategies.runtime.history import RoundRecord
from strategies.runtime.registry import ClientRegistry

log = logging.getLogger("sarto")


class Aggregation:
    """The run's aggregator, with each client's weight. It never moves a frozen parameter."""

    def __init__(
        self,
        config: Config,
        registry: ClientRegistry,
        aggregator: Aggregator,
        frozen: Callable[[], Collection[str]],
    ) -> None:
        self._rule, self._registry = config.aggregator, registry
        self._aggregator, self._frozen, self._warned = aggregator, frozen, False
        self.is_robust = isinstance(self._rule, Robust)
        self.record = RoundRecord(0, 0)
        if why := self._too_few(config.clients_per_round or len(registry.rows)):
            raise UserError(why)

    @property
    def frozen(self) -> Collection[str]:
        """The names of the parameters that must keep their values."""
        return self._frozen()

    def weight(self, client: str) -> int:
        """Return a client's training rows, up to `aggregator.cap`, or 1 under a robust rule."""
        rows = self._registry.rows[client].train
        return 1 if isinstance(self._rule, Robust) else min(rows, self._rule.cap or rows)

    def aggregate(self, models: Mapping[str, Weights], base: Weights, weighted: bool) -> Weights:
        """Return `base + rule(models − base)`. Counters take the clients' median."""
        free = {name: tensor for name, tensor in base.items() if name not in self.frozen}
        floats = {name: tensor for name, tensor in free.items() if tensor.is_floating_point()}
        rows = [self._registry.rows[name].train if weighted else 1 for name in models]
        update = self._apply_rule(models, floats, rows)
        return base | {
            name: moved(name, start, update[name])
            if name in floats
            else median_counter(name, list(models.values()))
            for name, start in free.items()
        }

    def robust_update(self, updates: Mapping[str, Weights], base: Weights) -> Weights:
        """Return the rule's result for clients' updates of `base`."""
        names = next(iter(updates.values()))
        zeros = {name: torch.zeros_like(base[name]) for name in names}
        return self._apply_rule(updates, zeros, [1] * len(updates))

    def _apply_rule(
        self, models: Mapping[str, Weights], base: Weights, rows: Sequence[int]
    ) -> Weights:
        clients, record = list(models), self.record
        if self._too_few(len(clients)) and not self._warned:
            self._warned = True
            log.warning(
                "Round %d: a model, or a part of one, has only %d of the clients, too few for "
                "aggregator=%s to protect it. Use more clients, or fewer models or parts.",
                *(record.round, len(clients), self._rule.name),
            )
        if not base:
            return {}
        matrix = Updates([[model[n] for n in base] for model in models.values()], [*base.values()])
        result = self._aggregator(matrix, rows)
        for listed, found in (record.left_out, result.left_out), (record.far_off, result.far_off):
            listed += [clients[row] for row in found if clients[row] not in listed]
        sizes = [tensor.numel() for tensor in base.values()]
        return dict(zip(base, result.update.split(sizes), strict=True))

    def _too_few(self, clients: int) -> str | None:
        return self._rule.too_few(clients) if isinstance(self._rule, Robust) else None
