"""Gates on the channels of a model that is a plain sequence of layers.

A gate acts where the next layer reads its channel, so after BatchNorm and the activation.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sarto_core.bundle import Weights
from sarto_core.errors import UserError

_MAPS = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d


class Link(NamedTuple):
    """The channels between two layers. Their gates go by the name of the first."""

    layer: str
    norms: tuple[str, ...]
    reader: str
    channels: int
    repeat: int
    """How many of the reader's inputs a channel is: more than one after flattening."""


def links_of(model: nn.Module) -> list[Link]:
    """List a model's gated layers, each with the layer that reads it."""
    links, layer, norms, channels = [], None, [], 0
    for name, module in _leaves(model, ""):
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.num_features == channels:
            norms.append(name)
        elif isinstance(module, _MAPS) and getattr(module, "groups", 1) == 1:
            outputs, inputs = module.weight.shape[:2]
            if layer is not None and inputs % channels:
                raise _cannot_gate(name, module)
            if layer is not None:
                links.append(Link(layer, tuple(norms), name, channels, inputs // channels))
            layer, norms, channels = name, [], outputs
        elif module.state_dict():
            raise _cannot_gate(name, module)
    if not links:
        raise UserError(
            "This algorithm gates hidden channels, and all that trains here is one layer. "
            "Choose model=cnn_bn or mlp, without model.freeze."
        )
    return links


def _leaves(module: nn.Module, name: str) -> Iterator[tuple[str, nn.Module]]:
    if type(module).forward is not nn.Sequential.forward:
        yield name, module
        return
    for child_name, child in module.named_children():
        yield from _leaves(child, f"{name}.{child_name}".lstrip("."))


def _cannot_gate(name: str, module: nn.Module) -> UserError:
    return UserError(
        f"The channels of {name or 'this model'} ({type(module).__name__}) cannot be gated. That needs "
        "an nn.Sequential of linear, convolutional and BatchNorm layers, such as model=cnn_bn or mlp."
    )


def along(dim: int, values: Tensor, like: Tensor) -> Tensor:
    """Shape `values` to multiply `like` along `dim`."""
    return values.view([-1 if other == dim else 1 for other in range(like.dim())])


def factors(links: Sequence[Link], gates: Weights, weights: Weights) -> dict[str, list[Tensor]]:
    """Return, for each tensor that the gates touch, those of its rows and of its columns."""
    found: dict[str, list[Tensor]] = {}
    for link in links:
        gate, reader = gates[link.layer], f"{link.reader}.weight"
        for name, tensor in weights.items():
            if name.rpartition(".")[0] in (link.layer, *link.norms) and tensor.dim():
                found.setdefault(name, []).append(along(0, gate > 0, tensor))
        columns = gate.repeat_interleave(link.repeat)
        found.setdefault(reader, []).append(along(1, columns, weights[reader]))
    return found


def within(links: Sequence[Link], channels: Weights, weights: Weights) -> Weights:
    """Mark the entries between the given channels. Tensors that gates do not touch are left out."""
    found = factors(links, channels, weights)
    return {name: (mask[0] > 0) & (mask[-1] > 0) for name, mask in found.items()}


def frozen(links: Sequence[Link], claimed: Weights, weights: Weights) -> Weights:
    """Mark the entries that earlier waves depend on. Each of their clients has its own classifier."""
    held = within(links, claimed, weights)
    del held[f"{links[-1].reader}.weight"]
    return held


def crossing(links: Sequence[Link], claimed: Weights, weights: Weights) -> Weights:
    """Return the weights from a free channel to a claimed one, or to an output."""
    found = {}
    for link in links:
        weight = weights[name := f"{link.reader}.weight"]
        free = along(1, ~claimed[link.layer].repeat_interleave(link.repeat), weight)
        found[name] = (
            free & along(0, claimed[link.reader], weight) if link.reader in claimed else free
        )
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
