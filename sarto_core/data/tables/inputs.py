"""A table's rows as a model's input."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from sarto_core.config.fields import Positive, Section
from sarto_core.config.tables import Features

if TYPE_CHECKING:
    from torch import Tensor


class TableTarget(Section):
    column: str
    positive: list[str] = Field(default_factory=list)
    """If there are any, these values are the second class, and all others the first."""


class TableInputs(Section):
    """The inputs of each feature, side by side in the order of `features`."""

    kind: Literal["table"] = "table"
    features: Features
    missing: list[str] = Field(default_factory=list)
    """Cells that count as missing, beside the usual ones."""
    clip: Positive = 10.0
    """A scaled value is held within ±clip, so that one wild cell cannot wreck training."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(feature.width for feature in self.features.values()),)

    def prepare(self, x: "Tensor") -> "Tensor":
        return x

    def encode(self, data: Any) -> np.ndarray:
        """New rows: a DataFrame, or what one can be made of. Other columns are ignored."""
        from sarto_core.data.tables.encoding import encode_table

        return encode_table(data, self)
