"""The result of a `Sum`. Replies are added in name order and in float64, as they are decoded."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import torch

from sarto_core.bundle import Bundle, Weights
from sarto_core.protocol.sums import Groups, as_array, start_of
from strategies.aggregators.models import median_counter, moved
from strategies.runtime.aggregation import Aggregation


@dataclass
class _Subtotal:
    """One group's terms, from the clients that were sent the same tensors under its name."""

    example: Mapping[str, Any]
    sent: Mapping[str, Any]
    clients: list[str] = field(default_factory=list)
    weight: int = 0
    sums: dict[str, np.ndarray] = field(default_factory=dict)
    counters: list[Weights] = field(default_factory=list)

    def add(self, client: str, weight: int, terms: Mapping[str, np.ndarray]) -> None:
        counters = {}
        for name, term in terms.items():
            if term.dtype.kind != "f":
                like = as_array(self.example[name])
                if start_of(like, self.sent.get(name)) is not None:
                    counters[name] = torch.tensor(term)
                    continue
                if like.dtype == bool:
                    term = np.unpackbits(term, count=like.size).reshape(like.shape) * float(weight)
            if name in self.sums:
                self.sums[name] += term
            else:
                self.sums[name] = np.array(term, np.float64)
        self.clients.append(client)
        self.counters.append(counters)
        self.weight += weight

    def take_sum(self, weights: Mapping[str, int], sums: Mapping[str, np.ndarray]) -> None:
        """Take all the clients' terms at once. Of counters there is then only the mean."""
        counters = {}
        for name, total in sums.items():
            like = as_array(self.example[name])
            if like.dtype.kind != "f" and start_of(like, self.sent.get(name)) is not None:
                counters[name] = torch.tensor(np.round(total / len(weights)).astype(like.dtype))
            else:
                self.sums[name] = total
        self.clients, self.counters, self.weight = list(weights), [counters], sum(weights.values())

    def starts(self) -> Weights:
        """What each sum is an update of: the tensor that was sent, or else zeros."""
        starts = {}
        for name, like in self.example.items():
            if start_of(like, self.sent.get(name)) is not None:
                starts[name] = torch.as_tensor(self.sent[name])
            else:
                zeros = torch.zeros_like(torch.as_tensor(like))
                starts[name] = zeros if zeros.is_floating_point() else zeros.double()
        return starts

    def updates(self) -> Weights:
        return {name: torch.from_numpy(total) for name, total in self.sums.items()}


class Total:
    """The weighted sum of the valid replies. It is false if there were none."""

    def __init__(self, aggregation: Aggregation | None = None) -> None:
        self.clients: list[str] = []
        """Those whose replies are in it."""
        self.answered: list[str] = []
        """Those, and the clients that did the work but sent no term."""
        self._frozen = aggregation.frozen if aggregation else ()
        self._robust = aggregation if aggregation and aggregation.is_robust else None
        self._subtotals: dict[str, dict[object, _Subtotal]] = {}

    def __bool__(self) -> bool:
        return bool(self.clients)

    def add(
        self, client: str, terms: Bundle, weights: Mapping[str, int], example: Groups, sent: Groups
    ) -> None:
        """Add one client's screened terms. A robust aggregator needs each client's kept apart."""
        self.clients.append(client)
        for group, tensors in terms.tensors.items():
            key = client if self._robust else id(sent.get(group))
            subtotals = self._subtotals.setdefault(group, {})
            if key not in subtotals:
                subtotals[key] = _Subtotal(example[group], sent.get(group, {}))
            subtotals[key].add(client, weights[group], tensors)

    def add_opened(
        self, weights: Mapping[str, Mapping[str, int]], sums: Bundle, example: Groups, sent: Groups
    ) -> None:
        """Add a masked sum, of the clients that `weights` has."""
        self.clients += weights
        for group, tensors in sums.tensors.items():
            subtotal = _Subtotal(example[group], sent.get(group, {}))
            subtotal.take_sum({name: of[group] for name, of in weights.items()}, tensors)
            self._subtotals.setdefault(group, {})[id(subtotal)] = subtotal

    def weight(self, group: str) -> int:
        """Return Σ wᵢ over the clients that sent `group`."""
        return sum(subtotal.weight for subtotal in self._subtotals.get(group, {}).values())

    def sum(self, group: str) -> dict[str, np.ndarray]:
        """Return Σ wᵢxᵢ for each tensor of `group`, as an array of float64."""
        sums: dict[str, np.ndarray] = {}
        for subtotal in self._subtotals[group].values():
            for name, start in subtotal.starts().items():
                whole = subtotal.weight * start.double().numpy() + subtotal.sums.get(name, 0.0)
                sums[name] = np.asarray(sums.get(name, 0.0) + whole)
        return sums

    def mean(
        self,
        group: str,
        among: Collection[str] | None = None,
        part: Callable[[Weights], Weights] = dict,
    ) -> dict[str, Any]:
        """Return the mean of `group` by the run's aggregator, in the types of the example.

        Where clients hold different parts of a model, `part` cuts out one that all `among` hold.
        Frozen parameters keep their values, and counters take the clients' median.
        """
        subtotals = [
            subtotal
            for subtotal in self._subtotals[group].values()
            if among is None or subtotal.clients[0] in among
        ]
        first, frozen = subtotals[0], self._frozen
        base, updates = part(first.starts()), []
        moving = [name for name in first.sums if name not in frozen or name not in first.sent]
        for subtotal in subtotals:
            update = part(subtotal.updates())
            if subtotal.sent is not first.sent:
                start = part(subtotal.starts())
                update = {n: update[n] + subtotal.weight * (start[n] - base[n]) for n in moving}
            updates.append({name: update[name] for name in moving})
        if self._robust:
            by_client = {s.clients[0]: u for s, u in zip(subtotals, updates, strict=True)}
            update = self._robust.robust_update(by_client, base)
        else:
            weight = sum(subtotal.weight for subtotal in subtotals)
            update = {n: reduce(torch.add, (u[n] for u in updates)) / weight for n in moving}
        counters = [part(counters) for subtotal in subtotals for counters in subtotal.counters]
        mean = base | {name: moved(name, base[name], update[name]) for name in moving}
        mean |= {name: median_counter(name, counters) for name in counters[0]}
        return {
            name: tensor.numpy() if isinstance(first.example[name], np.ndarray) else tensor
            for name, tensor in mean.items()
        }
