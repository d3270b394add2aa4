"""DAPA: distribution-aware personalised aggregation.

After some rounds of FedAvg, that model is kept as the extractor, and each client sends one sketch
made with it. From then on client i gets Σⱼ Wᵢⱼxⱼ, where xⱼ is client j's latest model and W comes
from the sketches. A client without a sketch gets FedAvg's mean.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from sarto_core.accounting import epsilon_of, noise_for
from sarto_core.bundle import Bundle, Weights
from sarto_core.errors import UserError
from sarto_core.methods.dapa import sketch_budget, sketch_classes, sketch_sensitivity
from sarto_core.models.parts import head_tensors
from strategies.aggregators.models import blend
from strategies.base import Exchange, FederatedStrategy, Round
from strategies.dapa import affinity

_LABEL_PENALTY = 0.5
_DOMAIN_PENALTY = 2.0
"""Shrinking a noisy sketch leaves little of the cost between domains, so it is added back."""
_MOST_SHOWN = 100
"""The results hold the affinities of at most this many clients."""


class Dapa(FederatedStrategy):
    """Gives each client a mix of the others' models, weighted by how alike their sketches are."""

    def begin(self, initial: Weights) -> None:
        sketch_budget(self.config)
        warmup = self.settings.warmup
        if warmup != "auto" and warmup >= self.config.rounds:
            raise UserError(
                f"algorithm.warmup={warmup} leaves none of the {self.config.rounds} rounds for "
                "DAPA. Lower it, or leave it out."
            )
        warmup = self.config.rounds // 5 if warmup == "auto" else warmup
        self.state = Bundle({"shared": initial}, {"warmup": warmup, "sketched": []})

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        tensors, values = self.state.tensors, self.state.values
        sent, expect = dict(self.deliver(cohort)), {"model": tensors["shared"]}
        replies = {name: [expect] for name in cohort}
        if number > values["warmup"]:
            asking = Bundle({"model": tensors["shared"]}, {"sketch": True})
            if "extractor" in tensors:
                asking.tensors["extractor"] = tensors["extractor"]
            tensors.setdefault("extractor", tensors["shared"])
            for name in set(cohort) - set(values["sketched"]):
                sent[name], replies[name] = asking, [expect | {"sketch": self._blank()}, expect]
        updates = yield Exchange(sent, replies)
        trained = {name: update.tensors["model"] for name, update in updates.items()}
        if trained:
            self.step("shared", mean := self.aggregate(trained, base=tensors["shared"]))
            trained = self._carried_along(trained, mean)
        new = [name for name, update in updates.items() if "sketch" in update.tensors]
        for name in new:
            tensors[f"sketch {len(values['sketched'])}"] = updates[name].tensors["sketch"]
            values["sketched"].append(name)
        slots = enumerate(values["sketched"])
        tensors |= {f"model {slot}": trained[name] for slot, name in slots if name in trained}
        if new:
            self._relate()

    def look_ahead(self) -> None:
        tensors = self.state.tensors
        before, models = (
            tensors["shared"],
            {g: tensors[g] for g in tensors if g.startswith("model ")},
        )
        super().look_ahead()
        tensors |= self._carried_along(models, before)

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        tensors, sketched = self.state.tensors, self.state.values["sketched"]
        sent = dict.fromkeys(clients, Bundle({"model": tensors["shared"]}))
        if not (slots := [slot for slot, name in enumerate(sketched) if name in sent]):
            return sent
        models = [tensors[f"model {slot}"] for slot in range(len(sketched))]
        mixed = head_tensors(self.architecture) if self.settings.body == "shared" else models[0]
        blended = blend(models, sorted(set(mixed) - self.frozen), tensors["mix"]["weights"][slots])
        return sent | {
            sketched[slot]: Bundle({"model": tensors["shared"] | weights})
            for slot, weights in zip(slots, blended, strict=True)
        }

    def details(self) -> dict[str, Any]:
        names, details = self.state.values["sketched"], {}
        if not names:
            return {"clusters": [list(self.roster.rows)]}
        mix, slot = self.state.tensors["mix"], {name: n for n, name in enumerate(names)}
        clusters: dict[int, list[str]] = {}
        for name in (name for name in self.roster.rows if name in slot):
            clusters.setdefault(int(mix["clusters"][slot[name]]), []).append(name)
        order = [name for members in clusters.values() for name in members]
        shown = order[:: -(-len(order) // _MOST_SHOWN)]
        slots = [slot[name] for name in shown]
        matrix = mix["weights"][slots][:, slots].numpy().round(5).tolist()
        details = {
            "clusters": list(clusters.values()),
            "affinity": {"clients": shown, "weights": matrix},
        }
        if budget := sketch_budget(self.config):
            spent = epsilon_of([(noise_for(*budget, 1.0, 1), 1.0, 1)], budget.delta)
            details["sketch"] = {"epsilon": spent, "delta": budget.delta}
        return details

    def _carried_along(self, trained: dict[str, Weights], mean: Weights) -> dict[str, Weights]:
        """Each model moves as far as the server optimiser has moved the shared one from `mean`."""
        stepped = self.state.tensors["shared"]
        beyond = {name: t - mean[name] for name, t in stepped.items() if t is not mean[name]}
        return {
            client: model | {name: (model[name] + t).nan_to_num() for name, t in beyond.items()}
            for client, model in trained.items()
        }

    def _blank(self) -> Weights:
        classes = sketch_classes(self.schema)
        moments = torch.zeros(classes, self.settings.dimensions * self.settings.features)
        return {"counts": torch.zeros(classes), "sums": moments, "squares": moments}

    def _relate(self) -> None:
        tensors, names = self.state.tensors, self.state.values["sketched"]
        rows = np.array([self.weight(name) for name in names], dtype=float)
        budget = sketch_budget(self.config)
        noise = sketch_sensitivity(self.config) * noise_for(*budget, 1.0, 1) if budget else 0.0
        sketches = [tensors[f"sketch {slot}"] for slot in range(len(names))]
        held = np.array([self.roster.rows[name].train for name in names], dtype=float)
        mixtures = affinity.mixtures(sketches, held, noise)
        costs = affinity.distances(mixtures, _LABEL_PENALTY)
        distance = affinity.over_median(costs, least=_LABEL_PENALTY)
        labels = np.zeros(len(names), dtype=int)
        if self.settings.clusters:
            domains = affinity.find_domains(mixtures)
            distance = distance + _DOMAIN_PENALTY * (domains[:, None] != domains)
            labels = domains if domains.any() else affinity.find_clusters(costs)
        near = affinity.affinities(distance, rows, self.settings.tau)
        mix = {"weights": affinity.two_level(near, labels, rows), "clusters": labels}
        tensors["mix"] = {name: torch.from_numpy(array) for name, array in mix.items()}
