"""FedDBE (Zhang et al., 2023): FedAvg, and once the federation's mean of the features."""

from collections.abc import Mapping, Sequence

import torch

from sarto_core.bundle import Bundle, Weights
from sarto_core.models.parts import check_linear_head, linear_head
from strategies.base import Round, Sum
from strategies.fedavg import FedAvg


class FedDbe(FedAvg):
    """Averages the models. In the first round it also averages the clients' mean features."""

    def begin(self, initial: Weights) -> None:
        check_linear_head(self.architecture, self.config, self.schema)
        super().begin(initial)

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        tensors = self.state.tensors
        expect = {"shared": tensors["shared"]}
        if "consensus" not in tensors:
            weight, _ = linear_head(self.architecture)
            expect["features"] = {"mean": torch.zeros(tensors["shared"][weight].shape[1])}
        if total := (yield Sum(self.deliver(cohort), dict.fromkeys(cohort, expect))):
            self.step("shared", total.mean("shared"))
            if "features" in expect:
                tensors["consensus"] = total.mean("features")

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        groups = {g: t for g, t in self.state.tensors.items() if g in ("shared", "consensus")}
        return dict.fromkeys(clients, Bundle(groups))
