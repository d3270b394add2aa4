"""Reads a file's rows one by one, for a site under differential privacy.

The ordinary reader stops at a broken row, and learns from some rows how to read the others. Either
would let a server ask about one row for free. Here only the layout (the separator and the header)
comes from the file as a whole, and no setting of the server's takes part in finding it.
"""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import pandas as pd
import pyarrow as pa

from sarto_core.config.data import TableData
from sarto_core.data.normalisation import MISSING, column_key, text_key, tidy
from sarto_core.data.tables.reading.delimited import (
    LONGEST_CELL,
    SEPARATORS,
    Row,
    decode,
    regularity,
)
from sarto_core.data.tables.reading.layout import (
    NUMBER,
    TOTALS,
    check_names,
    check_width,
    header_row,
)
from sarto_core.errors import UserError
from sarto_core.names import name_some

_SAMPLE_ROWS = 50


class NoHeader(UserError):
    """A file's columns have no names that fit. The message quotes nothing from the file."""


def split_rowwise(content: bytes, encoding: str | None, origin: str) -> tuple[Iterator[Row], str]:
    """Split a text file into rows, and say which separator it has."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    if (unicode := json.detect_encoding(content)) != "utf-8":
        content, encoding = content.decode(unicode, "replace").encode(), "utf-8"
    if not decode(b"text", encoding)[1]:
        raise UserError(f"data.encoding={encoding} is not known. Give a name such as cp1251.")
    # Line by line, so that one row's bytes cannot change how the others are read.
    texts = (decode(line, encoding)[0] for line in content.splitlines())
    lines = [text.encode(errors="replace").decode() + "\n" for text in texts]
    sample = list(islice(filter(str.strip, lines), 2 * _SAMPLE_ROWS))

    def fit(mark: str) -> tuple[bool, float]:
        share, fits_first = regularity(sample, mark)
        return fits_first and share > 0.5, share

    separator = max(SEPARATORS, key=fit)
    if sample and (told := re.fullmatch(r'"?sep=(.)"?\n', sample[0], re.IGNORECASE)):
        separator, lines[lines.index(sample[0])] = told[1], "\n"
    elif fit(separator)[1] < 0.5 and fit(" ")[0]:
        separator, lines = " ", [line.strip() + "\n" for line in lines]
    return _rows(lines, separator), separator


def arrange_rowwise(
    rows: Iterator[Row],
    origin: str,
    columns: Sequence[str] | None,
    local: TableData,
    *,
    ragged: bool = False,
) -> pd.DataFrame:
    """Arrange rows as text under their header, and leave out those that do not fit under it."""
    rows = (row for row in rows if any(map(str.strip, row[1])) and row[1][0][:3] != "```")
    sample = list(islice(rows, _SAMPLE_ROWS))
    place, header = _find_header([cells for _, cells in sample], local)
    wanted = set(map(column_key, columns or ()))
    if columns and 2 * len(wanted & set(map(column_key, header))) <= sum(map(bool, header)):
        widths = Counter(len(cells) for _, cells in sample).most_common(1)
        if not ragged and widths and widths[0][0] - len(columns) not in (0, 1):
            raise NoHeader(f"data.columns does not fit {origin}. Name each column, in order.")
        place, header = -1, list(columns)
    if not any(header):
        raise NoHeader(
            f"{origin} seems to have no header. Name its columns in order, as in "
            "data.columns=age,sex,diagnosis. If it has one, give `sarto join` data.target=COLUMN."
        )
    named = {number: tidy(name) for number, name in enumerate(header) if tidy(name)}
    check_width(width := max(named) + 1, origin)
    check_names(list(named.values()), origin)
    kept, left_out = {}, []
    for line, cells in chain(sample[place + 1 :], rows):
        first = text_key(next(filter(str.strip, cells))).rstrip(":")
        fits = ragged or (len(cells) >= width and not any(map(str.strip, cells[len(header) :])))
        if fits and cells != header and first not in TOTALS:
            kept[line] = cells + [""] * (width - len(cells))
        else:
            left_out.append(str(line))
    table = pd.DataFrame(
        {
            name: pd.arrays.ArrowExtensionArray(
                pa.array([cells[number].strip() for cells in kept.values()], pa.string())
            )
            for number, name in named.items()
        },
        index=pd.Index(list(kept), dtype="int64", name="row"),
    )
    if left_out:
        table.attrs["warnings"] = [
            f"{origin}: rows that are broken, or are headers or totals, are left out: "
            f"{name_some(left_out)}."
        ]
    return table


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    """A line whose quote does not close becomes a row of one cell, and reading goes on below it."""
    padded = re.compile(f'" +(?={re.escape(separator)}|$)')
    if separator != " ":
        lines = [padded.sub('"', line) if '" ' in line else line for line in lines]
    start = 0
    while start < len(lines):
        rest = map(lines.__getitem__, range(first := start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                yield start + 1, cells
                start = first + reader.line_num
        except csv.Error:
            yield start + 1, [lines[start]]
            start += 1


def _find_header(sample: list[list[str]], local: TableData) -> tuple[int, list[str]]:
    """The header's place and its cells. A file that begins with its data has no such cells."""
    if not sample:
        return -1, []
    known = {column_key(name) for name in (*(local.columns or ()), local.target) if name}
    header = sample[place := header_row(sample, known)]
    below = {pair for cells in sample[place + 1 :] if cells != header for pair in enumerate(cells)}
    like_data = [
        bool(NUMBER.fullmatch(cell.strip())) or text_key(cell) in MISSING or (number, cell) in below
        for number, cell in enumerate(header)
        if cell.strip()
    ]
    if known & set(map(column_key, header)) or 2 * sum(like_data) < len(like_data):
        return place, header
    return -1, []
