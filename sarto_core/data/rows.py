"""A client's encoded rows, and what every kind of data provides."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from sarto_core.data.pipeline.content_split import SplitRule
from sarto_core.data.schema import Schema, Summary
from sarto_core.errors import UserError

if TYPE_CHECKING:  # it loads pandas
    from sarto_core.data.tables.cells.columns import Column


@dataclass(frozen=True)
class Rows:
    """A set of encoded rows. `x` is compact: `schema.inputs.prepare` makes a model's input of it.

    `y` holds class numbers as int64, or what the task's `encode` gives, as float32.
    """

    x: np.ndarray
    y: np.ndarray
    keys: np.ndarray | None = None
    """As int64. A row has the same key at every client that holds it."""
    groups: np.ndarray | None = None
    """A number for each row, if some rows are of one subject or are copies."""

    def __len__(self) -> int:
        return len(self.y)


class Splits(NamedTuple):
    """A client's training, validation and test rows."""

    train: Rows
    val: Rows
    test: Rows


class FederatedDataset(Protocol):
    """The clients whose rows this process can reach."""

    names: list[str]
    """In name order."""

    def summary(self, client: str) -> Summary:
        """Return what the client says at registration."""

    def rows(self, client: str, schema: Schema) -> Splits:
        """Return a client's rows, encoded by `schema`."""

    def local_schema(self, client: str, schema: Schema) -> Schema:
        """Return the run's schema with what is the client's alone, such as its decimal mark."""
        return schema

    def training_values(self, client: str, column: str | None) -> np.ndarray:
        """Return the training rows' numbers in a table's column, or in its target."""
        return np.zeros(0)

    def columns(self, client: str) -> "list[Column]":
        """Return the target's columns and the features of a table, for all of a client's rows."""
        raise UserError("Only a table can be described. Give data=table.")

    def row_hashes(self, client: str) -> list[tuple[np.ndarray, np.ndarray]]:
        """At a real site, return for each split its rows' places, and a hash of what each holds."""
        return []

    def split_rule(self, client: str) -> SplitRule | None:
        """Return what the client decided about its split, for a later run with `init`."""
        return None
