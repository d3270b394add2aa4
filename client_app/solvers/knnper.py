"""kNN-Per (Marfoq et al., 2022): FedAvg, and then the client's own rows vote beside the shared model.

p = (1 − λ) · the model's probabilities + λ · the votes of the k rows with the nearest features.
"""

import numpy as np
import torch
from torch import Tensor

from client_app.solvers.fedavg import FedAvg
from sarto_core.bundle import Bundle, Weights
from sarto_core.data.rows import Rows
from sarto_core.models.neighbours import memory_of
from sarto_core.seeds import stream

_SHARES = 0.5, 0.0, 0.1, 0.3, 0.7, 0.9
"""The values of λ that validation rows choose among. Without any, it is the first."""
_MOST_ROWS = 10_000


class KnnPer(FedAvg):
    """Trains the shared model, and gives it a memory of the client's training rows."""

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        w, client, settings = received.tensors["shared"], self.client, self.settings
        train, random = client.rows.train, stream(client.config.seed, client.name, "memory")
        kept = np.sort(random.permutation(len(train))[:_MOST_ROWS])
        if not len(kept):
            return {"lam=0": w}
        rows = Rows(train.x[kept], train.y[kept])
        held = client.features(w, rows).flatten(1).float(), self._answers(rows.y)
        shares = _SHARES[: None if client.can_choose else 1]
        return {
            f"lam={lam:g}": w | memory_of(*held, settings.k, settings.scale, lam) if lam else w
            for lam in (shares if settings.lam == "auto" else [settings.lam])
        }

    def _answers(self, y: np.ndarray) -> Tensor:
        """A row votes with the weight that its class has in the loss, as the network has learnt to."""
        schema = self.client.schema
        if not schema.classes:
            return torch.tensor(y).reshape(len(y), -1)
        return torch.diag(torch.tensor(schema.class_weights or [1.0] * schema.outputs))[y]
