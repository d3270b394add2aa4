"""What tells a table's rows apart: a hash of each row's cells, and the subject that it is about."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import Natural, TableData
from sarto_core.config.tables import CategoryFeature, DeclaredSchema, Feature
from sarto_core.data.column_names import find_columns
from sarto_core.data.normalisation import BOOLEANS, MISSING, column_key, label_key, text_key
from sarto_core.data.pipeline.content_split import (
    Marks,
    SplitRule,
    hash_numbers,
    hash_texts,
    mix,
    most_copies,
    row_units,
    tells_apart,
)
from sarto_core.data.tables.cells.columns import Column, is_filled
from sarto_core.data.tables.profiling.groups import (
    Grouping,
    find_grouping,
    names_something,
    person_by_name,
)
from sarto_core.data.tables.table import Table

_ROW_NUMBER = re.compile(
    r"(?i)|unnamed: ?\d+|index|idx|#|(row|line)[\W_]*(no|nr|num|number)?|n[or]\.?"
)
_NUMBER = re.compile(r"-?\d{1,7}(\.\d+)?")
_ABOUT_THE_TABLE = {"columns", "group", "copies_together", "most_copies"}
_MANY_VALUES = 20
_BITS_THAT_TELL_APART = 12


@dataclass(frozen=True)
class Identity:
    """The hashes and groups of a whole table's rows. `earlier` is the split rule of `init`."""

    table: Table
    config: Config
    earlier: SplitRule | None = None

    @cached_property
    def owners(self) -> np.ndarray:
        """A number for each row's client, where a column names it."""
        column = self.table.roles.get("client")
        return column.identities()[1] if column else np.zeros(len(self.table), dtype=int)

    @cached_property
    def grouping(self) -> Grouping:
        """The subjects that the columns name. A column whose type the user gave is a feature."""
        table, data = self.table, self.config.data
        assert isinstance(data, TableData)
        typed = set(map(column_key, data.typed_columns))
        free = {} if data.declared else table.features
        columns = [c for c in (free | table.spare).values() if column_key(c.name) not in typed]
        if self.config.private:
            found = Grouping(person_by_name(columns), set())
        else:
            found = find_grouping(columns, self.owners) if len(table) else Grouping(None, set())
        if self.config.split.group or table.keys:
            return found._replace(column=table.roles.get("group"))
        if self.earlier and self.earlier.group:
            (column,) = self._needed_again([self.earlier.group])
            return Grouping(column, found.private | {column.name})
        return found

    @cached_property
    def groups(self) -> np.ndarray | None:
        """A hash for each row's subject. A row that names none is its own."""
        if (column := self.grouping.column) is None:
            return None
        labels, codes = column.labels
        named = hash_texts(
            label_key(label) if len(label) < 16 else text_key(label) for label in labels
        )
        return np.where(is_filled(column), named[codes], self.content)

    @cached_property
    def content(self) -> np.ndarray:
        """The same in any order of columns, and however the cells are written."""
        return _hash_rows(self._columns, len(self.table))

    @cached_property
    def labels(self) -> np.ndarray:
        """A hash of each row's target."""
        outcomes = self.table.outcomes
        return _hash_rows(outcomes, len(self.table)) if outcomes[1:] else hash_cells(outcomes[0])

    def marks(
        self, places: np.ndarray, client: str, earlier: SplitRule | None
    ) -> tuple[Marks, SplitRule]:
        """Return what the sides of these rows follow from, and the rule for it."""
        labelled = is_filled(self.table.roles["target"].take(places))
        if not isinstance(self.config.partition, Natural):
            units, rule = self._partitioned_units
            kept = {key: getattr(earlier, key) for key in ("moved", "until", "head") if earlier}
            kept = kept or ({"moved": {}} if self.config.init else {})
            units, rule = units[places], rule.model_copy(update=kept)
        else:
            units, rule = self._units(places, client, earlier)
        content = self.content[places]
        groups = None if self.groups is None else self.groups[places]
        moment = self.table.roles.get("moment")
        dates = moment.values[places] if moment else None
        return Marks(content, units, labelled, groups, dates), rule

    @cached_property
    def _partitioned_units(self) -> tuple[np.ndarray, SplitRule]:
        """Of all rows at once, so that a row keeps its side whichever client gets it."""
        earlier = self.earlier and SplitRule(**self.earlier.model_dump(include=_ABOUT_THE_TABLE))
        return self._units(np.arange(len(self.table)), "", earlier)

    def _units(
        self, places: np.ndarray, client: str, earlier: SplitRule | None
    ) -> tuple[np.ndarray, SplitRule]:
        group, named, rule = self.grouping.column, self.config.split.group_column, earlier
        if rule is None:
            together = self._has_copies(places)
            # A number that each row has to itself may be assigned anew by the next export.
            grouped = (
                group and not named and (self.config.private or not together or self._recur(places))
            )
            rule = SplitRule(
                columns=[column.name for column in self._columns],
                group=group.name if group and grouped else None,
                copies_together=together,
                most_copies=most_copies(private=self.config.private),
            )
        if self.groups is not None and (rule.group or named):
            return self.groups[places], rule
        return row_units(self.content[places], self.labels[places], client, rule), rule

    @cached_property
    def _columns(self) -> list[Column]:
        """Without those that a new export may fill anew: row numbers, pseudonyms and its date."""
        if self.earlier and self.earlier.columns is not None:
            return self._needed_again(self.earlier.columns)
        columns = [
            column
            for column in self.table.features.values()
            if not (names_something(column.name) or _ROW_NUMBER.fullmatch(column.name))
        ]
        if self.config.private:
            return columns
        different = cache(lambda: len(np.unique(_hash_rows(columns, len(self.table)))))
        return [
            column
            for column in columns
            if not (_names_rows(column, different) or _one_date(column))
        ]

    def _recur(self, places: np.ndarray) -> bool:
        """Whether some subject has several rows that are not copies."""
        groups = np.asarray(self.groups)[places]
        return len(np.unique(groups)) < len(np.unique(mix(groups) ^ self.content[places]))

    def _needed_again(self, names: list[str]) -> list[Column]:
        held, origin = self.table.spare | self.table.features, self.table.roles["target"].origin
        why = "the run that init names split its rows by, so it must be there and not be ignored"
        return [held[name] for name in find_columns(names, held, origin, why)]

    def _has_copies(self, places: np.ndarray) -> bool:
        data = self.config.data
        if self.config.private and isinstance(data, TableData) and data.declared:
            return _bits(data.declared) >= _BITS_THAT_TELL_APART
        content, labels = self.content[places], self.labels[places]
        if tells_apart(content, labels, varied=False):
            return True
        if not tells_apart(content, labels):
            return False
        levels = [(column.kind, len(column.take(places).labels[0])) for column in self._columns]
        measured = any(kind != "category" and count > _MANY_VALUES for kind, count in levels)
        return measured or math.prod(count for _, count in levels) >= 4 * len(np.unique(content))


def hash_cells(column: Column) -> np.ndarray:
    """Return a hash of each cell's meaning. It is 0 for 0, for no, and for a missing cell."""
    if column.codes is None:
        return hash_numbers(column.values)
    keys = [label_key(label) for label in column.values]
    numbers = [
        0 if key in MISSING else float(key) if _NUMBER.fullmatch(key) else BOOLEANS.get(key, np.nan)
        for key in keys
    ]
    values = np.array(numbers, dtype=float)
    return np.where(np.isnan(values), hash_texts(keys), hash_numbers(values))[column.codes]


def _hash_rows(columns: list[Column], rows: int) -> np.ndarray:
    total = np.zeros(rows, dtype=np.uint64)
    for column in columns:
        cells = hash_cells(column)
        total += np.where(cells, mix(cells ^ hash_texts([column_key(column.name)])), 0)
    return total


def _names_rows(column: Column, different_rows: Callable[[], int]) -> bool:
    """Whether the column has a text for each row, or whole numbers too dense to be measurements."""
    if column.kind == "category":
        count = len(column.values)
        return 10 <= count > len(column.rows) / 4 and count >= 0.9 * different_rows()
    if column.kind != "number" or (column.values % 1 != 0).any():
        return False
    count = len(np.unique(column.values))
    narrow = count >= 5 and np.ptp(column.values) <= max(count - 1, count**2 / 18)
    return bool(narrow and 4 * count > len(column.values) and count == different_rows())


def _one_date(column: Column) -> bool:
    return column.kind == "date" and bool((column.values == column.values[:1]).all())


def _bits(declared: DeclaredSchema) -> float:
    """Roughly how much a row's features say, judged without a look at the rows."""

    def bits(feature: Feature) -> float:
        if isinstance(feature, CategoryFeature):
            return math.log2(feature.width)
        if feature.type == "text":
            return 64
        flag = feature.type == "boolean" or (0 < feature.mean < 1 and feature.std == 1)
        return 1 if flag else 6

    return sum(map(bits, declared.features.values()))
