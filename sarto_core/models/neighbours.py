"""A memory of rows' features, whose nearest entries vote beside a network (Marfoq et al., 2022).

It is stored among the model's weights, under names that no layer can have.
"""

import torch
from torch import Tensor, nn

from sarto_core.bundle import Weights
from sarto_core.models.parts import with_features

_PREFIX = ".memory."
_DISTANCES_AT_ONCE = 1 << 24


def memory_of(features: Tensor, answers: Tensor, k: int, scale: float, share: float) -> Weights:
    """Return the tensors of a memory. `answers` has a row of votes, or of values, for each row."""
    numbers = {"k": min(k, len(features)), "scale": scale, "share": share}
    tensors = {"features": features, "answers": answers}
    tensors |= {name: torch.tensor(number) for name, number in numbers.items()}
    return {_PREFIX + name: tensor for name, tensor in tensors.items()}


def without_memory(weights: Weights) -> Weights:
    """Return the network's own weights."""
    return {name: tensor for name, tensor in weights.items() if not name.startswith(_PREFIX)}


def has_memory(weights: Weights) -> bool:
    """Say whether a model holds the features of its client's rows."""
    return f"{_PREFIX}features" in weights


class Neighbours(nn.Module):
    """A network with a memory. A neighbour at the distance d weighs exp(−d / scale)."""

    features: Tensor
    answers: Tensor

    def __init__(self, network: nn.Module, weights: Weights, *, classes: bool) -> None:
        super().__init__()
        self.network, self._classes = network, classes
        for name in ("features", "answers"):
            self.register_buffer(name, weights[_PREFIX + name])
        self._k = int(weights[f"{_PREFIX}k"])
        self._scale, self._share = (float(weights[_PREFIX + name]) for name in ("scale", "share"))

    def forward(self, x: Tensor) -> Tensor:
        return self._blend(*with_features(self.network, x))

    def blend(self, outputs: Tensor, features: Tensor) -> Tensor:
        """Return the outputs for rows that the network has run on, however many they are."""
        size = max(1, _DISTANCES_AT_ONCE // len(self.features))
        return torch.cat([*map(self._blend, outputs.split(size), features.split(size))])

    def _blend(self, outputs: Tensor, features: Tensor) -> Tensor:
        asked, held = features.flatten(1).float(), self.features
        # The row's own square is the same for every entry, and is left out of the search.
        nearest = (2 * asked @ held.T - held.square().sum(dim=1)).topk(self._k).indices
        distances = (held[nearest] - asked[:, None]).square().sum(dim=2).sqrt()
        weights = (-distances / self._scale).softmax(dim=1)
        said = (weights[..., None] * self.answers[nearest]).sum(dim=1)
        if not self._classes:
            return outputs + self._share * (said - outputs)
        said = said / said.sum(dim=1, keepdim=True)
        return ((1 - self._share) * outputs.softmax(dim=1) + self._share * said + 1e-30).log()
