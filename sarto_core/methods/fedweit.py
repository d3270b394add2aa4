"""FedWeIT's sparse parts as they travel: the largest entries of each matrix, and their places."""

import math

import torch
from torch import Tensor

from sarto_core.bundle import Weights


def thinned(dense: Weights, density: float) -> Weights:
    """Keep the largest entries of each matrix, as their places and values."""
    sparse: Weights = {}
    for name, tensor in dense.items():
        count = math.ceil(round(density * tensor.numel(), 9))
        places = tensor.abs().flatten().topk(count, sorted=False).indices.sort().values
        sparse |= {f"{name} values": tensor.flatten()[places], f"{name} places": places.int()}
    return sparse


def spread(sparse: Weights, name: str, like: Tensor) -> Tensor:
    """Make a dense matrix of a sparse part. A place outside it, from an attacker, counts as its edge."""
    places = sparse[f"{name} places"].long().clamp(0, like.numel() - 1)
    flat = torch.zeros(like.numel(), dtype=like.dtype)
    return flat.index_add(0, places, sparse[f"{name} values"]).view(like.shape)
