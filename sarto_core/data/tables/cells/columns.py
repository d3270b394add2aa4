"""Reads a column's cells as numbers, dates, booleans or labels, and tells which they are.

Each different cell is read once, so a column costs little more than its distinct values do.
"""

import logging
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow

from sarto_core.config.tables import CellStyle
from sarto_core.data.normalisation import (
    BOOLEANS,
    NO_VALUE,
    cell_text,
    folded,
    has_twins,
    is_yes_and_no,
    label_key,
    text_key,
)
from sarto_core.data.tables.cells.dates import days_of, parse_dates
from sarto_core.data.tables.cells.numbers import CURRENCIES, MEASURES, other_units, parse_numbers
from sarto_core.errors import UserError
from sarto_core.names import printable

log = logging.getLogger("sarto")
Kind = Literal["number", "date", "boolean", "category"]
FILE_STRIDE = 1 << 40
PLAIN = CellStyle()
_LARGEST_EXACT = 10**15
_FEW_CODES = 12
_ROWS_TO_A_CODE = 4
_FEW_STRAYS = 5
_STRAY_SHARE = 0.05
_NOT_A = {
    "number": "is not a number. Correct it, or list it in data.missing, or list the column in "
    "data.categories or data.ignore",
    "date": "is not a date. Write it as 2024-01-31, or list it in data.missing, or list the column "
    "in data.ignore",
    "boolean": "is neither yes nor no. Correct it, or leave it empty",
}
_TWOFOLD = {
    "number": "may have a decimal mark or a thousands mark. Set data.decimal=point or comma",
    "date": "may have its day or its month first. Write it as 2024-01-31, or set "
    "data.dates=day_first or month_first",
}


_OTHER_UNIT = (
    "is not in the unit of the column's other cells, or of those that the model was trained on. "
    "Convert it, or list the column in data.categories or data.ignore"
)


class _Parsed(NamedTuple):
    """For each distinct cell: its value, and what is wrong with it."""

    values: np.ndarray
    wrong: np.ndarray
    twofold: np.ndarray
    other_unit: np.ndarray
    style: CellStyle


class BadCell(UserError):
    """A wrong cell. `discreet` is the message without its content, for a site to send to its server."""

    discreet = ""
    rows: Sequence[int] = ()
    """The numbers of all the rows that have this fault."""


@dataclass(frozen=True)
class Column:
    """A table's column. `values` are its distinct cells, and `codes` gives each row's place in them.

    Once a column is read as numbers or dates, it has no codes: `values` has a float for each row.
    """

    name: str
    rows: np.ndarray | pd.Index
    """Each row's number, for messages."""
    values: np.ndarray
    codes: np.ndarray | None = None
    kind: Kind = "category"
    origin: str = "The table"
    files: tuple[str, ...] = ()
    """Where several are joined, a row's number also counts `FILE_STRIDE` for each file before."""
    rowwise: bool = False
    """Each cell is read without regard to the others, and one that cannot be read is missing."""
    markers: tuple[float, ...] = ()
    """Numbers that stand for a missing value, however they are written."""
    style: CellStyle = PLAIN
    """How the cells were written, once they are read as numbers or dates."""

    def take(self, places: np.ndarray) -> Self:
        """Return the column of some of its rows."""
        if self.codes is None:
            return replace(self, rows=self.rows[places], values=self.values[places])
        used, codes = np.unique(self.codes[places], return_inverse=True)
        return replace(self, rows=self.rows[places], values=self.values[used], codes=codes)

    @cached_property
    def labels(self) -> tuple[list[str], np.ndarray]:
        """The distinct cells as text, with "" for a missing one, and each row's place among them."""
        if self.codes is not None:
            return self.values.tolist(), self.codes
        distinct, codes = np.unique(self.values, return_inverse=True)
        return [_spell(value, self.kind) for value in distinct.tolist()], codes

    def identities(self) -> tuple[list[str], np.ndarray]:
        """Return `labels`, with names that differ only in case or spacing under their first spelling."""
        labels, codes = self.labels
        numbers: dict[str, int] = {}
        label_codes = np.array(
            [numbers.setdefault(text_key(text), len(numbers)) for text in labels], int
        )
        return [
            labels[place] for place in np.unique(label_codes, return_index=True)[1]
        ], label_codes[codes]

    def without(self, missing: frozenset[str]) -> Self:
        """Return the column with the labels blanked whose keys are `missing`."""
        if self.codes is None:
            return self
        labels = ["" if _is_missing(text, missing, numeric=False) else text for text in self.values]
        merged, distinct = pd.factorize(np.array(labels, dtype=object))
        return replace(self, values=distinct, codes=merged[self.codes])

    def where(self, place: int) -> str:
        """Name a cell's file, row and column, for a message."""
        origin, row = self.origin, self.rows[place]
        if self.files:
            origin, row = self.files[row // FILE_STRIDE], row % FILE_STRIDE
        return f"{origin}, row {row}"

    def format_error(self, wrong: np.ndarray, problem: str) -> BadCell:
        """Make the error for the first of the rows that are `wrong`."""
        place, (labels, codes) = int(wrong.argmax()), self.labels
        where = printable(f"{self.where(place)}, column {self.name}")
        error = BadCell(f"{where}: {labels[codes[place]][:60]!r} {problem}.")
        error.discreet = f"{where}: the cell {problem}."
        error.rows = np.asarray(self.rows)[wrong].tolist()
        return error

    def floats(self, kind: Kind, style: CellStyle = PLAIN) -> np.ndarray:
        """Return each row as a number, days or 0 and 1, with NaN where it is missing."""
        if self.codes is None and kind == self.kind:
            return self.values
        parsed, codes = self._parse(kind, style), self.labels[1]
        faults = {
            _NOT_A[kind]: parsed.wrong,
            _OTHER_UNIT: parsed.other_unit,
            _TWOFOLD.get(kind, ""): parsed.twofold,
        }
        for problem, cells in faults.items():
            if cells.any():
                error = self.format_error(cells[codes], problem)
                if not self.rowwise:
                    raise error
                log.warning("%s Such cells count as missing: %d.", error, cells[codes].sum())
        return np.where(parsed.twofold, np.nan, parsed.values)[codes]

    def read_as(self, kind: Kind, style: CellStyle = PLAIN) -> Self:
        """Parse the cells as a column of this kind."""
        if kind in ("category", "boolean"):
            labels, codes = self.labels
            return replace(self, values=np.array(labels, dtype=object), codes=codes, kind=kind)
        if self.codes is None and kind == self.kind:
            return replace(self, style=style)
        values, found = self.floats(kind, style), self._parse(kind, style).style
        return replace(self, values=values, codes=None, kind=kind, style=found)

    def recognise(self, style: CellStyle = PLAIN, reader: int = 2) -> Kind:
        """Infer the column's type. A few stray cells do not make categories of numbers.

        `reader` is `data.reader`. The first knew no codes among numbers, and no units.
        """
        if self.codes is None:
            return self.kind
        counts = np.bincount(self.codes, minlength=len(self.values))
        kinds: tuple[Kind, ...] = ("number", "date", "boolean")
        for kind in kinds:
            parsed = self._parse(kind, style)
            values, wrong = parsed.values, parsed.wrong
            if reader == 1 and kind == "number":
                wrong = wrong | [bool(re.search("[<>≤≥a-df-z]", text)) for text in self._texts]
                wrong &= ~self._blank
            read = np.isfinite(values) & ~wrong
            if not wrong.any() and read.any():
                return "category" if reader > 1 and self._are_codes(kind, parsed) else kind
            good, bad = counts[read].sum(), counts[wrong].sum()
            # As in 0, 1, 2, "3+".
            codes = len(set(values[read])) <= _FEW_CODES and not (values[read] % 1).any()
            strays = wrong.sum() <= _FEW_STRAYS or bad <= _STRAY_SHARE * good
            if good > bad and strays and kind != "boolean" and not (codes and kind == "number"):
                return kind
        return "category"

    def _are_codes(self, kind: Kind, parsed: _Parsed) -> bool:
        """Whether reading the cells as `kind` would merge some that differ, or lose their names."""
        texts = [text for text, blank in zip(self._texts, self._blank, strict=True) if not blank]
        if kind != "number":
            return kind == "boolean" and not is_yes_and_no(texts)
        digits = list(filter(str.isdecimal, texts))
        padded = any(text[0] == "0" != text for text in digits)
        if any(len(text.lstrip("0")) > 15 for text in digits) or (padded and has_twins(digits)):
            return True
        if len(texts) > min(_FEW_CODES, len(self.rows) / _ROWS_TO_A_CODE):
            return False
        # As in "<50" and ">=50", or "6 months" and "2 years".
        limits = any(text[0] in "<>≤≥" for text in texts)
        merged = len(set(parsed.values[~self._blank])) < len(texts)
        measured = parsed.other_unit.any() or parsed.style.unit not in ("", "%", *CURRENCIES)
        return bool((limits and merged) or measured)

    @cached_property
    def _texts(self) -> list[str]:
        return list(map(folded, self.labels[0]))

    @cached_property
    def _blank(self) -> np.ndarray:
        return np.array([not text or text in NO_VALUE for text in self._texts], dtype=bool)

    @cached_property
    def _parsed(self) -> dict[tuple[Kind, CellStyle], _Parsed]:
        return {}

    def _parse(self, kind: Kind, style: CellStyle) -> _Parsed:
        if (kind, style) in self._parsed:
            return self._parsed[kind, style]
        twofold = other = np.zeros(len(self._texts), dtype=bool)
        found: dict[str, str | int] = {}
        if kind == "number":
            values, twofold, mark, units = parse_numbers(
                self._texts, style.decimal, rowwise=self.rowwise
            )
            unit = self._usual_unit(units, values) if style.unit is None else style.unit
            other, found = other_units(units, unit), {"decimal": mark, "unit": unit}
            found["thousands"] = mark == "point" and any("," in text for text in self._texts)
            if self.rowwise:
                other = ~np.isin(units, ["", "%", *CURRENCIES, *MEASURES])
            if set(units[other]) - CURRENCIES - MEASURES:  # words, as in "12 High" or "3 times"
                values, other = np.where(other, np.nan, values), np.zeros_like(other)
        elif kind == "date":
            values, twofold, order, year = parse_dates(
                self._texts, style.dates, style.last_year, self.name, rowwise=self.rowwise
            )
            found = {"dates": order, "last_year": year}
        else:
            values = np.array([BOOLEANS.get(label_key(text), np.nan) for text in self._texts])
        wrong = np.isnan(values) & ~self._blank
        if kind == "number":
            values = np.where(np.isin(values, self.markers), np.nan, values)
        self._parsed[kind, style] = _Parsed(
            values, wrong, twofold, other, style.model_copy(update=found)
        )
        return self._parsed[kind, style]

    def _usual_unit(self, units: np.ndarray, values: np.ndarray) -> str:
        """That of most rows. A sign of money or per cent counts even if most rows go without it."""
        if self.rowwise or not units.any():
            return ""
        rows = pd.Series(np.bincount(self.labels[1], minlength=len(units)) * np.isfinite(values))
        by_unit = rows.groupby(units).sum()
        signs = by_unit[by_unit.index.isin(["%", *CURRENCIES])]
        return str((by_unit if signs.empty else signs).idxmax())


def is_filled(column: Column) -> np.ndarray:
    """Return which rows have a value."""
    if column.codes is None:
        return np.isfinite(column.values)
    return (column.values != "")[column.codes]


def cell_style(table: pd.DataFrame) -> CellStyle:
    """Return how the reader found a table's numbers and dates to be written."""
    return table.attrs.get("style", PLAIN)


def column_of(
    table: pd.DataFrame, name: Hashable, missing: frozenset[str], *, as_text: bool = False
) -> Column:
    """Make a `Column` of text or of any native type. `missing` holds the keys of missing cells."""
    cells, origin = table[name], table.attrs.get("origin", "The table")
    kind, values = cells.dtype.kind, None
    column = partial(
        Column,
        str(name),
        table.index,
        origin=origin,
        rowwise=table.attrs.get("rowwise", False),
        markers=(markers := _markers(missing)),
    )
    if kind == "M" and not as_text:
        days = days_of(pd.Series(cells.to_numpy(object), dtype=object))
        return column(days, None, "date")
    if kind in "iuf" and not as_text:
        values = cells.to_numpy(float, na_value=np.nan)
        if kind == "f" and "64" not in str(cells.dtype) and "double" not in str(cells.dtype):
            printed = pyarrow.array(values.astype(np.float32)).cast(pyarrow.string())
            values = printed.cast(pyarrow.float64()).to_numpy()  # 0.1, and not 0.10000000149
    # A float would merge whole numbers of more than 15 digits, which are codes.
    if (
        values is not None
        and not (np.abs(values) >= (1e100 if kind == "f" else _LARGEST_EXACT)).any()
    ):
        values = np.where(np.isin(values, markers), np.nan, values)
        return column(values, None, "number")
    try:
        codes, distinct = pd.factorize(cells)
    except (TypeError, NotImplementedError) as error:
        raise UserError(
            f"{origin}, column {name} holds lists or other nested values. List it in data.ignore."
        ) from error
    numeric = any(key[-1:].isdigit() for key in missing)
    texts = [cell_text(value) for value in distinct.to_numpy(object).tolist()]
    texts = ["" if _is_missing(text, missing, numeric) else text for text in texts]
    merged, labels = pd.factorize(np.array([*texts, ""], dtype=object))
    used, codes = np.unique(merged[codes], return_inverse=True)
    return column(labels[used], codes, "category")


@lru_cache(maxsize=8)
def _markers(missing: frozenset[str]) -> tuple[float, ...]:
    values = parse_numbers(sorted(missing), "point", rowwise=True).values
    return tuple(values[np.isfinite(values)].tolist())


def _is_missing(text: str, missing: frozenset[str], numeric: bool) -> bool:
    """Most cells end in a digit, and need no closer look unless some `numeric` marker does."""
    return (numeric or not text[-1:].isdigit()) and label_key(text) in missing


def _spell(value: float, kind: Kind) -> str:
    if np.isnan(value):
        return ""
    if kind == "date":
        return str(np.datetime64(round(value * 86400), "s")).removesuffix("T00:00:00")
    return repr(float(value) + 0.0).removesuffix(".0")
