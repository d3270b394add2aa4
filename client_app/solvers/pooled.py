"""Pooled training, which only a simulation can do.

A client's model is the pooled one with log(own class shares / pooled shares) added to its logits. That is
Bayes' rule if a class looks the same at every client. Validation rows may prefer the pooled model as it is.
"""

from dataclasses import replace

import numpy as np

from client_app.class_shares import log_shares
from client_app.passes import Pass
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights
from sarto_core.data.rows import Rows
from sarto_core.models.parts import linear_head


class Pooled(Solver):
    """Trains on all clients' training rows, and moves the result to one client's class shares."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        client = self.client
        if "pooled" not in client.cache:
            client.cache["pooled"] = self._pooled_rows()
        client.rows = client.rows._replace(train=client.cache["pooled"])  # for this message only
        trained = yield Pass(received.tensors["shared"], leaves=True)
        classes = {"log shares": log_shares(client.rows.train, client.schema)}
        return Bundle({"shared": trained.weights, "classes": classes})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        client, w = self.client, received.tensors["shared"]
        _, bias = linear_head(client.trainer.model)
        shift = log_shares(client.rows.train, client.schema)
        shift -= received.tensors["classes"]["log shares"]
        return {"class shares": w | {bias: w[bias] + shift}, "pooled": w}

    def _pooled_rows(self) -> Rows:
        client = self.client
        parts = [
            replace(client, name=name, folder=client.folder / "pooled" / str(number)).rows.train
            for number, name in enumerate(client.source.names)
        ]
        # The array's type says whether its rows have passed a frozen body.
        x = np.concatenate([part.x for part in parts]).view(type(parts[0].x))
        return Rows(x, np.concatenate([part.y for part in parts]))
