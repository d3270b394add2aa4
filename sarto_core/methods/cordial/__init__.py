"""Matches one client's embeddings to another's rows, by their keys."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from sarto_core.names import name_some, printable


def ranks_in(keys: Tensor, wanted: Tensor) -> Tensor:
    """Return the place of each of `wanted` among the sorted `keys`, or −1."""
    if not len(keys):
        return torch.full_like(wanted, -1)
    # NumPy's search goes on from its last find, which is several times as fast for sorted rows.
    known, sought = keys.numpy(), wanted.numpy()
    ranks = np.searchsorted(known, sought).clip(max=len(keys) - 1)
    return torch.from_numpy(np.where(known[ranks] == sought, ranks, -1))


def matched(embeddings: Tensor, keys: Tensor, wanted: Tensor) -> Tensor:
    """Return the embedding of each of `wanted`, or NaN if it is not among the sorted `keys`."""
    absent = torch.full((1, embeddings.shape[1]), torch.nan)
    return torch.from_numpy(torch.cat([embeddings, absent]).numpy().take(ranks_in(keys, wanted), 0))


def join_embeddings(
    sizes: Mapping[str, int], found: Mapping[str, tuple[Tensor, Tensor]], wanted: Tensor
) -> Tensor:
    """Join all peers' embeddings of `wanted`. `found` has those that came, with their sorted keys."""
    parts = [
        matched(*found.get(name, (torch.empty(0, size), wanted[:0])), wanted)
        for name, size in sizes.items()
    ]
    return torch.cat(parts, dim=1)


def absence_warnings(sizes: Mapping[str, int], embeddings: Tensor) -> list[str]:
    """Return what to tell the user of the peers that `join_embeddings` lacks."""
    rows, parts = len(embeddings), embeddings.split(list(sizes.values()), dim=1)
    gaps = {name: int(part[:, 0].isnan().sum()) for name, part in zip(sizes, parts, strict=True)}
    said = [
        f"{printable(name)} lacks {gap:,} of the {rows:,} rows, which are answered without it."
        for name, gap in gaps.items()
        if 0 < gap < rows
    ]
    if absent := [name for name, gap in gaps.items() if gap == rows > 0]:
        said.insert(0, f"Answering without {name_some(absent)}, so less well than in the report.")
    return said


def is_sorted(keys: Tensor) -> bool:
    """Say whether keys rise strictly."""
    return bool((keys[1:] > keys[:-1]).all())
