"""PeFLL's client: it runs the shared encoder over its rows, forward and backward."""

import numpy as np
import torch
from torch import Tensor

from client_app.solvers.given import TrainGiven
from sarto_core.bundle import Bundle, Weights
from sarto_core.methods.pefll import embed
from sarto_core.seeds import stream

_MOST_ROWS = 256


class PeFll(TrainGiven):
    """Trains a generated model, and runs the encoder that it is generated from."""

    exchanges = ("train", "embed", "encode")

    def embed(self, received: Bundle, state: Bundle) -> Bundle:
        """Send the mean encoding of the client's rows."""
        return Bundle({"embedding": {"mean": self._embedding(received.tensors["encoder"])}})

    def encode(self, received: Bundle, state: Bundle) -> Bundle:
        """Send the encoder, moved so as to follow the server's step for this client's embedding."""
        encoder = {n: t.detach().requires_grad_() for n, t in received.tensors["encoder"].items()}
        step = received.tensors["embedding"]["step"]
        moves = torch.autograd.grad(self._embedding(encoder), list(encoder.values()), step)
        return Bundle(
            {"encoder": {n: encoder[n].detach() + m for n, m in zip(encoder, moves, strict=True)}}
        )

    def _embedding(self, encoder: Weights) -> Tensor:
        client, rows = self.client, self.client.rows.train
        order = stream(client.config.seed, client.name, "embedding").permutation(len(rows))
        drawn = np.sort(order[:_MOST_ROWS])
        x = client.trainer.inputs(rows.x[drawn]).cpu()
        return embed(encoder, x, torch.from_numpy(rows.y[drawn]))
