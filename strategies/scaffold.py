"""SCAFFOLD (Karimireddy et al., 2020): w as in FedAvg, and c ← c + Σ nᵢΔcᵢ / N.

N counts the rows of all clients, sampled or not, so that c stays the mean of all the cᵢ.
"""

from collections.abc import Sequence

import torch

from sarto_core.bundle import Bundle, Weights
from strategies.base import Exchange, Round
from strategies.fedavg import FedAvg


class Scaffold(FedAvg):
    def begin(self, initial: Weights) -> None:
        super().begin(initial)
        trained = (name for name, p in self.architecture.named_parameters() if p.requires_grad)
        self.state.tensors["control"] = {name: torch.zeros_like(initial[name]) for name in trained}

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        total = sum(map(self.weight, self.roster.rows))
        kept = self.state.values.get("total", total) / total  # a latecomer's cᵢ is 0
        c = {name: kept * tensor for name, tensor in self.state.tensors["control"].items()}
        self.state.tensors["control"], self.state.values["total"] = c, total
        w = self.state.tensors["shared"]
        sent, expect = Bundle({"shared": w, "control": c}), {"shared": w, "change": c}
        updates = yield Exchange(dict.fromkeys(cohort, sent), dict.fromkeys(cohort, expect))
        if not updates:
            return
        trained = {name: update.tensors["shared"] for name, update in updates.items()}
        changes = {name: update.tensors["change"] for name, update in updates.items()}
        change = self.aggregate(changes, {name: torch.zeros_like(t) for name, t in c.items()})
        share = sum(map(self.weight, updates)) / total
        self.state.tensors["shared"] = self.aggregate(trained, base=w)
        self.state.tensors["control"] = {n: (c[n] + share * change[n]).nan_to_num() for n in c}
