"""FedSelect (Tamirisa et al., 2024): each entry is the mean over the clients that still share it."""

from collections.abc import Sequence

import torch

from strategies.base import Round, Sum
from strategies.fedavg import FedAvg


class FedSelect(FedAvg):
    """Averages each entry over the clients that share it."""

    group = "common"

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        w = self.state.tensors[self.group]
        names = [name for name, _ in self.architecture.named_parameters() if name in w]
        expect = {self.group: w, "sharing": {n: torch.zeros_like(w[n]).bool() for n in names}}
        if not (total := (yield Sum(self.deliver(cohort), dict.fromkeys(cohort, expect)))):
            return
        # A client returns the entries that it keeps unchanged, so they dilute the mean.
        mean = total.mean(self.group)
        for name, sharing in total.sum("sharing").items():
            rows = torch.from_numpy(sharing).to(w[name].dtype)
            undiluted = w[name].lerp(mean[name], total.weight(self.group) / rows.clamp(min=1))
            mean[name] = undiluted.where(rows > 0, w[name]).nan_to_num()
        self.step(self.group, mean)
