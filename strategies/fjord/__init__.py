"""FjORD (Horváth et al., 2021). A client gets, trains and returns only its own slice of the model.

Each ring between two widths is the mean over the clients that hold it. One that nobody held stays.
"""

import copy
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any, ClassVar

import numpy as np

from sarto_core.bundle import Bundle, Weights
from sarto_core.config.types import Deployed
from sarto_core.errors import UserError
from sarto_core.methods.widths import WEIGHTS, label, parted, statistics_at
from sarto_core.models.parts import example_inputs
from sarto_core.models.slicing import Shapes, check_nested, corner, cut, evened, narrow, shapes_of
from sarto_core.seeds import derive_seed
from strategies.base import FederatedStrategy, Round, Sum, Total
from strategies.fjord.results import latency, mean_scores


class Fjord(FederatedStrategy):
    """Averages each slice of a nested model over the clients that hold it."""

    unweighted: ClassVar[tuple[str, ...]] = ()

    def begin(self, initial: Weights) -> None:
        widths = self.settings.widths
        if sorted(set(widths)) != widths:
            raise UserError("algorithm.widths must rise, as in [0.25,0.5,1]. Reorder them.")
        for key, whole in ("tiers", "clients"), ("draws", "minibatches"):
            shares = getattr(self.settings, key, None)
            if isinstance(shares, list) and (len(shares) != len(widths) or not sum(shares)):
                raise UserError(
                    f"algorithm.{key} needs a share of the {whole} for each of the {len(widths)} "
                    f"widths, as in [{','.join('1' * len(widths))}], and not all can be 0."
                )
        for width in widths:
            check_nested(self.architecture, width, example_inputs(self.schema))
        weights, statistics = parted(initial)
        model = self.config.model
        fresh = not (self.config.init or model.weights or model.name == "custom")
        if fresh and getattr(self.settings, "even_start", False):
            weights = evened(self.architecture, weights, [self._shapes[p] for p in widths])
        self.state.tensors[WEIGHTS] = cut(weights, self._shapes[widths[-1]])
        self.state.tensors |= {statistics_at(p): cut(statistics, self._shapes[p]) for p in widths}
        self.state.values["tiers"] = self._assign_tiers()

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        sent = self.deliver(cohort)
        expect = {name: self.trained_by(name, sent[name]) for name in cohort}
        total = yield Sum(sent, expect, unweighted=self.unweighted)
        self._merge_weights(total)
        self._merge_statistics(total)
        if number == self.config.rounds and self.state.tensors[statistics_at(self._widths[0])]:
            sent = self.deliver(list(self.roster.rows))
            expect = {
                n: {g: t for g, t in bundle.tensors.items() if g != WEIGHTS}
                for n, bundle in sent.items()
            }
            self._merge_statistics((yield Sum(sent, expect, "measure")))

    def trained_by(self, client: str, sent: Bundle) -> dict[str, Weights]:
        """Return the groups that a client sends back."""
        return sent.tensors

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        return self._slices({name: self.width_of(name) for name in clients})

    def deliver_last(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        """Give each client the widest slice that its device can run, so that it scores them all."""
        return self._slices(
            {name: self._widest(self.roster.max_widths.get(name, 1)) for name in clients}
        )

    def width_of(self, client: str) -> float:
        """Return the width that a client trains."""
        tier = self.state.values["tiers"].get(client, 1)
        return self._widest(min(tier, self.roster.max_widths.get(client, 1)))

    def details(self) -> dict[str, Any]:
        rows, sizes = (
            self.roster.rows,
            {p: parted(self._shapes[p])[0].values() for p in self._widths},
        )
        return {
            "tiers": {label(p): [n for n in rows if self.width_of(n) == p] for p in self._widths},
            "parameters": {label(p): sum(int(np.prod(s)) for s in sizes[p]) for p in self._widths},
        }

    def extend_results(self, results: dict[str, Any]) -> None:
        for client in results["clients"].values():
            client.setdefault("widths", {})
        if scores := mean_scores(results["clients"].values(), self._widths, self.schema.metric):
            results["details"]["widths"] = scores
            results["seconds"]["latency"] = {
                p: latency(self.config, self.schema, float(p)) for p in scores
            }

    @property
    def _widths(self) -> list[float]:
        return self.settings.widths

    @cached_property
    def _shapes(self) -> dict[float, Shapes]:
        model, example = copy.deepcopy(self.architecture), example_inputs(self.schema)
        return {width: shapes_of(narrow(model, width, example)) for width in self._widths[::-1]}

    def _widest(self, limit: float) -> float:
        return max((width for width in self._widths if width <= limit), default=self._widths[0])

    def _assign_tiers(self) -> dict[str, float]:
        """In a seeded order, so that a tier has nothing to do with a name or a size."""
        tiers = self.settings.tiers
        if tiers == "auto" and isinstance(self.config.engine, Deployed):
            return {}
        shares = np.ones(len(self._widths)) if tiers == "auto" else np.array(tiers)
        names = sorted(
            self.roster.rows, key=lambda name: derive_seed(self.config.seed, name, "tier")
        )
        # From the widest down, so that with few clients some client still trains all of the model.
        ends = np.ceil(np.round(shares[::-1].cumsum() / shares.sum() * len(names), 9))
        places = np.searchsorted(ends, np.arange(len(names)), side="right")
        return {name: self._widths[-1 - place] for name, place in zip(names, places, strict=True)}

    def _slices(self, widest: Mapping[str, float]) -> dict[str, Bundle]:
        """Clients that are sent the same share one bundle, which is then encoded once."""
        tensors = self.state.tensors

        @cache
        def message(width: float, own_width: float) -> Bundle:
            widths = [p for p in self._widths if p <= width]
            groups = {WEIGHTS: cut(tensors[WEIGHTS], self._shapes[width])}
            groups |= {group: tensors[group] for group in map(statistics_at, widths)}
            return Bundle(groups, {"widths": widths, "width": own_width})

        return {name: message(width, self.width_of(name)) for name, width in widest.items()}

    def _merge_weights(self, total: Total) -> None:
        """From the widest inward: each narrower slice has more holders, and overwrites its corner."""
        merged = {name: tensor.clone() for name, tensor in self.state.tensors[WEIGHTS].items()}
        for width in sorted(set(map(self.width_of, total.clients)), reverse=True):
            shapes = self._shapes[width]
            holders = {name for name in total.clients if self.width_of(name) >= width}
            for name, t in total.mean(WEIGHTS, holders, partial(cut, shapes=shapes)).items():
                corner(name, merged[name], shapes[name]).copy_(corner(name, t, shapes[name]))
        self.step(WEIGHTS, merged)

    def _merge_statistics(self, total: Total) -> None:
        for group in map(statistics_at, self._widths):
            if total.weight(group):
                self.state.tensors[group] = total.mean(group)
