"""One model at several widths, as it travels.

The group `weights` holds the widest. BatchNorm statistics do not nest, so each width has a group.
A message's `values` say which `widths` it holds, and which `width` is the client's own.
"""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")
WEIGHTS = "weights"
_STATISTICS = ".running_mean", ".running_var", ".num_batches_tracked"


def label(width: float) -> str:
    """Write a width as the results do: 0.2, 1.0."""
    return str(float(width))


def statistics_at(width: float) -> str:
    """Return the name of the group that holds one width's BatchNorm statistics."""
    return f"statistics {label(width)}"


def parted(tensors: Mapping[str, T]) -> tuple[dict[str, T], dict[str, T]]:
    """Separate a model's weights from its BatchNorm statistics."""
    statistics = {name: t for name, t in tensors.items() if name.endswith(_STATISTICS)}
    return {name: t for name, t in tensors.items() if name not in statistics}, statistics


def slice_file(width: float) -> str:
    """Name the file in which a client keeps its slice of this width."""
    return f"width-{label(width)}.safetensors"
