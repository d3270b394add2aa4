"""DeepInversion (Yin et al., 2020): images that a model takes for its classes, and finds usual."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from sarto_core.bundle import Weights

_RATE, _FINE_RATE = 0.3, 0.1
_FINE_FROM = 100
"""With this many steps, images also get detail at their full resolution."""
_SCALES, _JITTER = (2, 4, 8), 5
_STATISTICS, _VARIATION, _SIZE = 1.0, 0.3, 0.01
"""Each term's weight, beside the cross-entropy."""


def invert(
    model: nn.Module,
    weights: Weights,
    start: Tensor,
    labels: Tensor,
    limits: tuple[float, float],
    steps: int,
) -> Tensor:
    """Optimise images until a model takes them for `labels`.

    `model` is in evaluation mode, and only lends its layout. Values stay within `limits`.

    An image is a sum of coarse and fine ones. Pixel by pixel, a few steps would give only speckle.
    """
    size, gaps = start.shape[2:], []
    scales, rate = ((1, *_SCALES), _FINE_RATE) if steps >= _FINE_FROM else (_SCALES, _RATE)
    levels = [functional.avg_pool2d(start, min(scale, *size)) for scale in scales]
    optimizer = torch.optim.Adam([x.requires_grad_() for x in levels], rate, (0.5, 0.9), 1e-12)

    def images() -> Tensor:
        parts = [functional.interpolate(level, size, mode="bilinear") for level in levels]
        x = sum(parts[1:], parts[0])
        return x + (x.clamp(*limits) - x).detach()  # a pixel at its limit can still come back

    def note_gap(norm: nn.Module, inputs: tuple[Tensor]) -> None:
        assert isinstance(norm.running_mean, Tensor) and isinstance(norm.running_var, Tensor)
        dims = [0, *range(2, inputs[0].dim())]
        seen = inputs[0].mean(dims)
        spread = ((inputs[0].square().mean(dims) - seen.square()).clamp(min=0) + 1e-5).sqrt()
        usual = (norm.running_var + 1e-5).sqrt()
        gaps.append(
            (((seen - norm.running_mean) / usual).square() + (spread / usual - 1).square()).mean()
        )

    with ExitStack() as stack:
        for norm in norms_of(model):
            stack.enter_context(norm.register_forward_pre_hook(note_gap))
        for step in range(steps):
            gaps.clear()
            # Moved about, or what makes it its class would not survive a shift of one pixel.
            x = images().roll(
                (step % _JITTER - _JITTER // 2, 2 * step % _JITTER - _JITTER // 2), (2, 3)
            )
            loss = functional.cross_entropy(functional_call(model, weights, x), labels)
            variation = x.diff(dim=2).square().mean() + x.diff(dim=3).square().mean()
            loss = (
                loss + _STATISTICS * sum(gaps) + _VARIATION * variation + _SIZE * x.square().mean()
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return images().detach().nan_to_num()


def norms_of(model: nn.Module) -> list[nn.Module]:
    """Return the BatchNorm layers that keep running statistics."""
    norms = (m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
    return [norm for norm in norms if norm.track_running_stats]
