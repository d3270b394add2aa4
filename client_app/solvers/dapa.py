"""DAPA's client: train the model that is given and release a sketch when asked.

A sketch has, for every class, the count, the sum and the sum of squares of the rows' features.
Each row's features are centred, projected by a matrix that all clients share, and given norm 1.
"""

import numpy as np
import torch
from torch.nn import functional

from client_app.passes import Pass
from client_app.solvers.base import Work
from client_app.solvers.given import TrainGiven
from sarto_core.bundle import Bundle, Weights
from sarto_core.methods.dapa import TARGET_EDGES, sketch_classes, sketch_noise, sketch_sensitivity
from sarto_core.seeds import stream


class Dapa(TrainGiven):
    """Trains the model that it is given, and sends a sketch when asked."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        model, count = received.tensors["model"], self.settings.sketches
        noise = sketch_noise(self.client.config) if self._needs_noise(received) else 0.0
        trained = yield Pass(model, leaves=True, reserved=((noise, 1.0, count),) if noise else ())
        reply = Bundle({"model": trained.weights})
        if self._sends_sketch(received):
            sketch = self._sketch(received.tensors.get("extractor", model))
            if sketch and noise:
                sensitivity = sketch_sensitivity(self.client.config)
                # The budget is for `count` releases, whatever numbers a server asks for.
                number = min(max(int(received.values["sketch"]), 1), count)
                noised = self.client.ledger.release_summary(
                    sketch, sensitivity, noise, number=number
                )
                sketch = {name: torch.from_numpy(part) for name, part in (noised or {}).items()}
            reply.tensors |= {"sketch": sketch} if sketch else {}
        return reply

    def _needs_noise(self, received: Bundle) -> bool:
        if "sketch" in self.client.withheld:
            return False
        return self.client.config.private or self._sends_sketch(received)

    def _sends_sketch(self, received: Bundle) -> bool:
        return bool(received.values.get("sketch")) and "sketch" not in self.client.withheld

    def _sketch(self, extractor: Weights) -> Weights:
        client, held = self.client, len(self.client.rows.train)
        # With no rows it is all zeros, and is made in the same way: failing would disclose that.
        rows = client.rows.train if held else client.made_up_rows()
        labels = (
            rows.y
            if client.schema.classes
            else np.digitize(rows.y.reshape(len(rows), -1)[:, 0], TARGET_EDGES)
        )
        members = functional.one_hot(torch.tensor(labels), sketch_classes(client.schema)).T.float()
        members, points = members * bool(held), torch.zeros(len(rows), 0)
        if self.settings.features:
            features = client.features(extractor, rows).flatten(1).float()
            # What follows a ReLU is mostly the same positive offset, which would use up the norm.
            centred = features - features.mean(dim=1, keepdim=True) * (features.shape[1] > 2)
            shape = features.shape[1], self.settings.dimensions
            projection = stream(client.config.seed, "projection").standard_normal(shape, np.float32)
            points = functional.normalize(centred @ torch.from_numpy(projection)).nan_to_num(
                0, 0, 0
            )
        return {
            "counts": members.sum(dim=1),
            "sums": members @ points,
            "squares": members @ points**2,
        }
