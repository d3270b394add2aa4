"""Finds a model's hidden channels, with the layers that write them and those that read them.

Channels that a residual sum joins are the same channels, and so share their gates.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import torch
from torch import fx, nn
from torch.nn import functional

from sarto_core.errors import UserError

_MAPS = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d
_NORM = nn.modules.batchnorm._BatchNorm
_SUMS = {operator.add, operator.iadd, torch.add}
_BY_CHANNEL = {
    *("relu", "flatten", "contiguous", torch.relu, torch.flatten, functional.relu),
    *(functional.max_pool2d, functional.avg_pool2d, functional.adaptive_avg_pool2d),
}


@dataclass(eq=False)
class Link:
    """The channels between layers."""

    channels: int
    writers: list[str]
    norms: list[str] = field(default_factory=list)
    readers: dict[str, int] = field(default_factory=dict)
    """How many of each reader's inputs a channel is: more than one after flattening."""

    @property
    def layer(self) -> str:
        """The name by which their gates go."""
        return self.writers[0]


_known = WeakKeyDictionary[nn.Module, list[Link]]()


def links_of(model: nn.Module) -> list[Link]:
    """List a model's gated channels. Raises `UserError` if it has a step that mixes them."""
    if model not in _known:
        if sum(isinstance(layer, _MAPS) for layer in model.modules()) < 2:
            raise UserError(
                "This algorithm gates hidden channels, and all that trains here is one layer. "
                "Choose model=cnn_bn or mlp, without model.freeze."
            )
        try:
            graph = _Tracer().trace(model)
        except (fx.proxy.TraceError, RuntimeError, TypeError) as error:
            raise _cannot_gate(f"this model ({type(model).__name__})") from error
        _known[model] = _follow(model, graph)
    return _known[model]


def output_reader(links: Sequence[Link]) -> str:
    """Return the layer that makes the model's outputs."""
    hidden = {writer for link in links for writer in link.writers}
    return next(reader for link in links for reader in link.readers if reader not in hidden)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        whole = isinstance(m, (*_MAPS, _NORM)) or not m.state_dict()
        return whole or super().is_leaf_module(m, module_qualified_name)


def _follow(model: nn.Module, graph: fx.Graph) -> list[Link]:
    carried: dict[fx.Node, Link | None] = {}  # the model's inputs have no gates
    seen: set[str] = set()
    for node in graph.nodes:
        given = [carried[source] for source in node.all_input_nodes]
        link, name = given[0] if given else None, str(node.target)
        layer = model.get_submodule(name) if node.op == "call_module" else None
        by_channel = layer is not None or node.target in _BY_CHANNEL
        if layer is not None and layer.state_dict():
            if name in seen:
                raise _cannot_gate(f"{name}, which runs twice,")
            seen.add(name)
            link = _through(name, layer, link)
        elif node.target in _SUMS and len(given) == 2 and link and (other := given[1]):
            _join(link, other, node)
            carried = {n: link if held is other else held for n, held in carried.items()}
        elif node.op == "output":
            if not (len(given) == 1 and link and len(link.writers) == 1) or link.readers:
                raise _cannot_gate("this model's outputs")
        elif node.op == "get_attr" or len(given) > 1 or (link and not by_channel):
            raise _cannot_gate(node.name)
        carried[node] = link
    return [link for link in dict.fromkeys(carried.values()) if link and link.readers]


def _through(name: str, layer: nn.Module, link: Link | None) -> Link:
    if isinstance(layer, _NORM) and link and layer.num_features == link.channels:
        link.norms.append(name)
        return link
    if isinstance(layer, _MAPS) and getattr(layer, "groups", 1) == 1:
        outputs, inputs = layer.weight.shape[:2]
        if not (link and inputs % link.channels):
            if link:
                link.readers[name] = inputs // link.channels
            return Link(outputs, [name])
    raise _cannot_gate(f"{name} ({type(layer).__name__})")


def _join(link: Link, other: Link, node: fx.Node) -> None:
    if other.channels != link.channels:
        raise _cannot_gate(node.name)
    if other is not link:
        link.writers += other.writers
        link.norms += other.norms
        link.readers |= other.readers


def _cannot_gate(place: str) -> UserError:
    return UserError(
        f"The channels of {place} cannot be gated. That needs linear, convolutional and BatchNorm "
        "layers, in a sequence or with residual sums, such as model=cnn_bn, resnet18 or mlp."
    )
