"""Named tensors with JSON values: the one form of payloads, state and checkpoints."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError

from sarto_core import tensor_file
from sarto_core.storage import FORMAT, check_format, damaged, replacing

Weights = dict[str, torch.Tensor]
"""Tensors by name, as in a `state_dict`. Nobody changes them in place."""


@dataclass
class Bundle:
    """Groups of tensors (`tensors["shared"]["head.bias"]`) and values that JSON can hold."""

    tensors: dict[str, Weights] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for group in self.tensors.values() for tensor in group.values())

    def copy(self) -> Self:
        groups = {name: dict(group) for name, group in self.tensors.items()}
        return type(self)(groups, json.loads(json.dumps(self.values)))

    def to_bytes(self) -> bytes:
        """A safetensors file. A tensor is stored as `group/name`, the rest as metadata."""
        flat: Weights = {}
        for group, tensors in self.tensors.items():
            if "/" in group:
                raise ValueError(f"The name of a group of tensors cannot hold '/': {group}")
            flat |= {f"{group}/{name}": tensor for name, tensor in tensors.items()}
        order = {group: list(tensors) for group, tensors in self.tensors.items()}
        header = {"format": FORMAT, "groups": order, "values": self.values}
        return tensor_file.dump(flat, "sarto", json.dumps(header))

    @classmethod
    def from_bytes(cls, data: bytes, origin: Path = Path("a message")) -> Self:
        """Raises `UserError` for anything that `to_bytes` cannot have made."""
        try:
            flat, metadata = tensor_file.load(data)
            header = json.loads(metadata["sarto"])
        except (SafetensorError, ValueError, LookupError, TypeError, RuntimeError) as error:
            raise damaged(origin, error) from error
        check_format(header, origin)
        try:
            tensors = {
                group: {name: flat[f"{group}/{name}"] for name in names}
                for group, names in header["groups"].items()
            }
            return cls(tensors, dict(header["values"]))
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise damaged(origin, error) from error

    def save(self, path: Path, *, durable: bool = True) -> None:
        with replacing(path, durable=durable) as partial:
            partial.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.from_bytes(path.read_bytes(), path)


def digest(weights: Mapping[str, torch.Tensor]) -> str:
    """The SHA-256 of each tensor's name, type, shape and bytes, in name order."""
    total = hashlib.sha256()
    for name in sorted(weights):
        tensor = weights[name].detach().cpu().contiguous()
        total.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        total.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()


def is_finite(weights: Mapping[str, torch.Tensor]) -> bool:
    # A finite sum settles it. The extremes tell a sum that overflowed from a NaN or an infinity.
    return all(
        math.isfinite(tensor.sum().item()) or bool(torch.stack(tensor.aminmax()).isfinite().all())
        for tensor in weights.values()
        if tensor.is_floating_point()
    )
