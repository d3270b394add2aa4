"""Keeps clients' rows on an accelerator, so that a step copies nothing to it but row numbers."""

import weakref

import numpy as np
import torch

from sarto_core.data.pipeline.content_split import SplitRule
from sarto_core.data.rows import FederatedDataset, Splits
from sarto_core.data.schema import Schema, Summary

MOST_BYTES = 1 << 30
"""For each process. Rows beyond this are sent for each message, or batch by batch."""


class DeviceCache:
    """Holds copies of arrays on a device, each for as long as its array lasts."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._copies: dict[int, torch.Tensor] = {}

    def copy_of(self, array: np.ndarray) -> torch.Tensor | None:
        """Return an array's copy on the device, or `None` if it is too large or stays in a file."""
        if not _fits(array):
            return None
        if (key := id(array)) not in self._copies:
            tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
            self._copies[key] = tensor.to(self._device, non_blocking=self._device.type == "cuda")
            weakref.finalize(array, self._copies.pop, key)
        return self._copies[key]


class DeviceCachedSource(FederatedDataset):
    """Gives the same arrays in every round, and so keeps their copies alive."""

    def __init__(self, source: FederatedDataset) -> None:
        self._source, self._room = source, MOST_BYTES
        self._held: dict[str, tuple[Schema, Splits]] = {}
        self.names = source.names

    def local_schema(self, client: str, schema: Schema) -> Schema:
        return self._source.local_schema(client, schema)

    def split_rule(self, client: str) -> SplitRule | None:
        return self._source.split_rule(client)

    def summary(self, client: str) -> Summary:
        return self._source.summary(client)

    def rows(self, client: str, schema: Schema) -> Splits:
        if client in self._held:
            held_as, rows = self._held[client]
            return rows if held_as == schema else self._source.rows(client, schema)
        rows = self._source.rows(client, schema)
        if (size := sum(part.x.nbytes for part in rows if _fits(part.x))) <= self._room:
            self._held[client], self._room = (schema, rows), self._room - size
        return rows


def _fits(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.nbytes <= MOST_BYTES
