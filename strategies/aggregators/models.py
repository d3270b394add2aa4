"""Updates and mixes models' tensors, and keeps each valid and in its own type."""

from collections.abc import Sequence

import numpy as np
import torch

from sarto_core.bundle import Weights
from strategies.aggregators.distances import mix
from strategies.aggregators.updates import Updates

_LEAST_VARIANCE = 1e-12


def moved(name: str, start: torch.Tensor, update: torch.Tensor) -> torch.Tensor:
    """Return `start + update`, finite and in the type of `start`. A variance stays positive."""
    return _sound(name, (start + update.reshape(start.shape)).to(start.dtype).nan_to_num())


def median_counter(name: str, models: Sequence[Weights]) -> torch.Tensor:
    """Return the models' median of an integer or boolean tensor, in its own type."""
    counts = torch.stack([model[name].long() for model in models])
    return counts.median(dim=0).values.to(models[0][name].dtype)


def blend(models: Sequence[Weights], names: Sequence[str], shares: torch.Tensor) -> list[Weights]:
    """Return, for each row of `shares`, that mix of the models' floating-point tensors among `names`."""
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
