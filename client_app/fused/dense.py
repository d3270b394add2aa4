"""A large dense layer by oneDNN, whose products take half the time of MKL's on AMD's AVX-512."""

from typing import Any

import torch
from torch import Tensor, nn

_FEWEST_WEIGHTS = 2**17
"""Below this, the call costs what the products save."""


class Dense(nn.Module):
    """Computes what a `Linear` does, with that layer's own parameters."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    @staticmethod
    def suits(layer: nn.Module) -> bool:
        """Say whether the layer gains on this processor."""
        return (
            type(layer) is nn.Linear
            and layer.weight.numel() >= _FEWEST_WEIGHTS
            and torch.backends.mkldnn.is_available()
            and torch.backends.cpu.get_cpu_capability() == "AVX512"
        )

    def forward(self, x: Tensor) -> Tensor:
        layer: Any = self.layer
        if x.numel() and x.shape[1:] == (layer.in_features,) and on_one_core(x, layer.weight):
            return _Linear.apply(x, layer.weight, layer.bias)
        return layer(x)


def on_one_core(x: Tensor, weight: Tensor) -> bool:
    """Say whether a layer would compute in float32, on one core of a processor."""
    return (
        x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and torch.get_num_threads() == 1
        and not torch.is_autocast_enabled("cpu")
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (of_x, of_weight, of_bias) = ctx.saved_tensors, ctx.needs_input_grad
        back = gradients[0].contiguous()
        return (
            _linear(back, weight.T) if of_x else None,
            _linear(back.T, x.T) if of_weight else None,
            back.sum(dim=0) if of_bias else None,
        )


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x·weightᵀ + bias, by the operator that `torch.compile` uses."""
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
