"""DAPA: distribution-aware personalised aggregation.

After some rounds of FedAvg, that model is kept as the extractor, and each client sends a sketch
made with it. From then on client i gets Σⱼ Wᵢⱼxⱼ, where xⱼ is client j's latest model and W comes
from the sketches. With `body=adaptive` the body has a W of its own, from the features alone.
A client without a sketch of the current extractor gets FedAvg's mean.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from sarto_core.accounting import epsilon_of
from sarto_core.bundle import Bundle, Weights
from sarto_core.errors import UserError
from sarto_core.methods.dapa import sketch_budget, sketch_classes, sketch_noise, sketch_sensitivity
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
            self._renew_extractor(number)
            for name in set(cohort) - set(values["sketched"]):
                sent[name] = self._with_request(sent[name])
                replies[name] = [expect | {"sketch": self._blank()}, expect]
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
        mixed = [dict(tensors["shared"]) for _ in slots]
        for key, names in self._parts().items():
            blended = blend(models, sorted(names - self.frozen), tensors["mix"][key][slots])
            for model, weights in zip(mixed, blended, strict=True):
                model |= weights
        return sent | {
            sketched[slot]: Bundle({"model": model})
            for slot, model in zip(slots, mixed, strict=True)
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
        together = mix["clusters"][:, None] == mix["clusters"]
        details["own_cluster"] = {
            part: (mix[key] * together).sum(dim=1).mean().item()
            for part, key in (("head", "weights"), ("body", "body"))
            if key in mix
        }
        if budget := sketch_budget(self.config):
            released = self.state.values.get("extractors", 1)
            spent = epsilon_of([(sketch_noise(self.config), 1.0, released)], budget.delta)
            details["sketch"] = {"epsilon": spent, "delta": budget.delta}
        return details

    def _renew_extractor(self, number: int) -> None:
        """The rounds after the warm-up fall into equal stretches, each with an extractor of its own."""
        tensors, values, count = self.state.tensors, self.state.values, self.settings.sketches
        passed = (number - values["warmup"] - 1) / max(1, self.config.rounds - values["warmup"])
        due = min(count, 1 + int(passed * count))
        if "extractor" in tensors and due <= values.get("extractors", 1):
            return
        for slot in range(len(values["sketched"])):  # features of two extractors do not compare
            del tensors[f"sketch {slot}"], tensors[f"model {slot}"]
        tensors["extractor"] = tensors["shared"]
        values |= {"extractors": due, "sketched": []}

    def _with_request(self, sent: Bundle) -> Bundle:
        extractor = self.state.tensors["extractor"]
        beside = {} if sent.tensors["model"] is extractor else {"extractor": extractor}
        return Bundle(sent.tensors | beside, {"sketch": self.state.values.get("extractors", 1)})

    def _parts(self) -> dict[str, set[str]]:
        """The tensors that each matrix of weights mixes. Any others are the shared model's."""
        whole = set(self.state.tensors["shared"])
        if self.settings.body == "affinity":
            return {"weights": whole}
        head = head_tensors(self.architecture)
        return {"weights": head} | (
            {} if self.settings.body == "shared" else {"body": whole - head}
        )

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
        noise = sketch_sensitivity(self.config) * sketch_noise(self.config)
        sketches = [tensors[f"sketch {slot}"] for slot in range(len(names))]
        held = np.array([self.roster.rows[name].train for name in names], dtype=float)
        mixtures = affinity.mixtures(sketches, held, noise)
        costs = affinity.distances(mixtures, _LABEL_PENALTY)
        domains = labels = np.zeros(len(names), dtype=int)
        if self.settings.clusters:
            domains = affinity.find_domains(mixtures)
            labels = domains if domains.any() else affinity.find_clusters(costs)

        def weights(costs: np.ndarray, apart: np.ndarray) -> np.ndarray:
            distance = affinity.over_median(costs, least=_LABEL_PENALTY) * self.settings.affinity
            distance = distance + _DOMAIN_PENALTY * (apart[:, None] != apart)
            near = affinity.affinities(distance, rows, self.settings.tau)
            return affinity.two_level(near, labels, rows)

        mix = {"clusters": labels}
        mix["weights"] = weights(costs, domains if self.settings.affinity else labels)
        if self.settings.body == "adaptive":
            mix["body"] = weights(affinity.feature_distances(mixtures), domains)
        tensors["mix"] = {name: torch.from_numpy(array) for name, array in mix.items()}
