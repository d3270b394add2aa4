"""Turns stored rows into a model's inputs, on its device."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from client_app.privacy.mechanism import Mechanism
from client_app.training.device_cache import DeviceCache
from client_app.training.minibatches import augment, minibatches
from sarto_core.config.types import Train
from sarto_core.data.rows import Rows
from sarto_core.data.schema import Schema
from sarto_core.devices import sent_to

_ROWS_THROUGH_A_BODY = 16


class Embedded(np.ndarray):
    """An array of inputs that have already passed the frozen body."""


class BatchLoader:
    """Loads batches of stored rows onto a device, as a model's inputs and targets."""

    def __init__(
        self, schema: Schema, train: Train, device: torch.device, body: nn.Module | None
    ) -> None:
        self._schema, self._train, self._device, self._body = schema, train, device, body
        self.device_cache = None if device.type == "cpu" else DeviceCache(device)

    def inputs(
        self, stored: np.ndarray, places: Tensor | slice, random: torch.Generator | None = None
    ) -> Tensor:
        """Return some stored rows as a model's inputs. With `random` they are augmented."""
        x = self._take(stored, places)
        if isinstance(stored, Embedded):
            return x
        if random and self._train.augment != "none":
            x = augment(x, self._train.augment, random)
        x = self._schema.inputs.prepare(x)
        if self._body is None:
            return x
        return torch.cat([self._body(part) for part in x.split(_ROWS_THROUGH_A_BODY)])

    def whole(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Return all rows as one batch, in order and not augmented."""
        return self.inputs(rows.x, slice(None)), self._take(rows.y, slice(None))

    def batches(
        self,
        rows: Rows,
        steps: int,
        seed: int,
        private: Mechanism | None = None,
        given: Sequence[Tensor] | None = None,
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield a pass's batches: those `given`, Poisson samples if `private`, or else shuffled ones."""
        random = torch.Generator().manual_seed(seed + 1)

        def fetch(numbers: Tensor) -> tuple[Tensor, Tensor]:
            y = self._take(rows.y, numbers)
            return self.inputs(rows.x, numbers, random) if len(y) else y, y

        if given is not None:
            return map(fetch, given)
        if private:
            return map(fetch, private.batches(len(rows), steps))
        return minibatches(rows.x.shape, steps, self._train.batch_size, fetch, random)

    def _take(self, stored: np.ndarray, places: Tensor | slice) -> Tensor:
        if self.device_cache and (held := self.device_cache.copy_of(stored)) is not None:
            return held[places if isinstance(places, slice) else sent_to(self._device, places)]
        taken = stored[places if isinstance(places, slice) else places.numpy()]
        return sent_to(self._device, torch.from_numpy(np.require(taken, requirements="W")))
