"""Finds, before training, the faults in a user's model that would give wrong numbers in silence."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.models import trained_part
from sarto_core.models.parts import Frozen, example_inputs
from sarto_core.models.probing import (
    made_up_rows,
    mixes_rows,
    same,
    shake,
    state_after,
    undisturbed,
)

_WEIGHT_SIZES = (0.1, 1.0, 10.0) * 12
"""Real logits stay within 0 to 1 under all of these draws less than once in 10¹⁰."""


def check_model(model: nn.Module, schema: Schema) -> None:
    """Refuse a model that cannot train, that gives probabilities, or that mixes rows."""
    if not any(parameter.requires_grad for parameter in trained_part(model).parameters()):
        raise UserError(
            "model.factory: its model has no parameter that trains. "
            "Leave requires_grad on for at least one layer."
        )
    x = made_up_rows(model, schema)
    _check_training(model, example_inputs(schema) if x is None else x, schema)
    if x is None:
        return
    if any(_is_squashed(model, x, schema, training=mode) for mode in (False, True)):
        raise UserError(
            "model.factory: its model gives probabilities, as after a softmax or a sigmoid, and "
            "sarto needs logits. Remove that last step: the loss and the predictions apply it."
            if schema.classes
            else "model.factory: its model never gives a value below 0, as after a sigmoid or a "
            "ReLU, and sarto centres the target at 0. Remove that last step: predictions come "
            "back in the target's own units."
        )
    with undisturbed(model):
        shake(model)
        if mixes_rows(model.eval(), x):
            raise UserError(
                "model.factory: its model mixes rows, so a prediction would depend on the other "
                f"rows in the batch. {_advice_on_mixing(model)}"
            )


def check_private(model: nn.Module, schema: Schema) -> None:
    """Refuse a model that mixes rows in training, or keeps statistics of them without noise."""
    part, x = trained_part(model), made_up_rows(model, schema)
    with undisturbed(model), torch.no_grad():
        for name, layer in part.train().named_modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.training:
                raise UserError(
                    f"privacy=dp_sgd cannot protect {name} ({type(layer).__name__}): it mixes rows "
                    "and keeps their statistics. Choose model=cnn or mlp, use GroupNorm, or set "
                    "model.freeze=true."
                )
        if x is None:
            return
        x = model.body.eval()(x) if isinstance(model, Frozen) else x
        shake(part)
        # Renormalised vectors are put back after each step, and nothing is lost by that.
        tables = [m.weight for m in part.modules() if getattr(m, "max_norm", None) is not None]
        one, other = state_after(part, x[:3]), state_after(part, x[3:])
        for name, tensor in part.state_dict(keep_vars=True).items():
            if not same(one[name], other[name]) and not any(tensor is table for table in tables):
                raise UserError(
                    f"privacy=dp_sgd cannot protect {name}: the model's forward pass changes it by "
                    "the rows that it sees, without noise. Fix its value beforehand, or make it a "
                    "parameter that only the optimiser changes."
                )
        try:
            mixes = mixes_rows(part, x)
        except ValueError:  # functional batch norm refuses a single row
            mixes = True
    if mixes:
        raise UserError(
            "privacy=dp_sgd cannot protect this model: in training it mixes rows, so that no row "
            f"has a gradient of its own. {_advice_on_mixing(part)}"
        )


def _check_training(model: nn.Module, x: Tensor, schema: Schema) -> None:
    try:
        with undisturbed(model), torch.enable_grad():
            outputs = model.train()(x.clone())
            shape = tuple(outputs.shape)
            if outputs.requires_grad:
                outputs.sum().backward()
                model.zero_grad()
    except Exception as error:
        raise UserError(
            f"model.factory: its model fails in a training step ({type(error).__name__}: {error}). "
            "In training mode too, forward must take a batch of inputs and return the logits."
        ) from error
    if shape != (len(x), schema.outputs):
        raise UserError(
            f"model.factory: in training mode its model gives {shape} for {len(x)} rows, and the "
            f"data needs {(len(x), schema.outputs)}. Return the logits in both modes."
        )
    if not outputs.requires_grad:
        raise UserError(
            "model.factory: no gradient leads from its model's outputs to a parameter that "
            "trains. Remove the detach, no_grad or argmax that lies between them."
        )


@torch.no_grad()
def _is_squashed(model: nn.Module, x: Tensor, schema: Schema, *, training: bool) -> bool:
    """Whether the outputs keep to a range whatever the weights are, which logits do not."""
    top, trials = 1.001 if schema.classes else torch.inf, 0
    with undisturbed(model):
        for outputs in _under_random_weights(model.train(training), x):
            if ((outputs < 0) | (outputs > top)).any():
                return False
            trials += bool(outputs.isfinite().any())
    return trials > len(_WEIGHT_SIZES) // 4


def _under_random_weights(model: nn.Module, x: Tensor) -> Iterator[Tensor]:
    yield model(x.clone())
    for size in _WEIGHT_SIZES:
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.normal_(0, size)
        try:
            yield model(x.clone())
        except (RuntimeError, ValueError, AssertionError):  # it has checks of its own
            continue


def _advice_on_mixing(model: nn.Module) -> str:
    for name, layer in model.named_modules():
        named = f"{name or 'the model'} ({type(layer).__name__})"
        if getattr(layer, "batch_first", None) is False:
            return f"Give {named} batch_first=True."
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and not layer.track_running_stats:
            return f"Give {named} track_running_stats=True, or use GroupNorm."
    return "Dimension 0 counts rows: look for a mean, a softmax, an index or a reshape across it."
