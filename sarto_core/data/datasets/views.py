"""Made-up federations in which all clients see the same rows, each from its own side."""

import hashlib
from functools import cached_property, partial
from typing import Any

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import CommonCause, DigitViews, LinearViews, Natural
from sarto_core.data.datasets.catalogue import BENCHMARKS
from sarto_core.data.datasets.loading import load_pool
from sarto_core.data.inputs import ArrayInputs, ImageInputs
from sarto_core.data.merging.samples import PoolFacts
from sarto_core.data.pipeline.position_split import TEST, TRAIN, VAL, assign_splits
from sarto_core.data.rows import FederatedDataset, Rows, Splits
from sarto_core.data.samples.pool import RowView
from sarto_core.data.schema import RowCounts, Schema, Summary
from sarto_core.errors import UserError
from sarto_core.seeds import stream

MOST_CLIENTS = 32


class _Views(FederatedDataset):
    """A row's key is its number."""

    def __init__(self, config: Config, data: LinearViews | DigitViews) -> None:
        partition, split = config.partition, config.split
        if not isinstance(partition, Natural) or not 2 <= (partition.clients or 0) <= MOST_CLIENTS:
            raise UserError(
                f"data={data.name} gives every row to every client. Leave partition out, and set "
                f"partition.clients to a number from 2 to {MOST_CLIENTS}."
            )
        if split.by not in ("random", "order") or split.group:
            raise UserError(
                f"data={data.name} has no column for split.by or split.group. Leave them out."
            )
        self.names = [str(number) for number in range(partition.clients or 0)]
        self._random, self._central = partial(stream, config.seed, data.name), data.central
        self._row_splits = assign_splits(data.limit, split, config.seed, "all")

    def summary(self, client: str) -> Summary:
        x, y = self._view(int(client))
        facts, (train, val, test) = (
            self._facts(),
            np.bincount(self._row_splits, minlength=3).tolist(),
        )
        labels = None
        if facts.classes:
            counts = np.bincount(y[self._row_splits == TRAIN]).tolist()
            labels = {facts.classes[label]: count for label, count in enumerate(counts) if count}
        # Rounded, since processors differ in the last bits of a matrix product.
        totals = np.array([x.sum(dtype=float), y.sum(dtype=float)]).round()
        return Summary(
            rows=RowCounts(train=train, val=val, test=test),
            fingerprint=hashlib.sha256(self._row_splits.tobytes() + totals.tobytes()).hexdigest(),
            labels=labels,
            description=facts.model_dump(mode="json", exclude_none=True),
            key_mark="row numbers",
        )

    def rows(self, client: str, schema: Schema) -> Splits:
        x, y = self._view(int(client))
        numbers = (np.flatnonzero(self._row_splits == side) for side in (TRAIN, VAL, TEST))
        return Splits._make(Rows(self._inputs(x[split]), y[split], split) for split in numbers)

    def _view(self, client: int) -> tuple[np.ndarray, np.ndarray]:
        x, y = self._all
        seen = x if self._central else x[:, client : client + 1]
        return seen.reshape(len(x), -1), y[:, client]

    @cached_property
    def _all(self) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and targets, by row and then by client."""
        raise NotImplementedError

    def _facts(self) -> PoolFacts:
        raise NotImplementedError

    def _inputs(self, x: np.ndarray) -> Any:
        return x


class LinearSource(_Views):
    """The data of Cordial's linear experiment.

    Yᵢ = AᵢXᵢ + Σⱼ Λᵢⱼ(Zⱼ − E[Zⱼ | Xᵢ]) + noise, where Zⱼ = AⱼXⱼ and the expectation is linear.
    """

    def __init__(self, config: Config, data: LinearViews) -> None:
        super().__init__(config, data)
        if data.path or config.train.augment != "none":
            raise UserError(
                "data=cordial_linear is drawn from the seed, and has no images. "
                "Leave data.path and train.augment out."
            )
        self._data = data

    @cached_property
    def _all(self) -> tuple[np.ndarray, np.ndarray]:
        data, clients, model = self._data, len(self.names), self._random("model")
        size, shape = clients * data.inputs, (data.limit, clients, data.outputs)
        mixing = model.standard_normal((clients, data.inputs, 2 * size)) / (2 * size) ** 0.5
        local = model.standard_normal((clients, data.outputs, data.inputs)) / data.inputs**0.5
        coupling = model.standard_normal((clients, clients, data.outputs, data.outputs))
        coupling /= data.outputs**0.5
        draw = self._random("rows")
        causes = (
            draw.standard_normal((data.limit, 2 * size))
            if data.distribution == "gaussian"
            else draw.laplace(0, 0.5**0.5, (data.limit, 2 * size))
        )
        embeddings, maps = local @ mixing, []
        for seen, direct, weights in zip(mixing, embeddings, coupling, strict=True):
            unseen = embeddings - embeddings @ np.linalg.pinv(seen) @ seen
            maps.append(direct + (weights @ unseen).sum(axis=0))
        x = (causes @ mixing.reshape(size, -1).T).reshape(data.limit, clients, -1)
        y = (causes @ np.concatenate(maps).T).reshape(shape) + draw.normal(0, data.noise, shape)
        return x.astype(np.float32), (y if data.outputs > 1 else y[..., 0]).astype(np.float32)

    def _facts(self) -> PoolFacts:
        inputs = ArrayInputs(shape=self._view(0)[0].shape[1:])
        return PoolFacts(kind=inputs.kind, inputs=inputs, classes=[], values=self._data.outputs)


class DigitSource(_Views):
    """The data of Cordial's experiments on digits.

    Training rows draw on `data.pool` images of each digit. The other images are halved between
    validation and test.
    """

    def __init__(self, config: Config, data: DigitViews) -> None:
        super().__init__(config, data)
        self._data, (self._mnist, _) = data, load_pool("mnist", BENCHMARKS["mnist"], data.path)

    @cached_property
    def _all(self) -> tuple[np.ndarray, np.ndarray]:
        digits, draw, pool = self._digits(), self._random("images"), self._data.pool
        images = np.empty_like(digits)
        for digit in range(10):
            held = draw.permutation(np.flatnonzero(self._mnist.labels == digit))
            if len(held) < pool + 2:
                raise UserError(
                    f"data.pool={pool}: there are {len(held)} images of {digit}. Lower it."
                )
            for side, rows in enumerate(np.split(held, [pool, (pool + len(held)) // 2])):
                wanted = (digits == digit) & (self._row_splits == side)[:, None]
                images[wanted] = draw.choice(rows, wanted.sum())
        return images, digits

    def _digits(self) -> np.ndarray:
        draw, shape = self._random("digits"), (self._data.limit, len(self.names))
        hidden = draw.integers(10, size=(shape[0], 1))
        if isinstance(self._data, CommonCause):
            other = (hidden + draw.integers(1, 10, shape)) % 10
            return np.where(draw.random(shape) < self._data.agreement, hidden, other)
        return np.where(np.arange(shape[1]) % 2, -hidden % 10, hidden)

    def _facts(self) -> PoolFacts:
        mnist, (_, height, width, _) = BENCHMARKS["mnist"], self._mnist.images.shape
        channels = len(self.names) if self._central else 1
        inputs = ImageInputs(
            height=height, width=width, channels=channels, mean=mnist.mean, std=mnist.std
        )
        return PoolFacts(kind=inputs.kind, inputs=inputs, classes=self._mnist.classes)

    def _inputs(self, x: np.ndarray) -> Any:
        """Where a client sees several images, they are its channels."""
        images = self._mnist.images

        def read(numbers: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(images[x[numbers], :, :, 0].transpose(0, 2, 3, 1))

        return RowView(read, np.arange(len(x)), (len(x), *images.shape[1:3], x.shape[1]))
