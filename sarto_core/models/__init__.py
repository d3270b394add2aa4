"""The architectures. Each is a plain `nn.Sequential` whose last layer is named `head`."""

import torch
from torch import nn

from sarto_core.bundle import Weights
from sarto_core.config.models import Mlp, Model
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.models.resnet import resnet18
from sarto_core.models.small import cnn, mlp
from sarto_core.seeds import derive_seed


def build_model(model: Model, schema: Schema, seed: int) -> nn.Module:
    """The same weights in every process, for the same seed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, "model"))
        return _architecture(model, schema.inputs.shape, schema.outputs)


def _architecture(model: Model, shape: tuple[int, ...], outputs: int) -> nn.Module:
    if isinstance(model, Mlp):
        return mlp(shape, model.hidden, outputs)
    if model.name == "linear":
        return mlp(shape, [], outputs)
    if len(shape) != 3:
        raise UserError(f"model={model.name} needs images. Choose model=linear or model=mlp.")
    if model.name == "resnet18":
        return resnet18(shape[0], outputs)
    return cnn(shape, outputs, batch_norm=model.name == "cnn_bn")


def weights_of(model: nn.Module) -> Weights:
    """A copy of the model's parameters and buffers, on the CPU."""
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in model.state_dict().items()
    }
