"""Faster training steps on one core, for a sequence with a convolution, 2×2 max pooling and ReLU."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from client_app.fused.dense import Dense, on_one_core
from sarto_core.models.sequences import in_order, is_hooked


class FusedBlock(nn.Module):
    """Those three layers as one, with the convolution's own parameters.

    For ghost clipping, `by_row` leaves the parameters' gradients to the caller, who finds them in `step`.
    """

    def __init__(self, layers: list[Any], by_row: bool) -> None:
        super().__init__()
        self.weight, self.bias = layers[0].weight, layers[0].bias
        self._layers, self._by_row = layers, by_row

    def forward(self, x: Tensor) -> Tensor:
        convolution, second, third = self._layers
        weight, bias, (down, across) = self.weight, self.bias, convolution.padding
        padded = functional.pad(x, (across, across, down, down)) if down or across else x
        if not _fits(padded, weight):
            if self._by_row:
                raise ValueError("The fused loops cannot take this batch.")
            return third(second(convolution(x)))
        # Importing it loads Numba.
        from client_app.fused.pooled_convolution import Differentiated, PooledConvolution

        step = PooledConvolution(padded, weight)
        if not self._by_row:
            return Differentiated.apply(step, padded, weight, bias)
        self.step, bias = step, None if bias is None else bias.detach()
        return Differentiated.apply(step, padded, weight.detach(), bias).requires_grad_()


def fused_model(model: nn.Module, *, by_row: bool = False) -> nn.Sequential | None:
    """Return what computes the same as the model, or `None` if none of its layers can be fused."""
    if any(is_hooked(layer) or "forward" in vars(layer) for layer in model.modules()):
        return None
    layers, steps = [layer for _, layer in in_order(model)], list[nn.Module]()
    while layers:
        fuses = _can_fuse(*layers[:3])
        steps.append(FusedBlock(layers[:3], by_row) if fuses else layers[0])
        del layers[: 3 if fuses else 1]
    if not any(type(step) is FusedBlock for step in steps):
        return None
    # Ghost clipping hooks the dense layers themselves.
    return nn.Sequential(*(Dense(s) if Dense.suits(s) and not by_row else s for s in steps))


def _can_fuse(convolution: nn.Module, *after: nn.Module) -> bool:
    """By exact type: a subclass may compute anything."""
    if type(convolution) is not nn.Conv2d or {*map(type, after)} != {nn.MaxPool2d, nn.ReLU}:
        return False
    (pool,) = (layer for layer in after if isinstance(layer, nn.MaxPool2d))
    return (
        convolution.weight.is_cpu
        and convolution.stride == convolution.dilation == (1, 1)
        and convolution.groups == 1
        and convolution.padding_mode == "zeros"
        and not isinstance(convolution.padding, str)
        and all(size in (2, (2, 2)) for size in (pool.kernel_size, pool.stride))
        and (pool.padding, pool.dilation) == (0, 1)
        and not (pool.ceil_mode or pool.return_indices)
    )


def _fits(x: Tensor, weight: Tensor) -> bool:
    """The kernels check nothing, so whatever might not fit is left to torch and its errors.

    They use one core, and torch's layers as many as they are given.
    """
    return (
        x.dim() == 4
        and x.shape[1] == weight.shape[1]
        and all(x.shape[axis] > weight.shape[axis] for axis in (2, 3))
        and on_one_core(x, weight)
    )
