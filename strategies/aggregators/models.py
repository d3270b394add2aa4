"""Applies a rule to models: all their floating-point tensors together, as updates."""

from collections.abc import Sequence

import torch

from sarto_core.bundle import Weights
from strategies.aggregators import Aggregate, Aggregator

_LEAST_VARIANCE = 1e-12


def combine(
    models: Sequence[Weights], base: Weights, rows: Sequence[int], rule: Aggregator
) -> tuple[Weights, Aggregate]:
    """`base + rule(models − base)`. Counters take the clients' median, and keep their type."""
    floats = [name for name, tensor in base.items() if tensor.is_floating_point()]
    sizes = [base[name].numel() for name in floats]
    wide = any(base[name].dtype == torch.float64 for name in floats)
    matrix = torch.empty(len(models), sum(sizes), dtype=torch.float64 if wide else torch.float32)
    for row, model in zip(matrix, models, strict=True):
        for part, name in zip(row.split(sizes), floats, strict=True):
            torch.sub(model[name].reshape(-1), base[name].reshape(-1), out=part)
        row.nan_to_num_()  # the difference of two finite numbers can overflow
    aggregate = rule(matrix, rows)
    updates = dict(zip(floats, aggregate.update.split(sizes), strict=True))
    merged = {}
    for name, start in base.items():
        if name in updates:
            merged[name] = (start + updates[name].view(start.shape)).to(start.dtype).nan_to_num()
        else:
            counts = torch.stack([model[name].long() for model in models])
            merged[name] = counts.median(dim=0).values.to(start.dtype)
        if name.endswith("running_var"):
            merged[name] = merged[name].clamp(min=_LEAST_VARIANCE)
    return merged, aggregate
