"""Tensors, tokens and texts as a model's input."""

import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from sarto_core.config.fields import Count, Section
from sarto_core.config.user_data import MOST_TOKENS
from sarto_core.data.words import hash_words, number_characters
from sarto_core.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

Vocabulary = Annotated[int, Field(ge=2, le=MOST_TOKENS)]


def as_array(value: Any, size: int = 0) -> np.ndarray:
    """Of a tensor, a list or an array. A PIL image becomes channels × height × width, in 0 to 1.

    Where `size` numbers are wanted, an image gets the channels that make up so many.
    """
    if hasattr(value, "getbands"):
        from sarto_core.data.image_files.pixels import unit_pixels

        return unit_pixels(value, size // max(1, value.width * value.height) or None)
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
        return value.numpy()
    return np.asarray(value)


class _RowByRow(Section):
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
    """Numbers of any shape, which a model gets as they are."""

    kind: Literal["array"] = "array"
    shape: tuple[Count, ...]

    def prepare(self, x: "Tensor") -> "Tensor":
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
    """Whole numbers below `vocabulary`. A shorter sequence is filled up with 0."""

    kind: Literal["tokens"] = "tokens"
    shape: tuple[Count, ...]
    vocabulary: Vocabulary
    cut: bool = False
    """A longer sequence loses its end, and is not refused."""
    tokens: ClassVar[bool] = True

    def prepare(self, x: "Tensor") -> "Tensor":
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
        return (self.length,)

    def prepare(self, x: "Tensor") -> "Tensor":
        return x.long()

    def row(self, value: Any) -> np.ndarray:
        if not isinstance(value, str):
            raise ValueError("it should be a text")
        if self.alphabet:
            return number_characters(value, self.length, self.alphabet)
        return hash_words(value, self.length, self.vocabulary)
