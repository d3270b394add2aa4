"""What a kind of data provides to be dealt, split and trained on."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from sarto_core.data.inputs import ArrayInputs, ImageInputs, TextInputs, TokenInputs
from sarto_core.data.pipeline.position_split import TEST, TRAIN, VAL

PoolInputs = ImageInputs | ArrayInputs | TokenInputs | TextInputs
SIDE_NAMES = {"train": TRAIN, "val": VAL, "valid": VAL, "validation": VAL, "test": TEST}
"""How a data set may name the parts of its own split."""


class Stored(Protocol):
    """The pool's inputs, by their numbers."""

    def read(self, numbers: np.ndarray) -> np.ndarray: ...

    def marks(self, numbers: np.ndarray) -> np.ndarray:
        """For each row, a number that changes when the row does."""


@dataclass(frozen=True)
class Pool:
    inputs: PoolInputs
    x: Stored
    y: np.ndarray
    """Places in `classes` or, if there are none, the values to predict."""
    classes: list[str]
    owners: np.ndarray | None = None
    """Each row's own client. A row whose owner is "" is left out of every partition."""
    groups: np.ndarray | None = None
    """Rows of one group stay on one side of a client's split."""
    dates: np.ndarray | None = None
    sides: np.ndarray | None = None
    """The split that the data comes with. `partition=natural` keeps it."""
    by_class: bool = False
    """New rows come at the end of their class, not of the pool, so each class is split apart."""
    warnings: list[str] = field(default_factory=list)

    @property
    def labelled(self) -> np.ndarray:
        """Which rows have a label. Only a site under privacy has others, as −1 or NaN."""
        return self.y >= 0 if self.classes else np.isfinite(self.y)
