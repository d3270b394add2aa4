"""A convolution, 2×2 max pooling and ReLU as one step of autograd."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from client_app.training.fused import kernels
from client_app.training.fused.vectors import LANES

_MOST_THIN_CHANNELS = 4
"""With more, torch's own forward pass is as fast."""


class PooledConvolution(torch.autograd.Function):
    """For float32 on a CPU, with stride 1 and no padding."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        images, filters = _channels_last(x), _channels_last(weight)
        (rows, height, width, channels), (count, down, across, _) = images.shape, filters.shape
        shape = rows, (height - down + 1) // 2, (width - across + 1) // 2, count
        pooled, ctx.corners = x.new_empty(shape).numpy(), np.empty(shape, np.uint8)
        ctx.strides = height * width * channels, width * channels, channels
        if channels > _MOST_THIN_CHANNELS:
            kernels.pool(_channels_last(functional.conv2d(x, weight, bias)), pooled, ctx.corners)
        else:
            taps = _offsets(ctx.strides[1], down, across * channels, 1)
            lines = np.zeros((len(taps) + 1, -(-count // LANES) * LANES), np.float32)
            lines[:-1, :count] = filters.reshape(count, -1).T
            lines[-1, :count] = 0 if bias is None else bias.detach().numpy()
            kernels.convolve_and_pool(images.ravel(), ctx.strides, taps, lines, pooled, ctx.corners)
        ctx.save_for_backward(x, weight)
        return _channels_first(pooled)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        images, filters, back = map(_channels_last, (*ctx.saved_tensors, *gradients))
        count, down, reach = *filters.shape[:2], filters[0, 0].size
        # A filter's line is filled up to whole vectors, and its vectors to whole sums.
        vectors, pieces = -(-reach // LANES), _offsets(ctx.strides[1], down, reach, LANES)
        pieces = np.append(pieces, np.zeros(-len(pieces) % kernels.AT_ONCE, np.intp))
        given = ctx.strides, pieces, ctx.corners, back

        def packed() -> tuple[np.ndarray, np.ndarray]:
            whole = _aligned_zeros(count * len(pieces) * LANES).reshape(count, -1)
            lines = whole[:, : down * vectors * LANES].reshape(count, down, -1)
            return whole, lines[..., :reach].reshape(filters.shape)

        by_x = by_weight = by_bias = None
        if ctx.needs_input_grad[0]:
            (whole, used), flat = packed(), _aligned_zeros(images.size + LANES)
            used[:] = filters
            kernels.input_gradient(whole, *given, flat)
            by_x = _channels_first(flat[: images.size].reshape(images.shape))
        if any(ctx.needs_input_grad[1:]):
            (whole, used), flat, by_bias = packed(), images.ravel(), gradients[0].new_zeros(count)
            if reach % LANES:  # the last vector reads beyond the last patch
                flat = np.append(flat, np.zeros(LANES, np.float32))
            kernels.weight_gradient(flat, *given, whole, by_bias.numpy())
            by_weight = _channels_first(np.ascontiguousarray(used))
        return by_x, by_weight, by_bias if ctx.needs_input_grad[2] else None


@lru_cache(maxsize=64)
def _offsets(stride: int, lines: int, reach: int, step: int) -> np.ndarray:
    """Of every `step`th number of a patch, from its start."""
    return (stride * np.arange(lines)[:, None] + np.arange(0, reach, step)).ravel()


def _aligned_zeros(size: int) -> np.ndarray:
    """Torch's start on a line of the cache, and NumPy's need not."""
    return torch.zeros(size, dtype=torch.float32).numpy()


def _channels_last(images: Tensor) -> np.ndarray:
    return images.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _channels_first(images: np.ndarray) -> Tensor:
    return torch.from_numpy(images).permute(0, 3, 1, 2)
