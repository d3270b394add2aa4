"""Cuts an ordinary model to a share of its width. A layer of K units keeps its first ⌈pK⌉.

No architecture is described twice: a row is run through the model, and each layer is resized to
what arrives at it. Inputs and outputs are never cut.
"""

import copy
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from fractions import Fraction
from functools import partial

import torch
from torch import Tensor, nn

from sarto_core.bundle import Weights
from sarto_core.errors import UserError
from sarto_core.models.parts import constant_tensors, output_layer

_WHOLE = "sarto_whole_shapes"
_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
_BATCHNORM = nn.modules.batchnorm._BatchNorm
_CUT = (nn.Linear, *_CONVOLUTIONS, _BATCHNORM, nn.GroupNorm, nn.Embedding, nn.LSTM)
_OF_GATES = re.compile(r"(?:^|\.)(?:weight|bias)_[ih]h_l\d+$")
Shapes = Mapping[str, tuple[int, ...]]


def kept(width: float, units: int) -> int:
    """Return how many of a layer's units a model of this width keeps."""
    # Exactly: in floats, ⌈0.6 · 5⌉ can be 4.
    return math.ceil(Fraction(width).limit_denominator(10**6) * units)


def corner(name: str, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return a view of the part of `tensor` that a narrower model has. An LSTM is cut in each gate."""
    if _OF_GATES.search(name):
        tensor, shape = tensor.unflatten(0, (4, -1)), (4, shape[0] // 4, *shape[1:])
    return tensor[tuple(map(slice, shape))]


def cut(weights: Mapping[str, Tensor], shapes: Shapes) -> Weights:
    """Cut those of `weights` that `shapes` names to those shapes."""
    return {
        name: t if t.shape == shapes[name] else corner(name, t, shapes[name]).reshape(shapes[name])
        for name, t in weights.items()
        if name in shapes
    }


def shapes_of(model: nn.Module) -> Shapes:
    """Return the shape of each of a model's tensors."""
    return {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}


def input_gains(model: nn.Module) -> dict[str, float]:
    """Return, for each weight whose inputs were cut, how many times as many the whole model has."""
    whole = getattr(model, _WHOLE, shapes_of(model))
    tables = {id(layer.weight) for layer in model.modules() if isinstance(layer, nn.Embedding)}
    return {
        name: whole[name][1] / weight.shape[1]
        for name, weight in model.named_parameters()
        if weight.dim() > 1 and id(weight) not in tables and whole[name][1] != weight.shape[1]
    }


def evened(model: nn.Module, weights: Weights, shapes: Sequence[Shapes]) -> Weights:
    """Rescale fresh `weights`, so that each ring is as large as a model of its width would start.

    A start is drawn for a layer's whole fan-in, so a narrow slice of it gives almost no signal.
    `shapes` are those of the widths, rising.
    """
    tables = {f"{name}.weight" for name, m in model.named_modules() if isinstance(m, nn.Embedding)}
    result = {name: tensor.clone() for name, tensor in weights.items()}
    for name, whole in weights.items():
        for shape in (
            size[name] for size in shapes[::-1] if whole.dim() > 1 and name not in tables
        ):
            gain = math.sqrt(whole.shape[1] / shape[1])
            corner(name, result[name], shape).copy_(gain * corner(name, whole, shape))
    return result


def narrow(model: nn.Module, width: float, example: Tensor) -> nn.Module:
    """Cut `model` in place, to a share of the width that it had when whole.

    Layers on the meta device, which hold no memory, start afresh at their new size.
    """
    whole, last = getattr(model, _WHOLE, shapes_of(model)), output_layer(model)
    setattr(model, _WHOLE, whole)
    entered = [""]

    def resize(name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        again = name in entered[1:]
        entered.append(name)
        if isinstance(layer, _CUT):
            before = shapes_of(layer)
            tensors = {key: whole[f"{name}.{key}".lstrip(".")] for key in layer.state_dict()}
            _resize(layer, tensors, inputs[0], 1.0 if name == last else width)
            if again and shapes_of(layer) != before:
                raise _refusal(model, name, "it runs twice, on inputs of different widths")

    with ExitStack() as stack, torch.no_grad():
        stack.callback(model.train, model.training)
        for name, layer in model.named_modules():
            if why := _why_not(layer):
                raise _refusal(model, name, why)
            stack.enter_context(layer.register_forward_pre_hook(partial(resize, name)))
        try:
            model.eval()(example)
        except (RuntimeError, ValueError, IndexError) as error:
            cause = str(error).partition("\n")[0]
            raise _refusal(
                model, entered[-1], f"at it or after it, a size is fixed ({cause})"
            ) from error
    return model


def check_nested(model: nn.Module, width: float, example: Tensor) -> None:
    """Raise `UserError` unless the narrow model is the whole one with the other units silenced.

    A model that joins branches side by side, or flattens with its channels last, runs at any width,
    but its layers would then read the wrong units.
    """
    small, silenced = narrow(copy.deepcopy(model), width, example), copy.deepcopy(model)
    shapes, random = shapes_of(small), torch.Generator().manual_seed(0)
    for name, parameter in silenced.named_parameters():
        inside = corner(name, parameter.data, shapes[name]).clone()
        corner(name, parameter.data.zero_(), shapes[name]).copy_(inside)
    x = torch.randn(example.shape, generator=random) if example.is_floating_point() else example
    expected = _outputs_by_layer(silenced, x)
    for name, found in _outputs_by_layer(small, x).items():
        part = expected[name][tuple(map(slice, found.shape))]
        if not torch.allclose(found, part, rtol=1e-3, atol=1e-3 * part.abs().max().item()):
            raise _refusal(model, name, "its inputs are not the first units of one earlier layer")


@torch.no_grad()
def _outputs_by_layer(model: nn.Module, x: Tensor) -> dict[str, Tensor]:
    seen = {}

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if isinstance(layer, nn.GroupNorm):  # its groups differ by width, and are meant to
            return inputs[0]
        seen[name] = (output[0] if isinstance(layer, nn.LSTM) else output).clone()
        return output

    for name, layer in model.named_modules():
        if isinstance(layer, _CUT):
            layer.register_forward_hook(partial(note, name))
    model.eval()(x)
    return seen


def _why_not(layer: nn.Module) -> str | None:
    if isinstance(layer, _CONVOLUTIONS) and layer.groups > 1:
        return "its channels are in groups"
    if isinstance(layer, nn.LSTM) and (layer.bidirectional or layer.proj_size):
        return "it is bidirectional or projected"
    tensors = dict(layer.named_parameters(recurse=False)) | dict(layer.named_buffers(recurse=False))
    if not isinstance(layer, _CUT) and tensors.keys() - constant_tensors(layer):
        return "there is no rule for its tensors"
    return None


def _refusal(model: nn.Module, name: str, why: str) -> UserError:
    layer = f"layer {name}" if name else "the model itself"
    return UserError(
        f"The model cannot be made narrower: {layer} ({type(model.get_submodule(name)).__name__}) "
        f"is in the way, since {why}. Build it of Linear, Conv, BatchNorm, GroupNorm, Embedding and "
        "LSTM layers, with nn.Flatten in place of any fixed size."
    )


def _resize(layer: nn.Module, whole: Shapes, x: Tensor, width: float) -> None:
    shapes: dict[str, tuple[int, ...]]
    if isinstance(layer, nn.Linear):
        layer.in_features, layer.out_features = x.shape[-1], kept(width, whole["weight"][0])
        shapes = {"weight": (layer.out_features, layer.in_features), "bias": (layer.out_features,)}
    elif isinstance(layer, _CONVOLUTIONS):
        layer.in_channels, layer.out_channels = x.shape[1], kept(width, whole["weight"][0])
        weight = (layer.out_channels, layer.in_channels, *layer.kernel_size)
        shapes = {"weight": weight, "bias": weight[:1]}
    elif isinstance(layer, nn.Embedding):
        layer.embedding_dim = kept(width, whole["weight"][1])
        shapes = {"weight": (layer.num_embeddings, layer.embedding_dim)}
    elif isinstance(layer, nn.LSTM):
        layer.input_size, units = x.shape[-1], kept(width, whole["weight_hh_l0"][1])
        shapes = {key: (4 * units, units)[: len(shape)] for key, shape in whole.items()}
        layer.hidden_size, shapes["weight_ih_l0"] = units, (4 * units, layer.input_size)
    else:
        channels = x.shape[1]
        shapes = {key: (channels,)[: len(shape)] for key, shape in whole.items()}
        if isinstance(layer, nn.GroupNorm):
            _regroup(layer, channels)
        else:
            layer.num_features = channels  # type: ignore[assignment]
    tensors = layer.state_dict(keep_vars=True)
    fresh = any(tensor.is_meta for tensor in tensors.values())
    for key, old in tensors.items():
        new = torch.empty(shapes[key], dtype=old.dtype) if fresh else cut({key: old}, shapes)[key]
        new = new.clone(memory_format=torch.contiguous_format)
        setattr(
            layer,
            key,
            nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new,
        )
    if fresh:
        layer.reset_parameters()  # type: ignore[operator]


def _regroup(layer: nn.GroupNorm, channels: int) -> None:
    """Equal groups, as near to their size in the whole model as the channels allow."""
    if layer.num_groups > 1:
        size = layer.__dict__.setdefault("whole_group", layer.num_channels // layer.num_groups)
        sizes = [n for n in range(1, channels + 1) if channels % n == 0]
        layer.num_groups = channels // min(sizes, key=lambda n: abs(math.log(n / size)))
    layer.num_channels = channels
