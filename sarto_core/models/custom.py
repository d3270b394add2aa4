"""A user's own model, checked against the data before any training."""

import inspect
import warnings

import torch
from torch import nn

from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.models.adapting import adapt, fitting, tensors_in
from sarto_core.models.parts import example_inputs, mark_constants
from sarto_core.user_code import resolve

_HOW = "A factory takes nothing, or input_shape and outputs, and returns an nn.Module."


def custom_model(reference: str, schema: Schema, *, plain_attention: bool) -> nn.Module:
    """Call a user's factory, check its model, and adapt that to give one row of logits for each row."""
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
    if any(isinstance(layer, torch.jit.RecursiveScriptModule) for layer in model.modules()):
        raise UserError(
            "model.factory: sarto cannot find the layers of a TorchScript model. "
            "Return the model as it is before torch.jit.script."
        )
    example = example_inputs(schema)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            output = model.cpu().eval()(example.clone())  # this also sizes lazy layers
    except Exception as error:
        raise UserError(
            f"model.factory: its model cannot take rows of shape {tuple(example.shape[1:])} and type "
            f"{example.dtype} ({error}). {_HOW}"
        ) from error
    if not (logits := fitting(output, len(example), schema.outputs)):
        shapes = " and ".join(
            str(tuple(tensor.shape[1:])) for tensor in tensors_in(output).values()
        )
        raise UserError(
            f"model.factory: its model gives {shapes or f'a {type(output).__name__}'} for a row, "
            f"and the data needs ({schema.outputs},): a logit for each class, or one value. {_HOW}"
        )
    for layer in model.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.sparse = False  # the gradient is the same, and optimisers want it dense
    adapt(model, example, schema.outputs, plain_attention=plain_attention)
    mark_constants(model, example)
    # The stored tensors of a model that gives a bare number for a row are named `0.…`.
    return nn.Sequential(model) if next(iter(logits.values())).dim() == 1 else model
