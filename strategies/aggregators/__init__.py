"""Rules that make one model of many. A rule is a function on a matrix with a row for each client."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from sarto_core.bundle import Weights
from sarto_core.config.types import Aggregator as AggregatorSettings
from strategies.aggregators.mean import mean

Aggregator = Callable[[torch.Tensor, Sequence[int]], torch.Tensor]
"""From a clients × numbers matrix and the clients' training rows, to one row."""


def aggregator_for(settings: AggregatorSettings) -> Aggregator:
    return partial(mean, cap=settings.cap)


def combine(models: Sequence[Weights], rows: Sequence[int], rule: Aggregator) -> Weights:
    """Apply `rule` to all floating-point tensors together. Counters take the clients' median."""
    first = models[0]
    floats = [name for name, tensor in first.items() if tensor.is_floating_point()]
    sizes = [first[name].numel() for name in floats]
    wide = any(first[name].dtype == torch.float64 for name in floats)
    matrix = torch.empty(len(models), sum(sizes), dtype=torch.float64 if wide else torch.float32)
    for row, model in zip(matrix, models, strict=True):
        for part, name in zip(row.split(sizes), floats, strict=True):
            part.copy_(model[name].reshape(-1))
    merged = dict(zip(floats, rule(matrix, rows).split(sizes), strict=True))
    for name in first.keys() - merged.keys():
        merged[name] = torch.stack([model[name].long() for model in models]).median(dim=0).values
    return {
        name: merged[name].reshape(like.shape).to(like.dtype, copy=True)
        for name, like in first.items()
    }
