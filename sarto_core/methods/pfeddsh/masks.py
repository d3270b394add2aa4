"""Gates on a model's hidden channels.

A gate acts where a layer reads its channel, so after BatchNorm and the activation.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from sarto_core.bundle import Weights
from sarto_core.methods.pfeddsh.links import Link, output_reader


def along(dim: int, values: Tensor, like: Tensor) -> Tensor:
    """Shape `values` to multiply `like` along `dim`."""
    return values.view([-1 if other == dim else 1 for other in range(like.dim())])


def factors(links: Sequence[Link], gates: Weights, weights: Weights) -> dict[str, list[Tensor]]:
    """Return, for each tensor that the gates touch, those of its rows and of its columns."""
    found: dict[str, list[Tensor]] = {}
    for link in links:
        gate, rows = gates[link.layer], {*link.writers, *link.norms}
        for name, tensor in weights.items():
            if name.rpartition(".")[0] in rows and tensor.dim():
                found.setdefault(name, []).append(along(0, gate > 0, tensor))
        for reader, repeat in link.readers.items():
            name = f"{reader}.weight"
            found.setdefault(name, []).append(
                along(1, gate.repeat_interleave(repeat), weights[name])
            )
    return found


def within(links: Sequence[Link], channels: Weights, weights: Weights) -> Weights:
    """Mark the entries between the given channels. Tensors that gates do not touch are left out."""
    found = factors(links, channels, weights)
    return {name: (mask[0] > 0) & (mask[-1] > 0) for name, mask in found.items()}


def frozen(links: Sequence[Link], claimed: Weights, weights: Weights) -> Weights:
    """Mark the entries that earlier waves depend on. Each of their clients has its own classifier."""
    held = within(links, claimed, weights)
    del held[f"{output_reader(links)}.weight"]
    return held


def crossing(links: Sequence[Link], claimed: Weights, weights: Weights) -> Weights:
    """Return the weights from a free channel to a claimed one, or to an output."""
    found, rows = {}, {writer: claimed[link.layer] for link in links for writer in link.writers}
    for link in links:
        for reader, repeat in link.readers.items():
            weight = weights[name := f"{reader}.weight"]
            free = along(1, ~claimed[link.layer].repeat_interleave(repeat), weight)
            found[name] = free & along(0, rows[reader], weight) if reader in rows else free
    return found


def folded(links: Sequence[Link], gates: Weights, weights: Weights) -> Weights:
    """Return an ordinary model that answers as the gated one, with zeros for each shut channel."""
    model = dict(weights)
    for name, along_axes in factors(links, gates, weights).items():
        for factor in along_axes:
            model[name] = torch.where(factor > 0, model[name] * factor, 0)
    return model


def packed(weights: Weights, masks: Mapping[str, Tensor]) -> Weights:
    """Return the smaller model of only the entries in `masks`, which come from `within`."""
    small = dict(weights)
    for name in masks.keys() & weights.keys():
        mask, tensor = masks[name], weights[name]
        shape = [
            size
            if mask.shape[dim] == 1
            else int(mask.movedim(dim, 0).reshape(size, -1).any(1).sum())
            for dim, size in enumerate(tensor.shape)
        ]
        small[name] = tensor.masked_select(mask).view(shape)
    return small


def unpacked(small: Weights, masks: Mapping[str, Tensor], like: Weights) -> Weights:
    """Undo `packed`, with 0 elsewhere."""
    return small | {
        n: torch.zeros_like(like[n]).masked_scatter(m, small[n]) for n, m in masks.items()
    }
