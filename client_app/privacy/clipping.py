"""Three ways to add up a batch's clipped gradients, and the check that chooses among them.

One row at a time is the definition. `vmap` keeps the rows apart as well, and is faster where torch
can vectorise the model. Ghost clipping is the fastest, but runs the rows together.
"""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import grad, vmap

from client_app.fused import fused_model
from client_app.privacy.ghost import Unsupported, ghost_sum
from sarto_core.bundle import Weights
from sarto_core.models.parts import call_with
from sarto_core.models.probing import Snapshot, generator_states, mixes_rows, shake, undisturbed
from sarto_core.seeds import seeded

log = logging.getLogger("sarto")
_NUMBERS_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 27}
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Objective:
    """A model, the parameters of it that train, and the loss of each row."""

    model: nn.Module
    parameters: Mapping[str, nn.Parameter]
    losses: Callable[[Callable[[Tensor], Tensor], Tensor, Tensor], Tensor]
    """Takes the model, or a function that runs it, with inputs and targets."""
    task_only: bool = True
    """The loss is the task's own. A solver's may hold tensors that must get no exact gradient."""


Method = Callable[[Objective, Tensor, Tensor, float], Weights]
"""Gives Σ gᵢ·min(1, clip / ‖gᵢ‖) over the finite gᵢ. It may leave out a parameter that is unused."""


def one_by_one(objective: Objective, x: Tensor, y: Tensor, clip: float) -> Weights:
    """Sum the clipped gradients with a backward pass for each row. It suits any model."""
    snapshot = Snapshot(objective.model)
    total = {
        name: _precise(torch.zeros_like(parameter))
        for name, parameter in objective.parameters.items()
    }
    for row, target in zip(x.split(1), y.split(1), strict=True):
        found = _gradient(objective, row.clone(), target)
        snapshot.restore()  # so that no row leaves a trace for the next
        if (
            found
            and (norm := torch.stack(torch._foreach_norm([*found.values()])).norm()).isfinite()
        ):
            factor = (clip / norm).clamp(max=1).item()
            torch._foreach_add_([total[name] for name in found], [*found.values()], alpha=factor)
    return total


def _gradient(objective: Objective, row: Tensor, target: Tensor) -> Weights:
    parameters = objective.parameters
    try:
        for parameter in parameters.values():
            parameter.grad = None
        loss = objective.losses(objective.model, row, target).sum()
        if loss.requires_grad:  # naming the inputs is refused by a checkpointed model
            loss.backward(inputs=None if objective.task_only else list(parameters.values()))
    except Exception as error:
        if not objective.task_only:
            raise
        # A failed round would tell the server that this row is here.
        warnings.warn(f"A row was left out of a private step: {error!r}", stacklevel=1)
        return {}
    return {n: _precise(p.grad.to_dense()) for n, p in parameters.items() if p.grad is not None}


def vectorised(objective: Objective, x: Tensor, y: Tensor, clip: float) -> Weights:
    """Sum the clipped gradients with `torch.func.vmap`."""

    def loss(weights: Weights, row: Tensor, target: Tensor) -> Tensor:
        forward = partial(call_with, objective.model, weights)
        return objective.losses(forward, row[None].clone(), target[None]).sum()

    weights = {name: parameter.detach() for name, parameter in objective.parameters.items()}
    room = _NUMBERS_AT_ONCE.get(x.device.type, _NUMBERS_AT_ONCE["cpu"])
    if (rows := room // sum(tensor.numel() for tensor in weights.values())) < 2:
        raise Unsupported("the model is too large to gain from it")
    total = {name: _precise(torch.zeros_like(tensor)) for name, tensor in weights.items()}
    for part in zip(x.split(rows), y.split(rows), strict=True):
        with warnings.catch_warnings(action="ignore"):  # of operators that torch runs in a loop
            found = vmap(grad(loss), (None, 0, 0), randomness="different")(weights, *part)
        each = {
            name: _precise(gradient).reshape(len(gradient), -1) for name, gradient in found.items()
        }
        norms = torch.stack([gradient.norm(dim=1) for gradient in each.values()]).norm(dim=0)
        if not (finite := norms.isfinite()).all():
            each, norms = {name: gradient[finite] for name, gradient in each.items()}, norms[finite]
        factors = (clip / norms).clamp(max=1)
        for name, gradient in each.items():
            total[name] += (factors.to(gradient.dtype) @ gradient).view(total[name].shape)
    return total


def ghost(objective: Objective, x: Tensor, y: Tensor, clip: float) -> Weights:
    """Sum the clipped gradients by ghost clipping."""
    model = objective.model
    return ghost_sum(
        model, objective.parameters, lambda: objective.losses(model, x.clone(), y), clip
    )


def fused_ghost(objective: Objective, x: Tensor, y: Tensor, clip: float) -> Weights:
    """Do the same through fused convolutions, which keep the rows apart as torch's layers do."""
    if (model := fused_model(objective.model, by_row=True)) is None:
        raise Unsupported("it has no layers to fuse")
    return ghost(replace(objective, model=model), x, y, clip)


def clipped_sum(
    methods: Sequence[Method], objective: Objective, x: Tensor, y: Tensor, clip: float
) -> Weights:
    """Sum the clipped gradients by the first of `methods` that can, or else one row at a time.

    Whatever the rows do to the model's buffers is undone, since those get no noise.
    """
    for method in methods:
        with suppress(Exception):
            return _isolated(method, objective, x, y, clip)
    return _isolated(one_by_one, objective, x, y, clip)


def agreeing_methods(objective: Objective, x: Tensor, y: Tensor) -> list[Method]:
    """Return the fast methods that give the true sum for the made-up rows `x`, the fastest first."""
    methods: list[Method] = []
    with undisturbed(objective.model):
        shake(objective.model)
        for method, check in ((ghost, _ghost_agrees), (vectorised, _vectorised_agrees)):
            try:
                methods += [method] if check(objective, x, y) else []
            except Exception as error:
                log.debug("%s clipping does not fit this model: %s", method.__name__, error)
            if methods:
                break
    return [fused_ghost, ghost] if ghost in methods and fused_model(objective.model) else methods


def _ghost_agrees(objective: Objective, x: Tensor, y: Tensor) -> bool:
    model = objective.model.train()
    # With one row and one seed, dropout drops the same units both ways.
    if not (_agrees(ghost, objective, x[:1], y[:1]) and _agrees_on_batch(ghost, objective, x, y)):
        return False
    # A branch on the rows' values could go another way for real ones. `vmap` refuses all such.
    with undisturbed(model), torch.no_grad():
        vmap(lambda row: model.train()(row[None].clone()), randomness="different")(x)
    extremes = [1e4 * torch.randn_like(x), x * torch.nan] if x.is_floating_point() else []
    return not any(mixes_rows(model.train(), x, others) for others in (None, *extremes))


def _vectorised_agrees(objective: Objective, x: Tensor, y: Tensor) -> bool:
    if any(isinstance(layer, nn.RNNBase) for layer in objective.model.modules()):
        raise Unsupported("torch's own loop over a recurrent layer is slower than ours")
    objective.model.train()
    _isolated(vectorised, objective, x, y, 1.0)
    return _agrees_on_batch(vectorised, objective, x, y)


def _agrees_on_batch(method: Method, objective: Objective, x: Tensor, y: Tensor) -> bool:
    """In training mode, unless that draws random numbers, which a batch would draw otherwise."""
    with undisturbed(objective.model), torch.no_grad():
        before = generator_states()
        objective.model.train()(x.clone())
        draws = generator_states() != before
    objective.model.train(not draws)
    return _agrees(method, objective, x, y)


def _agrees(method: Method, objective: Objective, x: Tensor, y: Tensor) -> bool:
    # So small a clip cuts every row, and a wrong norm then shows in the sum.
    sums = []
    for way in (method, one_by_one):
        with seeded():
            sums.append(_isolated(way, objective, x, y, 1e-6))
    found, true = sums
    rounding = 1e-5 * max(gradient.abs().max() for gradient in true.values())
    return bool(rounding > 0) and all(
        (found.get(name, 0) - gradient).abs().max() <= _TOLERANCE * gradient.abs().max() + rounding
        for name, gradient in true.items()
    )


def _isolated(method: Method, objective: Objective, x: Tensor, y: Tensor, clip: float) -> Weights:
    snapshot = Snapshot(objective.model)
    try:
        return method(objective, x, y, clip)
    finally:
        snapshot.restore()


def _precise(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
