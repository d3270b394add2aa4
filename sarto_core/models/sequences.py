"""Reads a model as a plain sequence of layers, for code that runs them in a faster way."""

from collections.abc import Iterator

from torch import nn


def is_hooked(layer: nn.Module) -> bool:
    """Say whether calling a layer does more than its `forward`."""
    before, after = layer._forward_pre_hooks, layer._forward_hooks
    return bool(before or after or layer._backward_hooks or layer._backward_pre_hooks)


def in_order(model: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yield the layers of nested `Sequential`s, each after the start of its tensors' names."""
    if type(model) is not nn.Sequential:
        yield prefix, model
        return
    for name, layer in model._modules.items():  # `named_children` skips a layer that is used twice
        assert layer is not None
        yield from in_order(layer, f"{prefix}{name}.")
