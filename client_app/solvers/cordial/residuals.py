"""Cordial learning where one client holds the labels, which is vertical federated learning.

That client sends what its prediction still misses, shared out among its peers. Each peer trains its
embedding toward the present one plus that share, as in backfitting an additive model.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from client_app.client import Client
from client_app.passes import Batch, Pass
from client_app.solvers.cordial.peers import add_peers
from client_app.solvers.cordial.rules import RoundData
from sarto_core.bundle import Bundle, Weights

_CLASS_STEP = 2.0
"""The cross-entropy's curvature is at most a half, so this step in the logits cannot overshoot."""


def residuals(client: Client, weights: Weights, rows: np.ndarray, peers: Tensor) -> Tensor:
    """Return each peer's share of what the label holder misses on some of its training rows."""
    trainer, schema, train = client.trainer, client.schema, client.rows.train
    x, y = train.x[rows], torch.tensor(train.y[rows])
    joint = add_peers(trainer, weights, x, trainer.outputs(weights, x), peers.numpy())
    outputs = torch.from_numpy(joint).float()
    if schema.classes:
        missed = _CLASS_STEP * (functional.one_hot(y, schema.outputs) - outputs.softmax(dim=1))
        missed *= torch.tensor(schema.class_weights or [1.0] * schema.outputs)[y, None]
    else:
        missed = y.view(outputs.shape) - outputs
    return missed / len(schema.peers)


def toward_residuals(data: RoundData, work: Pass, state: Bundle) -> Pass:
    """Describe the pass of a client without labels. A row that the holder lacks adds no loss."""
    trainer = data.client.trainer
    present = trainer.outputs(work.start, data.client.rows.train.x[data.rows.numpy()])
    targets = (torch.from_numpy(present).float() + data.peers).to(trainer.device)

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        wanted = targets[data.steps[batch.step]]
        errors = model(batch.x).float() - wanted.nan_to_num(0)
        return (errors * wanted.isfinite()).square().mean(dim=1)

    return replace(work, loss=loss, batches=[data.rows[step] for step in data.steps])
