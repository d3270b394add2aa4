"""A real site's own images or samples."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from sarto_core.config import Config
from sarto_core.config.user_data import UserData
from sarto_core.data.descriptions import MOST_NUMBERED_CLASSES, Moments
from sarto_core.data.pipeline.content_split import SplitRule
from sarto_core.data.rows import FederatedDataset, Splits
from sarto_core.data.samples.labels import find_classes
from sarto_core.data.samples.source import PoolSource
from sarto_core.data.schema import Schema, Summary
from sarto_core.errors import UserError
from sarto_core.names import name_some, printable
from sarto_core.tasks import takes_numbers

log = logging.getLogger("sarto")


class SitePool(FederatedDataset):
    """A real site's pool. A file's name may be a patient's, so its errors tell the server no cause.

    Under privacy the settings alone say what a row must be, and one that is not is left out.
    """

    def __init__(
        self,
        config: Config,
        name: str,
        open_pool: Callable[[Config, str], PoolSource],
        *,
        share_labels: bool = True,
        fewest: int = 1,
    ) -> None:
        assert isinstance(config.data, UserData)
        self.names, self._data, self._private = [name], config.data, config.private
        self._share_labels, self._fewest = share_labels, fewest
        if config.private:
            _require_declared(config.data)
        with self._discreetly():
            self._source = open_pool(config, name)
        if config.private:
            self._check_private_pool()

    def summary(self, client: str) -> Summary:
        with self._discreetly():
            summary = self._source.summary(client)
        for warning in summary.warnings if self._private else ():
            log.warning("%s", printable(warning))
        if named := [name for name in summary.description["classes"] if name not in self._rare]:
            summary.description["classes"] = named
        elif self._rare and summary.rows.train >= 2 * self._fewest:
            raise UserError("No class has enough rows here to be named. List them in data.classes.")
        return summary if self._share_labels else self._without_label_counts(summary)

    def rows(self, client: str, schema: Schema) -> Splits:
        if self._private and schema.classes != (self._data.classes or []):
            raise UserError(
                "The run's model has other classes than data.classes. List the model's."
            )
        pool, places = self._source.pool, find_classes(self._rare, schema.classes)
        unknown = [name for name, place in zip(self._rare, places, strict=True) if place < 0]
        if unknown:
            log.warning(
                "No site may name %s, whose rows are left out.", printable(name_some(unknown))
            )
        with self._discreetly():
            return self._source.rows(client, schema, [pool.classes.index(n) for n in unknown])

    def row_hashes(self, client: str) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(rows, self._source.pool.y[rows]) for rows in self._source.row_numbers(client)]

    @cached_property
    def _rare(self) -> list[str]:
        """The classes that too few rows hold, unless the run's settings name them anyway."""
        pool = self._source.pool
        if not pool.classes or self._data.classes:
            return []
        counts = np.bincount(pool.y[pool.labelled], minlength=len(pool.classes))
        return [name for name, n in zip(pool.classes, counts, strict=True) if 0 < n < self._fewest]

    def split_rule(self, client: str) -> SplitRule | None:
        return self._source.split_rule(client)

    def _check_private_pool(self) -> None:
        pool = self._source.pool
        if pool.inputs.kind == "tokens" and not getattr(self._data, "length", None):
            raise UserError(
                "privacy=dp_sgd needs data.length: else a site's first row would set it."
            )
        if left_out := int((~pool.labelled).sum()):
            log.warning(
                "Rows whose label does not fit the run's settings are left out: %d.", left_out
            )

    def _without_label_counts(self, summary: Summary) -> Summary:
        pool, description, rows = self._source.pool, summary.description, summary.rows
        if self._private:  # a large ε would show how many rows of a class were left out
            train = rows.train + int((~pool.labelled).sum())
            return summary.model_copy(update={"rows": rows.model_copy(update={"train": train})})
        for column in (pool.groups, pool.dates):
            if column is not None and _is_the_label(column, pool.y):
                raise UserError(
                    "split.by or split.group follows the labels, so the sides' sizes would give those "
                    "of the classes, which this site keeps (--no-share-labels). Leave it out."
                )
        if "moments" in description and len(values := np.unique(pool.y)) <= MOST_NUMBERED_CLASSES:
            # The mean of a target of 0 and 1 is a count too.
            even = Moments(count=rows.train, mean=values.mean(), std=values.std())
            description = description | {"moments": even.model_dump()}
        return summary.model_copy(update={"labels": None, "description": description})

    @contextmanager
    def _discreetly(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(
                f"This site cannot use its data as this run's data={self._data.name}. "
                "Its own log says why."
            ) from error


def _require_declared(data: UserData) -> None:
    if not data.classes and not takes_numbers(data.task):
        raise UserError(
            "privacy=dp_sgd needs data.classes, or data.task=regression: else a site would tell the "
            "server what its rows hold, unprotected. Set one."
        )
    if getattr(data, "min_rows", 1) > 1:
        raise UserError(
            "data.min_rows asks about exact row counts, which are private. Leave it out."
        )


def _is_the_label(column: np.ndarray, y: np.ndarray) -> bool:
    """Whether the column has one value for each class, and one class for each value."""
    pairs = set(zip(column.tolist(), y.tolist(), strict=True))
    return len(pairs) == len(np.unique(column)) == len(np.unique(y)) <= MOST_NUMBERED_CLASSES
