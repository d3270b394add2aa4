"""Applies a rule to models: all their floating-point tensors together, as updates."""

from collections.abc import Sequence

import numpy as np
import torch

from sarto_core.bundle import Weights
from strategies.aggregators import Aggregate, Aggregator
from strategies.aggregators.distances import mix
from strategies.aggregators.updates import Updates

_LEAST_VARIANCE = 1e-12


def combine(
    models: Sequence[Weights], base: Weights, rows: Sequence[int], rule: Aggregator
) -> tuple[Weights, Aggregate]:
    """`base + rule(models − base)`. Counters take the clients' median, and keep their type."""
    floats = [name for name, tensor in base.items() if tensor.is_floating_point()]
    sizes = [base[name].numel() for name in floats]
    rows_of_tensors = [[model[name] for name in floats] for model in models]
    aggregate = rule(Updates(rows_of_tensors, [base[name] for name in floats]), rows)
    updates = dict(zip(floats, aggregate.update.split(sizes), strict=True))
    merged = {}
    for name, start in base.items():
        if name in updates:
            merged[name] = (start + updates[name].view(start.shape)).to(start.dtype).nan_to_num()
        else:
            counts = torch.stack([model[name].long() for model in models])
            merged[name] = counts.median(dim=0).values.to(start.dtype)
        merged[name] = _sound(name, merged[name])
    return merged, aggregate


def blend(models: Sequence[Weights], names: Sequence[str], shares: torch.Tensor) -> list[Weights]:
    """For each row of `shares`, that mix of the models' floating-point tensors among `names`."""
    distinct, which = np.unique(shares.numpy(), axis=0, return_inverse=True)
    mixes: list[Weights] = [{} for _ in distinct]
    for name in names:
        if (like := models[0][name]).is_floating_point():
            mixed = mix(
                distinct, Updates([[model[name]] for model in models], [torch.zeros_like(like)])
            )
            for weights, row in zip(mixes, mixed, strict=True):
                weights[name] = _sound(name, row.view(like.shape).to(like.dtype).nan_to_num())
    return [mixes[row] for row in which.reshape(-1)]


def _sound(name: str, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clamp(min=_LEAST_VARIANCE) if name.endswith("running_var") else tensor
