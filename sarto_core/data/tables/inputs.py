"""A table's rows as a model's input."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from sarto_core.config.fields import Positive, Section
from sarto_core.config.mapping import Rules
from sarto_core.config.tables import CellStyle, Features

if TYPE_CHECKING:
    from torch import Tensor


Adjustment = Literal["unit", "level", "unused"]
"""By the client's own mean and deviation; by its own mean; or not at all, as if it were empty."""


class TableTarget(Section):
    column: str
    positive: list[str] = Field(default_factory=list)
    """If there are any, these values are the second class, and all others the first."""
    aliases: dict[str, str] = Field(default_factory=dict)
    """Other words for the classes, such as `ill.` for `ill`."""
    apart: list[str] = Field(default_factory=list)
    """The clients whose target seems to have another unit, and is scaled by their own rows."""


class TableInputs(Section):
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

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(feature.width for feature in self.features.values()),)

    def prepare(self, x: "Tensor") -> "Tensor":
        return x

    def encode(self, data: Any) -> np.ndarray:
        """New rows: a DataFrame, or what one can be made of. Other columns are ignored."""
        from sarto_core.data.tables.encoding import encode_table

        return encode_table(data, self)
