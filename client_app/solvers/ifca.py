"""IFCA (Ghosh, Chung, Yin and Ramchandran, 2020): train the model with the least loss here."""

import numpy as np

from client_app.passes import Pass
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights
from sarto_core.data.rows import Rows
from sarto_core.seeds import stream

_MOST_ROWS = 512
"""The choice is made on a sample, since it costs a forward pass for each model."""


class Ifca(Solver):
    """Trains whichever cluster's model fits its rows best."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        group = self._best(received)
        trained = yield Pass(received.tensors[group], leaves=True)
        return Bundle({group: trained.weights})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        return {"cluster": received.tensors[self._best(received)]}

    def _best(self, received: Bundle) -> str:
        client, rows = self.client, self.client.rows.train
        order = stream(client.config.seed, client.name, "choice").permutation(len(rows))
        drawn = np.sort(order[:_MOST_ROWS])
        sample = Rows(rows.x[drawn], rows.y[drawn])

        def loss(group: str) -> float:
            outputs = client.outputs(received.tensors[group], sample)
            losses = client.task.row_losses(outputs, sample.y)
            return np.nan_to_num(losses.mean(), nan=np.inf)

        return min(received.tensors, key=loss)
