"""Faster training steps on one core, for a sequence with a convolution, 2×2 max pooling and ReLU."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from client_app.training.vectorised_layers import in_order, is_hooked

Forward = Callable[[Tensor], Tensor]


def fused_forward(model: nn.Module) -> Forward | None:
    """Return what computes the same as the model, or `None` if none of its layers can be fused."""
    if any(is_hooked(layer) or "forward" in vars(layer) for layer in model.modules()):
        return None
    layers, steps = [layer for _, layer in in_order(model)], list[Forward]()
    while layers:
        fuses = _can_fuse(*layers[:3])
        steps.append(partial(_block, layers[:3]) if fuses else layers[0])
        del layers[: 3 if fuses else 1]
    if all(isinstance(step, nn.Module) for step in steps):
        return None
    return partial(reduce, lambda x, step: step(x), steps)


def _can_fuse(convolution: nn.Module, *after: nn.Module) -> bool:
    """By exact type: a subclass may compute anything."""
    if type(convolution) is not nn.Conv2d or {*map(type, after)} != {nn.MaxPool2d, nn.ReLU}:
        return False
    (pool,) = (layer for layer in after if isinstance(layer, nn.MaxPool2d))
    return (
        convolution.stride == convolution.dilation == (1, 1)
        and convolution.groups == 1
        and convolution.padding_mode == "zeros"
        and not isinstance(convolution.padding, str)
        and all(size in (2, (2, 2)) for size in (pool.kernel_size, pool.stride))
        and (pool.padding, pool.dilation) == (0, 1)
        and not (pool.ceil_mode or pool.return_indices)
    )


def _block(layers: list[Any], x: Tensor) -> Tensor:
    from client_app.training.fused.pooled_convolution import PooledConvolution  # it loads Numba

    convolution, second, third = layers
    weight, (down, across) = convolution.weight, convolution.padding
    padded = functional.pad(x, (across, across, down, down)) if down or across else x
    # The kernels check nothing, so whatever might not fit is left to torch and its errors.
    if (
        x.dim() == 4
        and x.dtype == weight.dtype == torch.float32
        and x.shape[1] == weight.shape[1]
        and all(padded.shape[axis] > weight.shape[axis] for axis in (2, 3))
    ):
        return PooledConvolution.apply(padded, weight, convolution.bias)
    return third(second(convolution(x)))
