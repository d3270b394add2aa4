"""The kinds of input that a model takes: arrays, tokens, texts, images and tables."""

import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from sarto_core.config.data import TableData
from sarto_core.config.fields import Count, Positive, StrictModel
from sarto_core.config.mapping import Rules
from sarto_core.config.tables import CellStyle, Features, TextFeature
from sarto_core.config.user_data import MOST_TOKENS
from sarto_core.data.design import Design
from sarto_core.data.tokenisation import hash_words, number_characters
from sarto_core.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

Vocabulary = Annotated[int, Field(ge=2, le=MOST_TOKENS)]


def as_array(value: Any, size: int = 0) -> np.ndarray:
    """Make an array of a tensor or a list. A PIL image becomes channels × height × width, in 0 to 1.

    Where `size` numbers are wanted, an image gets the channels that make up so many.
    """
    if hasattr(value, "getbands"):
        from sarto_core.data.images.pixels import unit_pixels

        return unit_pixels(value, size // max(1, value.width * value.height) or None)
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
        return value.numpy()
    return np.asarray(value)


class _RowByRow(StrictModel):
    def row(self, value: Any) -> np.ndarray:
        """One input as it is stored. Raises `ValueError`, which says what is wrong with it."""
        raise NotImplementedError

    def encode(self, data: Any) -> np.ndarray:
        """New rows, each in the form that the run's own had."""
        if hasattr(data, "to_numpy"):
            data = data.to_numpy()
        rows = []
        try:
            for value in [data] if isinstance(data, str) or hasattr(data, "getbands") else data:
                rows.append(self.row(value))
        except (TypeError, ValueError) as error:
            raise UserError(f"Input {len(rows) + 1} does not fit this model: {error}.") from error
        if not rows:
            raise UserError("There are no rows. Give at least one.")
        return np.stack(rows)


class ArrayInputs(_RowByRow):
    """An input of numbers in any shape, which a model gets as they are."""

    kind: Literal["array"] = "array"
    shape: tuple[Count, ...]

    def prepare(self, x: "Tensor") -> "Tensor":
        """Turn stored rows into a model's input."""
        return x

    def row(self, value: Any) -> np.ndarray:
        with np.errstate(over="ignore"):
            numbers = np.atleast_1d(as_array(value, math.prod(self.shape))).astype(np.float32)
        if numbers.shape not in (self.shape, (np.prod(self.shape),), self.shape[1:]) or (
            numbers.size != np.prod(self.shape)
        ):
            raise ValueError(f"its shape is {numbers.shape}, and should be {self.shape}")
        if not np.isfinite(numbers).all():
            raise ValueError("it holds NaN or infinity, and should hold finite numbers")
        return numbers.reshape(self.shape)


class TokenInputs(_RowByRow):
    """An input of whole numbers below `vocabulary`. A shorter sequence is padded with 0."""

    kind: Literal["tokens"] = "tokens"
    shape: tuple[Count, ...]
    vocabulary: Vocabulary
    cut: bool = False
    """A longer sequence loses its end, and is not refused."""
    tokens: ClassVar[bool] = True

    def prepare(self, x: "Tensor") -> "Tensor":
        """Turn stored rows into a model's input."""
        return x.long()

    def row(self, value: Any) -> np.ndarray:
        tokens = np.atleast_1d(as_array(value))[: self.shape[0] if self.cut else None]
        if tokens.ndim == len(self.shape) == 1 and len(tokens) < self.shape[0]:
            tokens = np.pad(tokens, (0, self.shape[0] - len(tokens)))
        if tokens.shape != self.shape:
            raise ValueError(f"its shape is {tokens.shape}, and should be {self.shape}")
        if not ((tokens >= 0) & (tokens < self.vocabulary) & (tokens % 1 == 0)).all():
            raise ValueError(f"a token should be a whole number from 0 to {self.vocabulary - 1:,}")
        return tokens.astype(np.int32)


class TextInputs(_RowByRow):
    """A text's first `length` words, each hashed to a token below `vocabulary`."""

    kind: Literal["text"] = "text"
    length: Count
    vocabulary: Vocabulary
    alphabet: str | None = None
    """With this, a text's last `length` characters instead."""
    tokens: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row, as a model gets it."""
        return (self.length,)

    def prepare(self, x: "Tensor") -> "Tensor":
        """Turn stored rows into a model's input."""
        return x.long()

    def row(self, value: Any) -> np.ndarray:
        if not isinstance(value, str):
            raise ValueError("it should be a text")
        if self.alphabet:
            return number_characters(value, self.length, self.alphabet)
        return hash_words(value, self.length, self.vocabulary)


class ImageInputs(StrictModel):
    """An image, stored as bytes in height × width × channels. A model gets `(pixel − mean) / std`."""

    kind: Literal["image"] = "image"
    height: Count
    width: Count
    channels: Count
    mean: float
    std: Positive
    fit: Literal["exact", "crop", "pad", "stretch"] = "exact"
    """How an image file of another size is brought to this one. `exact` refuses it."""
    bits: Annotated[int, Field(ge=8, le=16)] = 16

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row, as a model gets it."""
        return (self.channels, self.height, self.width)

    def prepare(self, x: "Tensor") -> "Tensor":
        """Turn stored rows into a model's input."""
        # Permuting leaves the memory channels-last, which is what fast convolutions want.
        return ((x.float() - self.mean) / self.std).permute(0, 3, 1, 2)

    def encode(self, data: Any) -> np.ndarray:
        """Encode new images, with the pixel values that the data set itself has."""
        stored = (self.height, self.width, self.channels)
        layouts = {stored, (int(np.prod(stored)),), stored[:2] if self.channels == 1 else stored}
        if hasattr(data, "getbands") or isinstance(data, list | tuple):
            data = [
                self._pixels(image) for image in ([data] if hasattr(data, "getbands") else data)
            ]
        try:
            images = np.asarray(data, dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise UserError(f"This model takes an array of images: {error}.") from error
        if images.shape[1:] not in layouts:
            raise UserError(
                f"This model takes images as an array of shape (rows, {self.height}, {self.width}, "
                f"{self.channels}), and got {images.shape}. Reshape or resize them."
            )
        return images.reshape(-1, *stored)

    def _pixels(self, image: Any) -> Any:
        """A PIL image is read as its file would be."""
        if not hasattr(image, "getbands"):
            return image
        from sarto_core.data.images.pixels import BadImage, read_pixels

        try:
            return read_pixels(image, self.height, self.width, self.channels, self.fit, self.bits)
        except BadImage as error:
            raise UserError(f"An image {error}.") from error


Adjustment = Literal["unit", "level", "unused"]
"""By the client's own mean and deviation; by its own mean; or not at all, as if it were empty."""


class TableTarget(StrictModel):
    """The columns that a table's models predict, and how their labels are read."""

    column: str
    event: str | None = None
    exposure: str | None = None
    labels: list[str] = Field(default_factory=list)
    """The columns of several targets. `column` is then their list, as it was typed."""
    horizon: Positive | None = None
    overdispersed: bool = False
    positive: list[str] = Field(default_factory=list)
    """If there are any, these values are the second class, or the event, and all others are not."""
    aliases: dict[str, str] = Field(default_factory=dict)
    """Other words for the classes, such as `ill.` for `ill`."""
    apart: list[str] = Field(default_factory=list)
    """The clients whose target seems to have another unit, and is scaled by their own rows."""

    @classmethod
    def of(cls, data: TableData) -> Self:
        """Return the target that the settings name."""
        return cls(
            column=str(data.target),
            overdispersed=data.family == "negative_binomial",
            positive=data.positive or [],
            **{key: getattr(data, key) for key in ("event", "exposure", "labels", "horizon")},
        )

    @property
    def columns(self) -> list[str]:
        """All that it is read from."""
        return self.labels or [name for name in (self.column, self.event, self.exposure) if name]


class TableInputs(StrictModel):
    """The inputs of each feature, side by side in the order of `features`."""

    kind: Literal["table"] = "table"
    features: Features
    missing: list[str] = Field(default_factory=list)
    """Cells that count as missing, beside the usual ones."""
    clip: Positive = 10.0
    """A scaled value is held within ±clip, so that one wild cell cannot wreck training."""
    apart: dict[str, dict[str, Adjustment]] = Field(default_factory=dict)
    """By client, the columns that it scales by its own rows, since they are unlike the others'."""
    styles: dict[str, CellStyle] = Field(default_factory=dict)
    """In a client's own copy: how its file wrote each column, so that new rows are read alike."""
    rules: Rules = Field(default_factory=dict)
    """In a client's own copy: its part of `data.mapping`."""
    design: Design | None = None
    """What `algorithm.formula` makes of the features."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row, as a model gets it."""
        if self.design:
            return (len(self.design.inputs),)
        return (sum(feature.width for feature in self.features.values()),)

    @property
    def texts(self) -> dict[str, TextFeature]:
        """The features of free text."""
        return {name: f for name, f in self.features.items() if isinstance(f, TextFeature)}

    @property
    def blocks(self) -> dict[str, list[int]]:
        """The places of the inputs of each feature, or of each term of the design."""
        owners = [name for name, feature in self.features.items() for _ in range(feature.width)]
        blocks: dict[str, list[int]] = {}
        for place, name in enumerate(
            [i.term for i in self.design.inputs] if self.design else owners
        ):
            blocks.setdefault(name, []).append(place)
        return blocks

    def prepare(self, x: "Tensor") -> "Tensor":
        """Turn stored rows into a model's input."""
        return x
