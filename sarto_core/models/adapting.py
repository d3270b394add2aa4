"""Makes a user's model give one row of logits for each row, under its own tensor names."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from sarto_core.models.probing import undisturbed

CONTIGUOUS = "sarto_contiguous"
"""Marks a model that fails on channels-last tensors, as one with `x.view(len(x), -1)` does."""


@dataclass(frozen=True)
class Forward:
    """Stands in for the `forward` of a model that needs any of these changes."""

    model: nn.Module = field(compare=False)
    original: Callable[..., Any] = field(compare=False)
    places: tuple[Hashable, Hashable] = None, None
    """Where the logits are among several outputs: in evaluation, and in training."""
    reshape: bool = False
    """The outputs lack a dimension, at least for one row."""
    double: bool = False
    """One row breaks the model, so it is given that row twice."""
    contiguous: bool = False
    plain_attention: bool = False
    """Torch's shortcut for inference is off. It treats padding otherwise than training does."""

    def __call__(self, x: Tensor, *more: Any, **named: Any) -> Tensor:
        rows = x.shape[0]
        given = torch.cat([x, x]) if self.double and not more and rows == 1 else x
        with _attention(plain=self.plain_attention):
            output = self.original(given.contiguous() if self.contiguous else given, *more, **named)
        if not isinstance(output, Tensor):
            output = tensors_in(output)[self.places[self.model.training]]
        if self.reshape:
            output = output.reshape(given.shape[0], -1)
        return output if given is x else output[:rows]


def tensors_in(output: Any) -> dict[Hashable, Tensor]:
    """Return the outputs that may be the logits, by their key or their position."""
    if isinstance(output, Tensor):
        return {None: output}
    if isinstance(logits := getattr(output, "logits", None), Tensor):
        return {"logits": logits}
    parts: Mapping[Any, Any]
    if isinstance(output, tuple | list):
        parts = dict(enumerate(output))
    else:
        parts = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
    found = {key: part for key, part in parts.items() if isinstance(part, Tensor)}
    return {"logits": found["logits"]} if "logits" in found else found


def fitting(output: Any, rows: int, outputs: int) -> dict[Hashable, Tensor]:
    """Return those of a model's outputs that have the shape of its logits."""
    shapes = {(rows, outputs), (rows,) if outputs == 1 else None}
    return {
        key: part
        for key, part in tensors_in(output).items()
        if tuple(part.shape) in shapes and part.is_floating_point()
    }


def adapt(model: nn.Module, example: Tensor, outputs: int, *, plain_attention: bool) -> None:
    """Try the model on `example`, and replace its `forward` if that falls short."""
    as_it_is = Forward(model, model.forward)
    with undisturbed(model), torch.enable_grad():
        forward = _with_places(as_it_is, example, outputs)
    with undisturbed(model), torch.no_grad():
        forward = _for_one_row(forward, example[:1], outputs)
    if not _takes_channels_last(model, example):
        setattr(model, CONTIGUOUS, True)
        forward = replace(forward, contiguous=True)
    if plain_attention and any(isinstance(m, nn.MultiheadAttention) for m in model.modules()):
        forward = replace(forward, plain_attention=True)
    if forward != as_it_is:
        model.forward = forward


def _with_places(forward: Forward, example: Tensor, outputs: int) -> Forward:
    model, rows = forward.model, len(example)
    place, logits = next(iter(fitting(model.eval()(example.clone()), rows, outputs).items()))
    try:
        in_training = fitting(model.train()(example.clone()), rows, outputs)
    except Exception:  # it can still predict, and the check before training reports this
        in_training = {}
    # Auxiliary logits have the same shape as the real ones, but come from other parameters.
    behind = _parameters_behind(logits)
    unlike = {key: len(_parameters_behind(tensor) ^ behind) for key, tensor in in_training.items()}
    places = place, min(unlike, key=unlike.__getitem__, default=place)
    return replace(forward, places=places, reshape=logits.dim() == 1)


def _parameters_behind(output: Tensor) -> set[int]:
    seen, waiting = set(), [output.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


def _for_one_row(forward: Forward, row: Tensor, outputs: int) -> Forward:
    forward.model.eval()
    with suppress(Exception):
        if (output := forward(row.clone())).numel() == outputs:
            return replace(forward, reshape=forward.reshape or output.shape != (1, outputs))
    return replace(forward, double=True)


def _takes_channels_last(model: nn.Module, example: Tensor) -> bool:
    kernels = [
        (parameter, parameter.data) for parameter in model.parameters() if _is_kernel(parameter)
    ]
    if not kernels and example.dim() != 4:
        return True
    try:
        for kernel, data in kernels:
            kernel.data = data.to(memory_format=torch.channels_last)
        if example.dim() == 4:
            example = example.to(memory_format=torch.channels_last, copy=True)
        for training in (False, True):
            with undisturbed(model), torch.no_grad():
                model.train(training)(example.clone())
    except Exception:
        return False
    finally:
        for kernel, data in kernels:
            kernel.data = data
    return True


def _is_kernel(parameter: nn.Parameter) -> bool:
    return not nn.parameter.is_lazy(parameter) and parameter.dim() == 4


@contextmanager
def _attention(*, plain: bool) -> Iterator[None]:
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(before and not plain)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)
