"""A user's own model, checked against the data before any training."""

import inspect

import torch
from torch import nn

from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.models.parts import example_inputs
from sarto_core.user_code import resolve

_HOW = "A factory takes nothing, or input_shape and outputs, and returns an nn.Module."


def custom_model(reference: str, schema: Schema) -> nn.Module:
    factory = resolve(reference, "model.factory")
    offered = {"input_shape": tuple(schema.inputs.shape), "outputs": schema.outputs}
    try:
        parameters = inspect.signature(factory).parameters
        required = [
            name
            for name, p in parameters.items()
            if p.default is p.empty and p.kind < p.VAR_POSITIONAL
        ]
        if len(required) == len(offered) and not offered.keys() & required:
            model = factory(*offered.values())
        else:
            model = factory(
                **{name: value for name, value in offered.items() if name in parameters}
            )
    except Exception as error:
        raise UserError(f"model.factory raised {type(error).__name__}: {error}. {_HOW}") from error
    if not isinstance(model, nn.Module):
        raise UserError(f"model.factory returned a {type(model).__name__}. {_HOW}")
    example = example_inputs(schema)
    try:
        with torch.no_grad():
            shape = tuple(model.cpu().eval()(example).shape)  # this also sizes lazy layers
    except Exception as error:
        raise UserError(
            f"model.factory: its model cannot take rows of shape {tuple(example.shape[1:])} and type "
            f"{example.dtype} ({error}). {_HOW}"
        ) from error
    if shape == (2,) and schema.outputs == 1:
        return nn.Sequential(model, nn.Unflatten(0, (-1, 1)))
    if shape != (2, schema.outputs):
        raise UserError(
            f"model.factory: its model gives {shape[1:]} for a row, and the data needs "
            f"({schema.outputs},): a logit for each class, or one value. {_HOW}"
        )
    return model
