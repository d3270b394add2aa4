"""The DP-SGD gradient (Abadi et al., 2016), by Opacus's ghost clipping.

Rows are sampled, and noise is drawn, from the operating system's randomness: the server knows the
run's seed, and could otherwise take the noise off again.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from client_app.privacy.randomness import SecureRandom
from sarto_core.accounting import load_opacus
from sarto_core.errors import UserError

_ROWS_AT_ONCE = 4
"""So few rows' gradients stay in the processor's cache."""

Backward = Callable[[Tensor | None], None]
"""From each row's loss, or `None` for an empty batch, to a private gradient in `.grad`."""


@dataclass(frozen=True)
class Mechanism:
    noise: float
    """The noise's standard deviation, in units of `clip`."""
    rate: float
    """The probability that a row is in a batch."""
    clip: float
    expected_batch_size: float | None = None
    """What the noised sum of gradients is divided by. By default `rate` × the exact row count."""

    def batches(self, rows: int, steps: int) -> Iterator[Tensor]:
        """Poisson sampling: each row is drawn by itself, so a batch may be empty."""
        random = SecureRandom()
        return (random.sample(rows, self.rate) for _ in range(steps))

    @contextmanager
    def applied_to(
        self, model: nn.Module, parameters: Mapping[str, nn.Parameter], rows: int
    ) -> Iterator[Backward]:
        load_opacus()
        from opacus.grad_sample import GradSampleHooksFastGradientClipping

        moving = list(parameters.values())
        # The first backward pass is there to give the hooks each row's norm. It reaches them all if
        # it asks for one parameter of each layer, and the smallest spares the weights' gradients.
        layers = ([p for p in m.parameters(False) if p.requires_grad] for m in model.modules())
        probes = [min(own, key=torch.numel) for own in layers if own]
        random, size = SecureRandom(), self.expected_batch_size or self.rate * rows

        def backward(losses: Tensor | None) -> None:
            if losses is not None:
                if losses.dim() != 1:
                    raise UserError(
                        "Under privacy=dp_sgd a pass's loss must give a value for each row."
                    )
                torch.autograd.grad(losses.sum(), probes, retain_graph=True, allow_unused=True)
                hooks.disable_hooks()
                losses.backward(hooks.get_clipping_coef().to(losses.dtype))
                hooks.enable_hooks()
            for parameter in moving:
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                noised = random.noised(gradient, self.noise * self.clip) / size
                parameter.grad = torch.empty_like(parameter).copy_(noised)

        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            for layer in model.modules():
                if getattr(layer, "inplace", False):  # backward hooks forbid these
                    layer.inplace = False  # type: ignore[assignment]
            hooks = GradSampleHooksFastGradientClipping(
                model, loss_reduction="sum", max_grad_norm=self.clip
            )
            # Opacus unfolds a convolution's input by strides that assume it is not channels-last.
            # It would get wrong norms, and clip too little, without a word.
            hooks.NORM_SAMPLERS = hooks.NORM_SAMPLERS | {nn.Conv2d: _convolution_norms}
            stack.callback(hooks.cleanup)
            yield backward


def _convolution_norms(
    layer: nn.Conv2d, inputs: list[Tensor], back: Tensor
) -> dict[Tensor, Tensor]:
    """The norm of each row's gradient, from the gradient `back` of the layer's outputs."""
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    x = functional.pad(inputs[0].to(back.dtype), layer._reversed_padding_repeated_twice, mode)
    for dim, size, stride, gap in zip(
        (2, 3), layer.kernel_size, layer.stride, layer.dilation, strict=True
    ):
        x = x.unfold(dim, (size - 1) * gap + 1, stride)[..., ::gap]
    norms = []
    for patches, own in zip(x.split(_ROWS_AT_ONCE), back.split(_ROWS_AT_ONCE), strict=True):
        # Rows × groups × places × (kernel, channels), and rows × groups × channels × places.
        patches = patches.unflatten(1, (layer.groups, -1)).permute(0, 1, 3, 4, 5, 6, 2)
        own = own.flatten(2).unflatten(1, (layer.groups, -1))
        norms.append((own @ patches.flatten(4).flatten(2, 3)).flatten(1).float().norm(dim=1))
    found: dict[Tensor, Tensor] = {layer.weight: torch.cat(norms)}
    if layer.bias is not None:
        found[layer.bias] = back.sum(dim=(2, 3)).float().norm(dim=1)
    return found
