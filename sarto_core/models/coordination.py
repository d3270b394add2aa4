"""Cordial learning's layer for the peers' embeddings z of a row:

    output = own + Λ·(z − E[z]),

where E[z] is what the client expects from its own embedding or its inputs. An absent peer adds
nothing, so with none the model is an ordinary one.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sarto_core.bundle import Weights
from sarto_core.data.schema import Schema

NAME = "coordination"
WEIGHT, ON_OWN, ON_INPUTS = (f"{NAME}.{kind}" for kind in ("weight", "on_own", "on_inputs"))


class Coordination(nn.Module):
    """A layer that only holds the tensors, since a model's `forward` is given no peers."""

    def __init__(self, schema: Schema, *, on_inputs: bool) -> None:
        super().__init__()
        size, inputs = sum(schema.peers.values()), math.prod(schema.inputs.shape)
        self.weight = nn.Parameter(torch.zeros(schema.outputs, size))
        self.register_buffer("on_own", torch.zeros(size, schema.outputs + 1))
        if on_inputs:
            self.register_buffer("on_inputs", torch.zeros(size, inputs + 1))

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs


def with_ones(x: Tensor) -> Tensor:
    """Flatten each row, and append a 1."""
    return nn.functional.pad(x.flatten(1), (0, 1), value=1.0)


def coordinated(
    weights: Weights, outputs: Tensor, peers: Tensor, x: Tensor | None = None
) -> Tensor:
    """Add what the peers' embeddings contribute to a model's outputs.

    `peers` is NaN where one is absent. `x` is needed if the model has `on_inputs`.
    """
    news = peers - with_ones(outputs.detach()) @ weights[ON_OWN].T
    if x is not None:
        news = news - with_ones(x) @ weights[ON_INPUTS].T
    return outputs + news.nan_to_num(0) @ weights[WEIGHT].T


def columns_of(peers: Mapping[str, int]) -> dict[str, slice]:
    """Return where each peer's embedding lies among all."""
    ends = torch.tensor(list(peers.values())).cumsum(0).tolist()
    return {name: slice(end - peers[name], end) for name, end in zip(peers, ends, strict=True)}
