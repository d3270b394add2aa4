"""FedProto (Tan et al., 2022). Each client keeps a model of its own, and lowers

    cross-entropy + λ·mean((features − prototype of the row's class)²),

where a class's prototype is the mean, over the clients that hold it, of their mean features.
"""

import torch

from client_app.passes import Pass
from client_app.solvers.local import Local
from sarto_core.bundle import Bundle
from sarto_core.models.parts import with_features
from strategies.base import Exchange, FederatedStrategy


class Server(FederatedStrategy):
    def begin(self, initial):
        head = [tensor for tensor in initial.values() if tensor.dim() == 2][-1]
        nothing = torch.zeros(len(head), dtype=torch.bool)
        self.state.tensors["prototypes"] = {"means": torch.zeros_like(head), "held": nothing}

    def round(self, number, cohort):
        groups = {"prototypes": self.state.tensors["prototypes"]}
        updates = yield Exchange(
            dict.fromkeys(cohort, Bundle(groups)), dict.fromkeys(cohort, groups)
        )
        old = groups["prototypes"]
        total, holders = torch.zeros_like(old["means"]), torch.zeros(len(old["held"]), 1)
        for update in updates.values():
            held = update.tensors["prototypes"]["held"][:, None]
            total += update.tensors["prototypes"]["means"] * held
            holders += held
        self.state.tensors["prototypes"] = {
            "means": torch.where(holders > 0, total / holders, old["means"]),
            "held": old["held"] | (holders[:, 0] > 0),
        }


class Client(Local):
    def train(self, received, state):
        means, held = (received.tensors["prototypes"][name] for name in ("means", "held"))

        def loss(model, batch):
            outputs, features = with_features(model, batch.x)
            target, known = means.to(features.device)[batch.y], held.to(features.device)[batch.y]
            distance = ((features - target) ** 2 * known[:, None]).mean(dim=1)
            return batch.task_loss(outputs, batch.y) + self.settings.lam * distance

        own = self.candidates(received, state)["own"]
        trained = yield Pass(own, loss=loss, optimizer=state.tensors.get("optimizer"))
        state.tensors |= {"own": trained.weights, "optimizer": trained.optimizer}

        rows = self.client.rows.train
        features, y = self.client.features(trained.weights, rows), torch.from_numpy(rows.y)
        counts = torch.bincount(y, minlength=len(held))
        mine = torch.zeros_like(means).index_add(0, y, features) / counts.clamp(min=1)[:, None]
        self.numbers["prototype_distance"] = (mine - means)[counts > 0].norm(dim=1).mean().item()
        return Bundle({"prototypes": {"means": mine, "held": counts > 0}})
