"""A model's forward pass on stacked weights. Every tensor's first dimension counts clients."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sarto_core.models.sequences import in_order, is_hooked

VectorisedLayers = Mapping[str, Tensor]
Layer = Callable[[VectorisedLayers, Tensor], Tensor]

_POINTWISE = nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.ELU, nn.Tanh, nn.Sigmoid, nn.Identity
_POOLS = nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d
_MOST_PARAMETERS_ON_A_CPU = 1 << 17
_MOST_PARAMETERS_ON_A_GPU = 1 << 23


def vectorised_layers(model: nn.Module, device: torch.device) -> list[Layer] | None:
    """Return the model's layers for vectorised clients, or `None` if that is wrong or no faster.

    Only layers that treat rows one by one and draw no random numbers can be stacked. On a CPU a
    convolution or a large matrix already outweighs Python.
    """
    parameters = [parameter for _, parameter in model.named_parameters(remove_duplicate=False)]
    on_cpu, count = device.type == "cpu", sum(parameter.numel() for parameter in parameters)
    if (
        device.type not in ("cpu", "cuda")
        or count > (_MOST_PARAMETERS_ON_A_CPU if on_cpu else _MOST_PARAMETERS_ON_A_GPU)
        or (on_cpu and any(isinstance(layer, nn.Conv2d) for layer in model.modules()))
        or len(parameters) != len(set(parameters))
        or len(parameters) != len(model.state_dict())
        or any(map(is_hooked, model.modules()))
        or any(parameter._backward_hooks for parameter in parameters)
    ):
        return None
    layers: list[Layer | None] = []
    for (earlier, before), (prefix, layer) in pairwise([("", nn.Identity()), *in_order(model)]):
        if type(before) is nn.Linear and type(layer) is nn.ReLU:
            layers[-1] = partial(_linear, earlier, rectified=True)
        else:
            layers.append(_stacked(prefix, layer))
    return [layer for layer in layers if layer] if all(layers) else None


def _stacked(prefix: str, layer: nn.Module) -> Layer | None:
    """By exact type: a subclass may compute anything."""
    if type(layer) is nn.Linear:
        return partial(_linear, prefix)
    if type(layer) is nn.Conv2d and layer.padding_mode == "zeros":
        return partial(_convolution, prefix, layer)
    if type(layer) is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1):
        return lambda _, x: x.flatten(2)
    if type(layer) in _POOLS:
        return lambda _, x: _as_channels(layer, x)
    if type(layer) in _POINTWISE and not getattr(layer, "inplace", False):
        return lambda _, x: layer.forward(x)
    if type(layer) is nn.ReLU:
        return lambda _, x: x.relu()
    return None


def _linear(
    prefix: str, weights: VectorisedLayers, x: Tensor, *, rectified: bool = False
) -> Tensor:
    """Weights times columns, so that their gradient comes out in their own memory layout."""
    weight, bias = weights[f"{prefix}weight"], weights.get(f"{prefix}bias")
    columns = x.flatten(1, -2).mT
    y = weight.bmm(columns) if bias is None else torch.baddbmm(bias[..., None], weight, columns)
    y = (y.relu_() if rectified else y).mT
    return y if x.dim() == 3 else y.unflatten(1, x.shape[1:-1])


def _convolution(prefix: str, layer: nn.Conv2d, weights: VectorisedLayers, x: Tensor) -> Tensor:
    weight, bias = weights[f"{prefix}weight"], weights.get(f"{prefix}bias")
    convolve = partial(
        functional.conv2d,
        weight=weight.flatten(0, 1),
        bias=None if bias is None else bias.flatten(),
        stride=layer.stride,
        padding=layer.padding,
        dilation=layer.dilation,
        groups=len(weight) * layer.groups,
    )
    return _as_channels(convolve, x)


def _as_channels(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The clients' images side by side, as one image with all their channels."""
    return function(x.transpose(0, 1).flatten(1, 2)).unflatten(1, (len(x), -1)).transpose(0, 1)
