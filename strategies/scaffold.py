"""SCAFFOLD (Karimireddy et al., 2020): w as in FedAvg, and c ← c + Σ nᵢΔcᵢ / N.

N counts the rows of all clients, sampled or not, so that c stays the mean of all the cᵢ.
"""

from collections.abc import Sequence

import torch

from sarto_core.bundle import Bundle, Weights
from strategies.base import Round, Sum
from strategies.fedavg import FedAvg


class Scaffold(FedAvg):
    """Averages the models, and keeps the mean of the clients' control variates."""

    def begin(self, initial: Weights) -> None:
        super().begin(initial)
        trained = (name for name, p in self.architecture.named_parameters() if p.requires_grad)
        self.state.tensors["control"] = {name: torch.zeros_like(initial[name]) for name in trained}

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        rows = sum(map(self.weight, self.roster.rows))
        kept = self.state.values.get("total", rows) / rows  # a latecomer's cᵢ is 0
        c = {name: kept * tensor for name, tensor in self.state.tensors["control"].items()}
        self.state.tensors["control"], self.state.values["total"] = c, rows
        w = self.state.tensors["shared"]
        sent, expect = Bundle({"shared": w, "control": c}), {"shared": w, "change": c}
        if total := (yield Sum(dict.fromkeys(cohort, sent), dict.fromkeys(cohort, expect))):
            change, share = total.mean("change"), total.weight("change") / rows
            self.step("shared", total.mean("shared"))
            self.state.tensors["control"] = {n: (c[n] + share * change[n]).nan_to_num() for n in c}
