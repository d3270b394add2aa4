"""FedSelect (Tamirisa et al., 2024): each entry is the mean over the clients that still share it."""

from collections.abc import Sequence

import numpy as np
import torch

from sarto_core.bundle import Bundle
from strategies.base import Exchange, Round
from strategies.fedavg import FedAvg


class FedSelect(FedAvg):
    group = "common"

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        w = self.state.tensors[self.group]
        sizes = {
            name: w[name].numel() for name, _ in self.architecture.named_parameters() if name in w
        }
        bits = {name: torch.zeros(-(-size // 8), dtype=torch.uint8) for name, size in sizes.items()}
        sent, expect = Bundle({self.group: w}), {self.group: w, "personal": bits}
        updates = yield Exchange(dict.fromkeys(cohort, sent), dict.fromkeys(cohort, expect))
        if not updates:
            return
        trained = {name: dict(update.tensors[self.group]) for name, update in updates.items()}
        sharing = {name: torch.zeros_like(w[name]) for name in sizes}
        for client, update in updates.items():
            for name, size in sizes.items():
                personal = np.unpackbits(update.tensors["personal"][name].numpy(), count=size)
                shared = torch.from_numpy(personal == 0).view(w[name].shape)
                trained[client][name] = trained[client][name].where(shared, w[name])
                sharing[name] += shared * self.weight(client)
        mean, total = self.aggregate(trained, w), sum(map(self.weight, updates))
        self.state.tensors[self.group] = mean | {
            name: w[name]
            .lerp(mean[name], total / rows.clamp(min=1))
            .where(rows > 0, w[name])
            .nan_to_num()
            for name, rows in sharing.items()
        }
