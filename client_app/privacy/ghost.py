"""Ghost clipping (Li et al., 2022): each row's gradient norm, from one backward pass of the batch.

A layer's norms and its weighted sum are both made from its inputs and its outputs' gradients (Bu et
al., 2023). So what is added up is always what was measured, whatever else the model does.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import functional
from torch.nn.grad import conv1d_weight, conv2d_weight

from client_app.fused import FusedBlock
from sarto_core.accounting import load_opacus
from sarto_core.bundle import Weights

_NUMBERS_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 26}
"""On a CPU, so few rows' gradients stay in the cache."""


class Unsupported(Exception):
    """A way to clip cannot serve this model, or this batch."""


@dataclass(frozen=True)
class _Gradients:
    """The rows' gradients for one parameter, which need not be held."""

    norms: Tensor
    weighted_sum: Callable[[Tensor], Tensor]


_Rule = Callable[[Any, Tensor, Tensor], _Gradients]


def ghost_sum(
    model: nn.Module, parameters: Mapping[str, Tensor], losses: Callable[[], Tensor], clip: float
) -> Weights:
    """Return the sum of the rows' clipped gradients. Each layer may run once, with the rows first."""
    names = {id(parameter): name for name, parameter in parameters.items()}
    calls: list[tuple[nn.Module, Tensor, GradientEdge]] = []

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        # Changing a view in place would route the gradient around it.
        output = output if output._base is None else output.clone()
        if output.requires_grad:
            calls.append((layer, inputs[0].detach(), get_gradient_edge(output)))
        return output

    with ExitStack() as stack:
        for layer in model.modules():
            if any(id(parameter) in names for parameter in layer._parameters.values()):
                if type(layer) not in _RULES:  # a subclass may compute anything
                    raise Unsupported(f"{type(layer).__name__} has no rule")
                stack.enter_context(layer.register_forward_hook(note, prepend=True))
        each = losses()
    backs = torch.autograd.grad(each.sum(), [edge for *_, edge in calls], allow_unused=True)
    found: dict[str, _Gradients] = {}
    for (layer, x, _), back in zip(calls, backs, strict=True):
        for kind, parameter in layer._parameters.items():
            if back is None or (name := names.get(id(parameter))) is None:
                continue
            if name in found or back.dim() < 2 or not len(x) == len(back) == len(each):
                raise Unsupported(f"{name} is used twice, or not row by row")
            precise = torch.promote_types(back.dtype, torch.float32)
            inputs = x.to(precise) if x.is_floating_point() else x
            found[name] = _RULES[type(layer)][kind](layer, inputs, back.to(precise))
    norms = torch.stack([gradient.norms for gradient in found.values()]).norm(dim=0)
    if not norms.isfinite().all():  # 0 × NaN would spread through the sum
        raise Unsupported("a row's gradient is not finite")
    factors = (clip / norms).clamp(max=1)
    return {name: gradient.weighted_sum(factors) for name, gradient in found.items()}


def _held(gradients: Tensor) -> _Gradients:
    return _Gradients(gradients.flatten(1).norm(dim=1), lambda f: torch.tensordot(f, gradients, 1))


def _scaled(back: Tensor, factors: Tensor) -> Tensor:
    return back * factors.view(-1, *[1] * (back.dim() - 1))


def _norms(
    product: Callable[[Tensor, Tensor], Tensor], x: Tensor, back: Tensor, size: int
) -> Tensor:
    """The norms of gradients of `size` numbers, which `product` makes for a few rows at a time."""
    rows = max(1, _NUMBERS_AT_ONCE.get(x.device.type, _NUMBERS_AT_ONCE["cpu"]) // size)
    parts = zip(x.split(rows), back.split(rows), strict=True)
    return torch.cat([product(*part).flatten(1).norm(dim=1) for part in parts])


def _linear_weight(layer: nn.Linear, x: Tensor, back: Tensor) -> _Gradients:
    if x.dim() == 2:
        norms = x.norm(dim=1) * back.norm(dim=1)  # of an outer product
    else:
        x, back = x.flatten(1, -2), back.flatten(1, -2)
        norms = _norms(lambda activations, g: g.mT @ activations, x, back, layer.weight.numel())
    return _Gradients(norms, lambda f: _scaled(back, f).flatten(0, -2).T @ x.flatten(0, -2))


def _linear_bias(layer: nn.Linear, x: Tensor, back: Tensor) -> _Gradients:
    return _held(back if back.dim() == 2 else back.flatten(1, -2).sum(dim=1))


def _convolution_weight(layer: nn.Conv1d | nn.Conv2d, x: Tensor, back: Tensor) -> _Gradients:
    if any(padding := layer._reversed_padding_repeated_twice):
        mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
        x = functional.pad(x, padding, mode)
    patches, dims = x, len(layer.kernel_size)
    for dim, (size, stride, gap) in enumerate(
        zip(layer.kernel_size, layer.stride, layer.dilation, strict=True), 2
    ):
        patches = patches.unfold(dim, (size - 1) * gap + 1, stride)[..., ::gap]

    def product(activations: Tensor, g: Tensor) -> Tensor:
        # Rows × groups × channels × places, by rows × groups × places × (kernel, channels).
        activations = activations.unflatten(1, (layer.groups, -1)).movedim(2, -1)
        g = g.flatten(2).unflatten(1, (layer.groups, -1))
        return g @ activations.flatten(2 + dims).flatten(2, 1 + dims)

    def weighted_sum(factors: Tensor) -> Tensor:
        gradient = conv1d_weight if dims == 1 else conv2d_weight
        shape, scaled = layer.weight.shape, _scaled(back, factors)
        return gradient(x, shape, scaled, layer.stride, 0, layer.dilation, layer.groups)

    size = max(layer.weight.numel(), patches[0].numel())
    return _Gradients(_norms(product, patches, back, size), weighted_sum)


def _convolution_bias(layer: nn.Module, x: Tensor, back: Tensor) -> _Gradients:
    return _held(back.sum(dim=tuple(range(2, back.dim()))))


def _fused_weight(layer: FusedBlock, x: Tensor, back: Tensor) -> _Gradients:
    step = layer.step
    return _Gradients(step.weight_norms(back), lambda f: step.weight_gradient(_scaled(back, f)))


def _fused_bias(layer: FusedBlock, x: Tensor, back: Tensor) -> _Gradients:
    return _held(layer.step.bias_gradients(back))


def _embedding_weight(layer: nn.Embedding, tokens: Tensor, back: Tensor) -> _Gradients:
    rows, count = len(tokens), layer.num_embeddings
    tokens = tokens.reshape(rows, -1)
    if layer.padding_idx is not None:
        back = back.reshape(*tokens.shape, -1) * (tokens != layer.padding_idx)[..., None]
    # A token that a row holds twice gets the sum of both gradients.
    keys = tokens + count * torch.arange(rows, device=tokens.device)[:, None]
    pairs, places = keys.flatten().unique(return_inverse=True)
    vectors = back.new_zeros(len(pairs), layer.embedding_dim)
    vectors.index_add_(0, places, back.reshape(len(places), -1))
    owners = pairs // count
    norms = back.new_zeros(rows).index_add_(0, owners, vectors.square().sum(dim=1)).sqrt()

    def weighted_sum(factors: Tensor) -> Tensor:
        total = vectors.new_zeros(layer.weight.shape)
        return total.index_add_(0, pairs % count, _scaled(vectors, factors[owners]))

    return _Gradients(norms, weighted_sum)


def _normalisation(kind: str, layer: nn.Module, x: Tensor, back: Tensor) -> _Gradients:
    load_opacus()
    from opacus.grad_sample import GradSampleModule

    with torch.no_grad():
        by_parameter = GradSampleModule.GRAD_SAMPLERS[type(layer)](layer, [x], back)
    return _held(by_parameter[layer.get_parameter(kind)])


_NORMALISATIONS = nn.LayerNorm, nn.GroupNorm, nn.InstanceNorm1d, nn.InstanceNorm2d
_RULES: dict[type, dict[str, _Rule]] = {
    nn.Linear: {"weight": _linear_weight, "bias": _linear_bias},
    nn.Conv1d: {"weight": _convolution_weight, "bias": _convolution_bias},
    nn.Conv2d: {"weight": _convolution_weight, "bias": _convolution_bias},
    FusedBlock: {"weight": _fused_weight, "bias": _fused_bias},
    nn.Embedding: {"weight": _embedding_weight},
    **{
        layer: {kind: partial(_normalisation, kind) for kind in ("weight", "bias")}
        for layer in _NORMALISATIONS
    },
}
