"""A convolution, 2×2 max pooling and ReLU as one step, for float32 on a CPU."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from client_app.fused import kernels, winograd
from client_app.fused.vectors import LANES

_MOST_THIN_CHANNELS = 4
"""With more, torch's own forward pass is as fast."""


class PooledConvolution:
    """One batch's way through the three layers, and back. The stride is 1, with no padding."""

    def __init__(self, x: Tensor, weight: Tensor) -> None:
        self._x, self._weight = x, weight
        self._images, self._filters = _channels_last(x), _channels_last(weight)
        rows, height, width, channels = self._images.shape
        count, down, across, _ = self._filters.shape
        shape = rows, (height - down + 1) // 2, (width - across + 1) // 2, count
        self._corners = np.empty(shape, np.uint8)
        self._strides = height * width * channels, width * channels, channels
        self._pieces, self._used = _packing(width * channels, down, across * channels)

    def forward(self, bias: Tensor | None) -> Tensor:
        """Return the pooled outputs, and keep which corner of each window won."""
        images, filters, count = self._images, self._filters, len(self._filters)
        pooled = _aligned(self._corners.shape)
        biases = np.zeros(count, np.float32) if bias is None else bias.detach().numpy()
        given = biases, pooled, self._corners
        if winograd.suits(filters):
            kernels.pool(winograd.convolve(images, filters), *given)
        elif images.shape[3] > _MOST_THIN_CHANNELS:
            kernels.pool(_channels_last(functional.conv2d(self._x, self._weight)), *given)
        else:
            taps = _offsets(self._strides[1], filters.shape[1], filters[0, 0].size, 1)
            lines = np.zeros((len(taps), -(-count // LANES) * LANES), np.float32)
            lines[:, :count] = filters.reshape(count, -1).T
            kernels.convolve_and_pool(images.ravel(), self._strides, taps, lines, *given)
        return _channels_first(pooled)

    def input_gradient(self, back: Tensor) -> Tensor:
        """Return the gradient of the inputs, given that of the outputs."""
        packed = lines = self._filters.reshape(len(self._filters), -1)
        if not self._used.all():
            packed = _aligned((len(lines), len(self._used)), zeroed=True)
            packed[:, self._used] = lines
        flat = _aligned((self._images.size + LANES,), zeroed=True)
        kernels.input_gradient(packed, *self._winners(back), flat)
        return _channels_first(flat[: self._images.size].reshape(self._images.shape))

    def weight_gradient(self, back: Tensor) -> Tensor:
        """Return the gradient of the weight."""
        packed = _aligned((len(self._filters), len(self._used)), zeroed=True)
        kernels.weight_gradient(self._flat(), *self._winners(back), packed)
        lines = packed if self._used.all() else packed.compress(self._used, axis=1)
        return _channels_first(lines.reshape(self._filters.shape))

    def weight_norms(self, back: Tensor) -> Tensor:
        """Return the norm of each row's share of that."""
        squares = back.new_empty(len(back))
        kernels.squared_norms(self._flat(), *self._winners(back), self._used, squares.numpy())
        return squares.sqrt()

    def bias_gradients(self, back: Tensor) -> Tensor:
        """Return each row's gradient of the bias."""
        return torch.from_numpy(kernels.bias_gradients(self._corners, _channels_last(back)))

    def _winners(self, back: Tensor) -> tuple:
        return self._strides, self._pieces, self._corners, _channels_last(back)

    def _flat(self) -> np.ndarray:
        """The last vector may read beyond the last patch."""
        flat = self._images.ravel()
        return flat if self._used.all() else np.append(flat, np.zeros(LANES, np.float32))


class Differentiated(torch.autograd.Function):
    """Puts a `PooledConvolution` into autograd's graph."""

    @staticmethod
    def forward(
        ctx: Any, step: PooledConvolution, x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        ctx.step = step
        return step.forward(bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (back,), step, (_, of_x, of_weight, of_bias) = gradients, ctx.step, ctx.needs_input_grad
        back = back.contiguous(memory_format=torch.channels_last)
        return (
            None,
            step.input_gradient(back) if of_x else None,
            step.weight_gradient(back) if of_weight else None,
            step.bias_gradients(back).sum(dim=0) if of_bias else None,
        )


@lru_cache(maxsize=64)
def _offsets(stride: int, lines: int, reach: int, step: int) -> np.ndarray:
    """Of every `step`th number of a patch, from its start."""
    return (stride * np.arange(lines)[:, None] + np.arange(0, reach, step)).ravel()


@lru_cache(maxsize=64)
def _packing(stride: int, lines: int, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of a patch's vectors, and which of their lanes are in the patch.

    A line is filled up to whole vectors, and the vectors to whole sums.
    """
    pieces = _offsets(stride, lines, reach, LANES)
    used = np.tile(np.arange(len(pieces) // lines * LANES) < reach, lines)
    spare = -len(pieces) % kernels.AT_ONCE
    return np.pad(pieces, (0, spare)), np.pad(used, (0, spare * LANES))


def _aligned(shape: tuple[int, ...], *, zeroed: bool = False) -> np.ndarray:
    """Torch's arrays start on a line of the cache, and NumPy's need not."""
    return (torch.zeros if zeroed else torch.empty)(shape, dtype=torch.float32).numpy()


def _channels_last(images: Tensor) -> np.ndarray:
    return images.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _channels_first(images: np.ndarray) -> Tensor:
    return torch.from_numpy(images.transpose(0, 3, 1, 2))
