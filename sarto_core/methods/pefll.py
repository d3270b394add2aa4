"""PeFLL's encoder. A client's embedding is its mean over rows, each with its target."""

import torch
from torch import Tensor
from torch.nn import functional

from sarto_core.bundle import Weights
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.tasks import task_of

_POOLED, _HIDDEN = 64, 64


def new_encoder(schema: Schema, outputs: int, seed: int) -> Weights:
    """Make the encoder's starting weights."""
    if task_of(schema).example_targets(1).size > schema.outputs:
        raise UserError(f"PeFLL cannot embed rows of data.task={schema.task}. Choose pfedhn.")
    random = torch.Generator().manual_seed(seed)
    return {
        "inputs": torch.randn(_HIDDEN, _POOLED, generator=random) / _POOLED,
        "targets": torch.randn(_HIDDEN, schema.outputs, generator=random),
        "outputs": torch.randn(outputs, _HIDDEN, generator=random) / (_HIDDEN * outputs) ** 0.5,
    }


def embed(encoder: Weights, x: Tensor, y: Tensor) -> Tensor:
    """Return the mean encoding of some rows.

    Any model's inputs are first pooled to a few numbers. Tokens are not quantities, and count as 0.
    """
    values = x.flatten(1).float() * x.is_floating_point()
    pooled = functional.adaptive_avg_pool1d(values[:, None], _POOLED)[:, 0]
    classes = encoder["targets"].shape[1]
    targets = (
        y.reshape(len(y), -1).nan_to_num(0.5)  # a yes-or-no target that was not recorded
        if y.is_floating_point()
        else functional.one_hot(y, classes) - 1 / classes
    )
    hidden = (pooled @ encoder["inputs"].T + targets @ encoder["targets"].T).tanh()
    return hidden.mean(dim=0) @ encoder["outputs"].T
