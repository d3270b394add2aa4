"""Finds the table among a file's rows: its header, its data, and what only surrounds them."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sarto_core.config.tables import MOST_COLUMNS
from sarto_core.data.normalisation import MISSING, NO_VALUE, column_key, text_key, tidy
from sarto_core.data.tables.reading.delimited import Row
from sarto_core.errors import UserError

_SAMPLE_ROWS = 50
_CELLS_AT_ONCE = 1 << 16
NUMBER = re.compile(r"[-−+($€£]*[.,]?\d[\d.,e+\-\s']*[)%€]?", re.IGNORECASE)
TOTALS = frozenset({"total", "totals", "grand total", "sum", "gesamt", "summe"})


def arrange(
    rows: Iterator[Row],
    origin: str,
    *,
    columns: Sequence[str] | None,
    target: str | None,
    expect: Collection[str],
    ragged: bool = False,
) -> pd.DataFrame:
    """Make a table of text, indexed by row number. `ragged` rows may lack empty cells at their end."""
    rows = (row for row in rows if any(map(str.strip, row[1])) and row[1][0][:3] != "```")
    sample = list(islice(rows, _SAMPLE_ROWS))
    if not sample:
        raise UserError(f"{origin} is empty. Export it again.")
    check_width(max(len(cells) for _, cells in sample), origin)
    known = {column_key(name) for name in (*(columns or expect), target) if name}
    place = header_row([cells for _, cells in sample], known)
    header = sample[place][1]
    if columns and 2 * len(known & set(map(column_key, header))) <= _filled(header):
        place, header = -1, _given_names(columns, target, sample, origin)
    width = max(number for number, name in enumerate(header, 1) if name.strip())
    if ragged:
        width = max(width, *(len(cells) for _, cells in sample))
    names = [tidy(name) for name in header[:width]] + [""] * (width - len(header))
    body = (row for row in chain(sample[place + 1 :], rows) if row[1] != header)
    lines, cells = _collect(body, width, len(header), origin, ragged)
    kept = [n for n in range(width) if names[n] or pc.any(pc.not_equal(cells[n], "")).as_py()]
    labels = [names[number] or f"Unnamed: {number}" for number in kept]
    check_names(labels, origin)
    table = pd.DataFrame(
        {
            label: pd.arrays.ArrowExtensionArray(cells[n])
            for label, n in zip(labels, kept, strict=True)
        },
        index=pd.Index(lines, name="row"),
    )
    left_out = {
        place: f"{origin}, row {table.index[place]} is a row of {what}, and is left out."
        for place, what, found in ((0, "units", _has_units), (-1, "totals", _has_totals))
        if len(table) > 3 and found(table)
    }
    table = table.iloc[int(0 in left_out) : len(table) - (-1 in left_out)]
    table.attrs["warnings"] = list(left_out.values())
    return table


def check_width(columns: int, origin: str) -> None:
    """Raise `UserError` for a table with too many columns."""
    if columns > MOST_COLUMNS:
        raise UserError(
            f"{origin} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Remove some."
        )


def check_names(names: Sequence[str], origin: str) -> None:
    """Raise `UserError` if two columns have the same name."""
    first: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if (earlier := first.setdefault(column_key(name), number)) != number:
            raise UserError(
                f"{origin}: columns {earlier} and {number} are both called {name!r}. Rename one or, "
                "if the file has no header, give the names in data.columns."
            )


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def header_row(sample: list[list[str]], known: set[str]) -> int:
    """Return the row with the most known names. Failing that, the first that is as full as the data."""
    # A table's top left corner is often blank.
    sizes = [_filled(cells) + (not cells[0].strip()) for cells in sample]
    matches = [len(known & set(map(column_key, cells))) for cells in sample]
    usual = np.median(sizes)
    if named := [n for n in range(len(sample)) if matches[n] and sizes[n] > usual / 2]:
        return max(named, key=lambda number: matches[number])
    return next(number for number, size in enumerate(sizes) if size >= usual)


def _given_names(
    columns: Sequence[str], target: str | None, sample: list[Row], origin: str
) -> list[str]:
    """New rows to predict for may come without the target."""
    widest = max(len(cells) for _, cells in sample)
    features = [name for name in columns if column_key(name) != column_key(target or "")]
    if widest == len(features):
        return features
    line, cells = sample[0]
    if widest < len(columns) or any(map(str.strip, cells[len(columns) :])):
        raise UserError(
            f"{origin}, row {line} has {len(cells)} cells, but data.columns has {len(columns)} "
            "names. Give a name for each column, in order."
        )
    return list(columns)


def _collect(
    rows: Iterator[Row], width: int, widest: int, origin: str, ragged: bool
) -> tuple[np.ndarray, list[pa.ChunkedArray]]:
    """The rows' numbers and the columns. Few cells are Python objects at any one time."""
    lines: list[int] = []
    pieces: list[list[pa.Array]] = [[] for _ in range(width)]
    while chunk := list(islice(rows, max(64, _CELLS_AT_ONCE // width))):
        for line, cells in chunk:
            if len(cells) == width:
                continue
            beyond = cells[width if ragged else widest :]
            if any(map(str.strip, beyond)) or (len(cells) < width and not ragged):
                raise UserError(
                    f"{origin}, row {line} has {len(cells)} cells, but the table has {width} columns. "
                    "Complete or delete the row, and put quotes around a cell that holds a separator."
                )
            cells[:] = (cells + [""] * width)[:width]
        lines += [line for line, _ in chunk]
        columns = zip(*(cells for _, cells in chunk), strict=True)
        for collected, column in zip(pieces, columns, strict=True):
            collected.append(pc.utf8_trim_whitespace(pa.array(column, pa.string())))
    return np.array(lines, dtype=np.int64), [
        pa.chunked_array(piece, pa.string()) for piece in pieces
    ]


def _has_units(table: pd.DataFrame) -> bool:
    """The first row has no number, but has words above several columns of numbers."""
    first, *others = table.iloc[:6].to_numpy(object).tolist()
    if any(map(NUMBER.fullmatch, first)):
        return False
    above = [
        text_key(cell)
        for cell, *below in zip(first, *others, strict=True)
        if any(below) and all(map(NUMBER.fullmatch, filter(None, below)))
    ]
    only_dashes = "-" in first and set(first) <= {"", "-"}
    return only_dashes or sum(cell not in MISSING | NO_VALUE for cell in above) >= 2


def _has_totals(table: pd.DataFrame) -> bool:
    name, first = next(((name, cell) for name, cell in table.iloc[-1].items() if cell), ("", ""))
    return text_key(first).rstrip(":") in TOTALS and (table[name] == first).sum() == 1
