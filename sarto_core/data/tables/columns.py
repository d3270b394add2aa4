"""Reads a column's cells as numbers, dates, booleans or labels, and tells which they are.

Each different cell is read once, so a column costs little more than its distinct values do.
"""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sarto_core.data.tables.dates import days_of, parse_dates
from sarto_core.data.tables.numbers import parse_numbers
from sarto_core.data.tables.spelling import BOOLEANS, NO_VALUE, label_key, text_key, tidy
from sarto_core.errors import UserError
from sarto_core.names import printable

log = logging.getLogger("sarto")
Kind = Literal["number", "date", "boolean", "category"]
FILE_STRIDE = 1 << 40
_FEW_CODES = 12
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


class BadCell(UserError):
    """`discreet` is the message without the cell's content, for a site to send to its server."""

    discreet = ""
    rows: Sequence[int] = ()
    """The numbers of all the rows that have this fault."""


@dataclass(frozen=True)
class Column:
    """`values` are the column's distinct cells, and `codes` gives each row's place among them.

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

    def take(self, places: np.ndarray) -> Self:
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
        """As `labels`, but names that differ only in case or spacing go by their first spelling."""
        labels, codes = self.labels
        numbers: dict[str, int] = {}
        own = np.array([numbers.setdefault(text_key(text), len(numbers)) for text in labels], int)
        return [labels[place] for place in np.unique(own, return_index=True)[1]], own[codes]

    def where(self, place: int) -> str:
        origin, row = self.origin, self.rows[place]
        if self.files:
            origin, row = self.files[row // FILE_STRIDE], row % FILE_STRIDE
        return f"{origin}, row {row}"

    def complain(self, wrong: np.ndarray, problem: str) -> BadCell:
        """About the first of the rows that are `wrong`."""
        place, (labels, codes) = int(wrong.argmax()), self.labels
        where = printable(f"{self.where(place)}, column {self.name}")
        error = BadCell(f"{where}: {labels[codes[place]][:60]!r} {problem}.")
        error.discreet = f"{where}: the cell {problem}."
        error.rows = np.asarray(self.rows)[wrong].tolist()
        return error

    def floats(self, kind: Kind, decimal: str = "point", dates: str = "auto") -> np.ndarray:
        """Each row as a number, days or 0 and 1, with NaN where it is missing."""
        if self.codes is None and kind == self.kind:
            return self.values
        values, wrong, twofold = self._parse(kind, decimal, dates)
        codes = self.labels[1]
        for cells, problems in ((wrong, _NOT_A), (twofold, _TWOFOLD)):
            if cells.any():
                error = self.complain(cells[codes], problems[kind])
                if not self.rowwise:
                    raise error
                log.warning("%s Such cells count as missing: %d.", error, cells[codes].sum())
        return np.where(wrong | twofold, np.nan, values)[codes]

    def read_as(self, kind: Kind, decimal: str = "point", dates: str = "auto") -> Self:
        if kind in ("category", "boolean"):
            labels, codes = self.labels
            return replace(self, values=np.array(labels, dtype=object), codes=codes, kind=kind)
        return replace(self, values=self.floats(kind, decimal, dates), codes=None, kind=kind)

    def recognise(self, decimal: str = "point", dates: str = "auto") -> Kind:
        """A few stray cells do not make categories of numbers: `read_as` will name the first."""
        if self.codes is None:
            return self.kind
        counts = np.bincount(self.codes, minlength=len(self.values))
        kinds: tuple[Kind, ...] = ("number", "date", "boolean")
        for kind in kinds:
            values, wrong, _ = self._parse(kind, decimal, dates)
            read = np.isfinite(values)
            if not wrong.any() and read.any():
                return kind
            good, bad = counts[read].sum(), counts[wrong].sum()
            # As in 0, 1, 2, "3+".
            codes = len(set(values[read])) <= _FEW_CODES and not (values[read] % 1).any()
            strays = wrong.sum() <= _FEW_STRAYS or bad <= _STRAY_SHARE * good
            if good > bad and strays and kind != "boolean" and not (codes and kind == "number"):
                return kind
        return "category"

    @cached_property
    def _texts(self) -> pa.Array:
        return pc.utf8_lower(pc.utf8_normalize(pa.array(self.labels[0], pa.string()), "NFKC"))

    def _parse(self, kind: Kind, decimal: str, dates: str) -> tuple[np.ndarray, ...]:
        """For each distinct cell: its value, whether it is no such value, and whether it is two."""
        texts, twofold = self._texts, np.zeros(len(self._texts), dtype=bool)
        if kind == "number":
            values, twofold = parse_numbers(texts, decimal, rowwise=self.rowwise)
        elif kind == "date":
            values, twofold = parse_dates(texts, dates, rowwise=self.rowwise)
        else:
            values = np.array([BOOLEANS.get(label_key(text), np.nan) for text in self.labels[0]])
        blank = pc.is_in(texts, pa.array(["", *NO_VALUE])).to_numpy(zero_copy_only=False)
        return values, np.isnan(values) & ~blank, twofold


def column_of(
    table: pd.DataFrame, name: Hashable, missing: frozenset[str], *, as_text: bool = False
) -> Column:
    """A column of text or of any native type. `missing` holds the keys of cells that are missing."""
    cells, origin = table[name], table.attrs.get("origin", "The table")
    kind, values, rowwise = cells.dtype.kind, None, table.attrs.get("rowwise", False)
    if kind == "M" and not as_text:
        days = days_of(pd.Series(cells.to_numpy(object), dtype=object))
        return Column(str(name), table.index, days, None, "date", origin, rowwise=rowwise)
    if kind in "iuf" and not as_text:
        values = cells.to_numpy(float, na_value=np.nan)
        if kind == "f" and "64" not in str(cells.dtype) and "double" not in str(cells.dtype):
            values = values.astype(np.float32).astype(str).astype(float)  # 0.1, as it is printed
    if values is not None and not (np.abs(values) >= 1e100).any():
        markers = parse_numbers(pa.array(sorted(missing)), "point")[0]
        values = np.where(np.isin(values, markers), np.nan, values)
        return Column(str(name), table.index, values, None, "number", origin, rowwise=rowwise)
    try:
        codes, distinct = pd.factorize(cells)
    except (TypeError, NotImplementedError) as error:
        raise UserError(
            f"{origin}, column {name} holds lists or other nested values. List it in data.ignore."
        ) from error
    numeric = any(key[-1:].isdigit() for key in missing)
    texts = [_text(value) for value in distinct.to_numpy(object).tolist()]
    texts = ["" if _is_missing(text, missing, numeric) else text for text in texts]
    merged, labels = pd.factorize(np.array([*texts, ""], dtype=object))
    used, codes = np.unique(merged[codes], return_inverse=True)
    return Column(str(name), table.index, labels[used], codes, "category", origin, rowwise=rowwise)


def _is_missing(text: str, missing: frozenset[str], numeric: bool) -> bool:
    """Most cells end in a digit, and need no closer look unless some `numeric` marker does."""
    return (numeric or not text[-1:].isdigit()) and label_key(text) in missing


def _text(value: Any) -> str:
    if isinstance(value, float):
        # A fourth decimal keeps a native 1.234 from being read as thousands.
        text = _spell(value, "number")
        return f"{text}0" if text[-4:-3] == "." and "e" not in text else text
    return tidy(value.decode(errors="replace") if isinstance(value, bytes) else str(value))


def _spell(value: float, kind: Kind) -> str:
    if np.isnan(value):
        return ""
    if kind == "date":
        return str(np.datetime64(round(value * 86400), "s")).removesuffix("T00:00:00")
    return repr(float(value) + 0.0).removesuffix(".0")
