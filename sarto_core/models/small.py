"""Fully connected networks, and the small convolutional one of the FedAvg paper."""

import math
from collections import OrderedDict
from collections.abc import Sequence

from torch import nn

from sarto_core.errors import UserError


def mlp(shape: Sequence[int], hidden: Sequence[int], outputs: int) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
    width = math.prod(shape)
    for number, units in enumerate(hidden, 1):
        layers[f"fc{number}"] = nn.Linear(width, units)
        layers[f"relu{number}"] = nn.ReLU()
        width = units
    layers["head"] = nn.Linear(width, outputs)
    return nn.Sequential(layers)


def cnn(shape: Sequence[int], outputs: int, *, batch_norm: bool) -> nn.Sequential:
    channels, height, width = shape
    if min(height, width) < 16:
        raise UserError(
            f"This model needs images of at least 16x16 pixels, and these are {height}x{width}. "
            "Choose model=mlp or model=resnet18."
        )
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, filters in enumerate((32, 64), 1):
        layers[f"conv{number}"] = nn.Conv2d(channels, filters, 5)
        if batch_norm:
            layers[f"norm{number}"] = nn.BatchNorm2d(filters)
        # ReLU commutes with max pooling, and has a quarter of the work after it.
        layers[f"pool{number}"] = nn.MaxPool2d(2)
        layers[f"relu{number}"] = nn.ReLU()
        channels, height, width = filters, (height - 4) // 2, (width - 4) // 2
    layers["flatten"] = nn.Flatten()
    layers["fc"] = nn.Linear(channels * height * width, 512)
    if batch_norm:
        layers["norm3"] = nn.BatchNorm1d(512)
    layers["relu3"] = nn.ReLU()
    layers["head"] = nn.Linear(512, outputs)
    return nn.Sequential(layers)
