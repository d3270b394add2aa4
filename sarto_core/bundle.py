"""Named tensors with JSON values: the one form of payloads, state and checkpoints.

A bundle holds torch tensors, NumPy arrays or both, and each is read back as what it was. Torch is
imported only to read a tensor, so that code which uses only arrays runs without it.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, TensorSpec, serialize

from sarto_core.errors import UserError
from sarto_core.storage import FORMAT, check_format, damaged, replacing

if TYPE_CHECKING:
    from torch import Tensor

Weights = dict[str, "Tensor"]
"""Tensors by name, as in a `state_dict`. Nobody changes them in place."""

TensorOrArray: TypeAlias = "Tensor | np.ndarray"

_NUMPY = np.ndarray, np.generic
_LONGEST_HEADER = 100_000_000  # the limit of the safetensors format
_DAMAGE = SafetensorError, ValueError, LookupError, TypeError, AttributeError, RuntimeError


@dataclass
class Bundle:
    """A set of JSON values, and groups of tensors or arrays, as in `tensors["shared"]["head.bias"]`."""

    tensors: dict[str, dict[str, Any]] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        """The size of its tensors."""
        return sum(tensor.nbytes for group in self.tensors.values() for tensor in group.values())

    def copy(self) -> Self:
        """Copy the groups and the values, and share the tensors."""
        groups = {name: dict(group) for name, group in self.tensors.items()}
        return type(self)(groups, json.loads(json.dumps(self.values)))

    def to_bytes(self) -> bytes:
        """Make a safetensors file, with each tensor as `group/name` and the rest as metadata."""
        flat: dict[str, TensorOrArray] = {}
        for group, tensors in self.tensors.items():
            if "/" in group:
                raise ValueError(f"The name of a group of tensors cannot hold '/': {group}")
            flat |= {f"{group}/{name}": tensor for name, tensor in tensors.items()}
        order = {group: list(tensors) for group, tensors in self.tensors.items()}
        header = {"format": FORMAT, "groups": order, "values": self.values}
        if arrays := [name for name, tensor in flat.items() if isinstance(tensor, _NUMPY)]:
            header["arrays"] = arrays
        return as_safetensors(flat, {"sarto": json.dumps(header)})

    @classmethod
    def from_bytes(cls, data: bytes, origin: Path = Path("a message")) -> Self:
        """Read what `to_bytes` made, and raise `UserError` for anything else."""
        try:
            length = min(int.from_bytes(data[:8], "little"), _LONGEST_HEADER)
            header = json.loads(json.loads(data[8 : 8 + length])["__metadata__"]["sarto"])
            check_format(header, origin)
            return cls(_load_groups(data, header), dict(header["values"]))
        except UserError:
            raise
        except _DAMAGE as error:
            raise damaged(origin, error) from error

    def save(self, path: Path, *, durable: bool = True) -> None:
        """Replace the file at `path` atomically."""
        with replacing(path, durable=durable) as partial:
            partial.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file that `save` wrote."""
        return cls.from_bytes(path.read_bytes(), path)


def as_safetensors(
    tensors: Mapping[str, TensorOrArray], metadata: dict[str, str] | None = None
) -> bytes:
    """Make a safetensors file of tensors, arrays or both."""
    held = {name: _contiguous(tensor) for name, tensor in tensors.items()}
    return serialize({name: _spec(tensor) for name, tensor in held.items()}, metadata)


def digest(weights: Mapping[str, TensorOrArray]) -> str:
    """Give the SHA-256 of each tensor's name, type, shape and bytes, in name order.

    An array has the digest of the tensor that holds the same numbers.
    """
    total = hashlib.sha256()
    for name in sorted(weights):
        tensor = _contiguous(weights[name])
        total.update(f"{name} torch.{_type_name(tensor.dtype)} {list(tensor.shape)}\n".encode())
        total.update(_raw_bytes(tensor).data)
    return total.hexdigest()


def is_finite(weights: Mapping[str, TensorOrArray]) -> bool:
    """Say whether the tensors are free of NaN and infinity."""
    return all(map(_is_finite, weights.values()))


def _is_finite(tensor: TensorOrArray) -> bool:
    if isinstance(tensor, _NUMPY):
        return bool(np.isfinite(tensor).all())
    if not tensor.is_floating_point() or math.isfinite(tensor.sum().item()):
        return True
    return all(math.isfinite(end.item()) for end in tensor.aminmax())  # the sum may have overflowed


def _contiguous(tensor: TensorOrArray) -> TensorOrArray:
    if isinstance(tensor, _NUMPY):
        return np.asarray(tensor, tensor.dtype.newbyteorder("<"), order="C")
    return tensor.cpu().contiguous()


@cache  # NumPy takes longer to name a type than to copy a small tensor
def _type_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _raw_bytes(tensor: TensorOrArray) -> np.ndarray:
    if isinstance(tensor, _NUMPY):
        return tensor.reshape(-1).view(np.uint8)
    import torch

    return tensor.detach().reshape(-1).view(torch.uint8).numpy()


def _spec(tensor: TensorOrArray) -> TensorSpec:
    """Unlike `safetensors.torch.save`, a spec takes tied tensors with no copy, and arrays too."""
    address = tensor.ctypes.data if isinstance(tensor, _NUMPY) else tensor.data_ptr()
    return TensorSpec(
        dtype=_type_name(tensor.dtype), shape=tensor.shape, data_ptr=address, data_len=tensor.nbytes
    )


def _load_groups(data: bytes, header: dict[str, Any]) -> dict[str, dict[str, Any]]:
    groups, arrays = header["groups"], set(header.get("arrays", ()))
    keys = {group: {name: f"{group}/{name}" for name in names} for group, names in groups.items()}
    flat: dict[str, Any]
    if all(arrays.issuperset(group.values()) for group in keys.values()):
        flat = safetensors.numpy.load(data)
    else:
        from safetensors.torch import load

        flat = load(data)
        flat |= {key: flat[key].numpy() for key in arrays}
    return {group: {name: flat[key] for name, key in keys[group].items()} for group in keys}
