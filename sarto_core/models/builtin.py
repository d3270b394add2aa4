"""The built-in architectures: the MLP, the CNN, ResNet-18, and two for text."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sarto_core.data.schema import Schema
from sarto_core.errors import UserError


def mlp(shape: Sequence[int], hidden: Sequence[int], outputs: int) -> nn.Sequential:
    """Build a multi-layer perceptron, or a linear model if there is no hidden layer."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
    width = math.prod(shape)
    for number, units in enumerate(hidden, 1):
        layers[f"fc{number}"] = nn.Linear(width, units)
        layers[f"relu{number}"] = nn.ReLU()
        width = units
    layers["head"] = nn.Linear(width, outputs)
    return nn.Sequential(layers)


def cnn(shape: Sequence[int], outputs: int, *, batch_norm: bool) -> nn.Sequential:
    """Build a network of two convolutions and two dense layers."""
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


def _normed(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=convolution, norm=nn.BatchNorm2d(outputs)))


class Residual(nn.Module):
    """A basic block of a ResNet."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _normed(inputs, outputs, 3, stride)
        self.second = _normed(outputs, outputs, 3)
        self.shortcut = nn.Identity() if stride == 1 else _normed(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def resnet18(channels: int, outputs: int) -> nn.Sequential:
    """Build a ResNet-18 for small images."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(stem=_normed(channels, 64, 3), relu=nn.ReLU())
    previous = 64
    for number, width in enumerate((64, 128, 256, 512), 1):
        layers[f"stage{number}"] = nn.Sequential(
            Residual(previous, width, stride=width // previous), Residual(width, width, stride=1)
        )
        previous = width
    layers["pool"] = nn.AdaptiveAvgPool2d(1)
    layers["flatten"] = nn.Flatten()
    layers["head"] = nn.Linear(previous, outputs)
    return nn.Sequential(layers)


_WIDTH = 16


class BagOfTokens(nn.Module):
    """A layer that gives `Σ embedding / √count` over a row's tokens. Token 0 is padding."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, _WIDTH)
        # Small, so that a word that training never met says nothing.
        nn.init.normal_(self.embedding.weight, std=0.01)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens.flatten(1)
        present = (tokens != 0).unsqueeze(2).float()
        return (self.embedding(tokens) * present).sum(1) / present.sum(1).clamp(min=1).sqrt()


def text_model(schema: Schema) -> nn.Sequential:
    """Build a classifier on a bag of tokens."""
    if not (vocabulary := getattr(schema.inputs, "vocabulary", None)):
        raise UserError("model=text needs texts or integer tokens. Choose model=mlp.")
    head = nn.Linear(_WIDTH, schema.outputs)
    return nn.Sequential(OrderedDict(bag=BagOfTokens(vocabulary), head=head))


class LastState(nn.Module):
    """An LSTM's output after a row's last token that is not padding, or after its last vector."""

    def __init__(self, vocabulary: int | None, inputs: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, inputs) if vocabulary else None
        self.lstm = nn.LSTM(inputs, hidden, layers, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        if self.embedding is None:
            return self.lstm(x)[0][:, -1]
        tokens = x.flatten(1)
        states = self.lstm(self.embedding(tokens))[0]
        last = ((tokens != 0) * torch.arange(tokens.shape[1], device=x.device)).amax(dim=1)
        return states.gather(1, last[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]


def lstm(schema: Schema, embedding: int, hidden: int, layers: int) -> nn.Sequential:
    """Build an LSTM over tokens, or over a sequence of vectors."""
    vocabulary, shape = getattr(schema.inputs, "vocabulary", None), schema.inputs.shape
    if not vocabulary and len(shape) != 2:
        raise UserError(
            "model=lstm needs texts, integer tokens, or rows of steps × numbers. Choose model=mlp."
        )
    reader = LastState(vocabulary, embedding if vocabulary else shape[1], hidden, layers)
    return nn.Sequential(OrderedDict(reader=reader, head=nn.Linear(hidden, schema.outputs)))
