"""Runs a model on made-up rows, to learn what it does without showing it any real ones."""

import random
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from sarto_core.data.schema import Schema
from sarto_core.seeds import seeded

_ROWS = 7


class Snapshot:
    """What a forward pass can change in a model: its layers' attributes and their buffers."""

    def __init__(self, model: nn.Module, *, parameters: bool = False) -> None:
        self._tables: list[tuple[dict, dict]] = []
        held: list[object] = []
        for layer in model.modules():
            if any(map(is_lazy, [*layer.parameters(False), *layer.buffers(False)])):
                continue  # it has yet to take its size
            tables = vars(layer), layer._buffers, layer._parameters
            self._tables += [(t, dict(t)) for t in tables if isinstance(t, dict)]  # not if traced
            held += [*vars(layer).values(), *layer._buffers.values()]
            # An embedding with `max_norm` rescales the vectors that it is asked for.
            if parameters or getattr(layer, "max_norm", None) is not None:
                held += layer._parameters.values()
        self._tensors = [
            (tensor, tensor.detach().clone())
            for tensor in held
            if isinstance(tensor, Tensor) and tensor.layout == torch.strided
        ]

    def restore(self) -> None:
        """Put the model back as it was when the snapshot was made."""
        for table, before in self._tables:
            table.clear()
            table.update(before)
        for tensor, value in self._tensors:
            if not same(tensor, value):
                tensor.data = value.clone()


def same(first: Tensor, second: Tensor) -> bool:
    """Say whether two tensors are equal, where NaN equals NaN."""
    return torch.equal(first, second) or (
        first.shape == second.shape
        and bool(((first == second) | (first.isnan() & second.isnan())).all())
    )


@contextmanager
def undisturbed(model: nn.Module) -> Iterator[None]:
    """Seed the global generators, and afterwards put them and the model back as they were."""
    snapshot = Snapshot(model, parameters=True)
    try:
        with seeded(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        snapshot.restore()


@torch.no_grad()
def shake(model: nn.Module) -> None:
    """Move the parameters at random, since one that starts at 0 would hide what lies behind it."""
    for parameter in model.parameters():
        if not is_lazy(parameter) and parameter.is_floating_point():
            noise = 0.3 * torch.randn_like(parameter)
            parameter.copy_(parameter * noise.exp() if parameter.any() else noise)


def made_up_rows(model: nn.Module, schema: Schema) -> Tensor | None:
    """Make a few unlike rows for which the model gives finite outputs, or `None` if none are found."""
    for x in _candidates(schema):
        with suppress(Exception), undisturbed(model), torch.no_grad():
            if model.eval()(x.clone()).isfinite().all():
                return x
    return None


def _candidates(schema: Schema) -> Iterator[Tensor]:
    shape, generator = (_ROWS, *schema.inputs.shape), torch.Generator().manual_seed(0)
    if vocabulary := getattr(schema.inputs, "vocabulary", None):
        for limit in (vocabulary, 2):
            tokens = torch.randint(1, limit, shape, generator=generator).flatten(1)
            tokens[::2, tokens.shape[1] // 2] = tokens[::2, 0]  # a token that comes twice
            lengths = torch.randint(1, tokens.shape[1] + 1, (_ROWS, 1), generator=generator)
            lengths[0] = tokens.shape[1]
            yield (tokens * (torch.arange(tokens.shape[1]) < lengths)).view(shape)
        return
    # Numbers from 0 to 1 suit a logarithm, a root, and a column that is used as an index.
    numbers = torch.rand(shape, generator=generator)
    sizes = torch.randperm(_ROWS, generator=generator).add(1) / _ROWS
    yield numbers * sizes.view(-1, *[1] * (len(shape) - 1))
    yield numbers.round()


def generator_states() -> Hashable:
    """Return a value that is equal after two seeded runs if they drew the same random numbers."""
    _, words, place, *_ = np.random.get_state()
    return (
        torch.get_rng_state().numpy().tobytes(),
        np.array(words).tobytes(),
        place,
        random.getstate(),
    )


def mixes_rows(model: nn.Module, x: Tensor, others: Tensor | None = None) -> bool:
    """Say whether a row's outputs depend on the rest of its batch, or on its place there.

    Half of `x` at a time is replaced by `others`. Two runs are compared only if they drew the
    same random numbers, so dropout does not count.
    """

    def run(rows: Tensor) -> tuple[Tensor, Hashable]:
        snapshot = Snapshot(model)
        try:
            with seeded(), torch.no_grad():
                return model(rows.clone()), generator_states()
        finally:
            snapshot.restore()

    def differs(rows: Tensor, kept: slice, found: slice, tolerance: float) -> bool:
        outputs, states = run(rows)
        limit = max(tolerance, 8 * torch.finfo(whole.dtype).eps) * whole.abs().max()
        return states == drawn and not ((outputs[found] - whole[kept]).abs() <= limit).all()

    whole, drawn = run(x)
    if not whole.isfinite().all() or not torch.equal(whole, run(x)[0]):
        return False  # nothing can be told from outputs that do not repeat
    even, odd, last = slice(0, None, 2), slice(1, None, 2), slice(-1, None)
    for kept, replaced in ((even, odd), (odd, even)):
        changed = x.clone()
        changed[replaced] = (x.roll(1, 0) if others is None else others)[replaced]
        if differs(changed, kept, kept, 1e-4):
            return True
    # A batch of another size goes through other kernels, which round differently.
    return differs(x[last], last, last, 1e-3)


def state_after(model: nn.Module, x: Tensor) -> dict[str, Tensor]:
    """Return the parameters and buffers as a forward pass in training mode would leave them."""
    with undisturbed(model), torch.no_grad():
        model.train()(x.clone())
        return {name: t.clone() for name, t in model.state_dict().items() if not is_lazy(t)}


def changed_by(model: nn.Module, x: Tensor) -> set[str]:
    """Return the names of the tensors that a forward pass in training mode changes."""
    after, before = state_after(model, x), model.state_dict()
    return {name for name in after if name not in before or not same(after[name], before[name])}
