"""The architectures. Each of our own is a plain `nn.Sequential` whose last layer is named `head`."""

from contextlib import nullcontext
from pathlib import Path

import torch
from torch import nn

from sarto_core import hub
from sarto_core.bundle import Weights
from sarto_core.config.models import CustomModel, Hf, Lstm, Mlp, Model, Timm
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.models import coordination
from sarto_core.models.adapters import Origin, add_adapters, base_checksum
from sarto_core.models.builtin import cnn, lstm, mlp, resnet18, text_model
from sarto_core.models.custom import custom_model
from sarto_core.models.hf import hf_model
from sarto_core.models.parts import (
    Frozen,
    batchnorm_tensors,
    constant_tensors,
    example_inputs,
    mark_head,
)
from sarto_core.models.pretrained import load_weights, timm_model
from sarto_core.models.slicing import narrow
from sarto_core.seeds import derive_seed

_PLAIN_STARTS = "linear", "mlp", "cnn", "cnn_bn", "resnet18", "lstm"
"""Those whose layers start as torch's do."""


def build_model(
    model: Model, schema: Schema, seed: int, *, blank: bool = False, plain_attention: bool = True
) -> nn.Module:
    """Build a model, with the same weights in every process for the same seed.

    A `blank` model is about to be given all of its weights, so none are read or downloaded.
    With `plain_attention`, a user's transformer predicts by the same steps as it trains.
    """
    rank = getattr(model, "lora", None)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, "model"))
        # A narrow model of our own is never held whole, and starts as one of its size should.
        afresh = (
            model.width < 1 and model.name in _PLAIN_STARTS and not (model.weights or model.head)
        )
        with torch.device("meta") if afresh else nullcontext():
            built, origin = _any_model(model, schema, blank, plain_attention)
        if model.head or isinstance(model, CustomModel | Timm):
            mark_head(built, example_inputs(schema), model.head)
        if model.weights and not blank:
            load_weights(built, Path(model.weights))
        if rank:
            add_adapters(built, rank, origin)
            if not blank:
                hub.check_same("The adapters' base", base_checksum(built), schema.base_checksum)
        if model.width < 1:
            narrow(built, model.width, example_inputs(schema))
        if model.freeze:
            built = Frozen(built, example_inputs(schema))
    if schema.peers:
        linear = model.name == "linear" and not schema.classes
        built.add_module(coordination.NAME, coordination.Coordination(schema, on_inputs=linear))
    if model.local_batchnorm and not batchnorm_tensors(trained_part(built)):
        raise UserError(
            "model.local_batchnorm: no BatchNorm layer of this model trains. "
            "Leave it out, or choose model=cnn_bn or resnet18."
        )
    return built


def _any_model(
    model: Model, schema: Schema, blank: bool, plain_attention: bool
) -> tuple[nn.Module, Origin]:
    if isinstance(model, CustomModel):
        return custom_model(model.factory, schema, plain_attention=plain_attention), Origin()
    if isinstance(model, Hf):
        return hf_model(model, schema)
    if isinstance(model, Timm):
        return timm_model(
            model, schema, pretrained=model.pretrained and not (blank or model.weights)
        )
    return _architecture(model, schema), Origin()


def _architecture(model: Model, schema: Schema) -> nn.Module:
    shape, outputs = schema.inputs.shape, schema.outputs
    if isinstance(model, Lstm):
        return lstm(schema, model.embedding, model.hidden, model.layers)
    if model.name == "text":
        return text_model(schema)
    if getattr(schema.inputs, "tokens", False):
        raise UserError(
            f"model={model.name} cannot take texts or integer tokens. Choose model=text, lstm or custom "
            "or, if the integers are quantities, set data.inputs=numbers."
        )
    if isinstance(model, Mlp):
        return mlp(shape, model.hidden, outputs)
    if model.name == "linear":
        return mlp(shape, [], outputs)
    if len(shape) != 3:
        raise UserError(f"model={model.name} needs images. Choose model=linear or model=mlp.")
    if model.name == "resnet18":
        return resnet18(shape[0], outputs)
    return cnn(shape, outputs, batch_norm=model.name == "cnn_bn")


def trained_part(model: nn.Module) -> nn.Module:
    """Return the part of a model that trains, which is all of it unless it has a frozen body."""
    return model.trained if isinstance(model, Frozen) else model


def weights_of(model: nn.Module) -> Weights:
    """Return a copy, on the CPU, of the parameters and buffers that train and travel."""
    part = trained_part(model)
    constants = constant_tensors(part)
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in part.state_dict().items()
        if name not in constants
    }
