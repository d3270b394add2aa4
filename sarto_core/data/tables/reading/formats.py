"""The one reader of tables: CSV and TSV (gzipped or not), Parquet and xlsx."""

import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from sarto_core.config.data import TableData
from sarto_core.data.normalisation import cell_text, column_key, folded, text_key, tidy
from sarto_core.data.tables.cells.numbers import marks_shown
from sarto_core.data.tables.reading.delimited import Row, split_rows
from sarto_core.data.tables.reading.layout import arrange, check_names, check_width
from sarto_core.data.tables.reading.rowwise import arrange_rowwise, split_rowwise
from sarto_core.errors import UserError, suggest

MOST_BYTES = 2 << 30
_DAMAGED = (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException)
_DAMAGED_WORKBOOK = (LookupError, SyntaxError, TypeError, ValueError)


def read_table(
    path: str | Path, data: TableData | None = None, *, expect: Collection[str] = ()
) -> pd.DataFrame:
    """Return the table in a file, indexed by the row numbers that an editor shows.

    Cells are text, or Parquet's own types. `data` holds the settings that say how files are
    written (`columns`, `encoding`, `sheet`, `decimal`, `dates`). Its `target`, and the names in
    `expect`, tell the header from titles above it. `attrs` keeps what is needed to read the cells.
    """
    return parse_table(read_file(Path(path)), str(path), data or TableData(), expect)


def read_file(path: Path) -> bytes:
    """Read a file that is within the size limit, or raise `UserError`."""
    try:
        _check_size(path.stat().st_size, str(path))
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path} ({error.strerror}). Check the path.") from error


def parse_table(
    content: bytes, origin: str, data: TableData, expect: Collection[str] = ()
) -> pd.DataFrame:
    """Parse a file's bytes as `read_table` does."""
    hints: dict[str, Any] = {"columns": data.columns, "target": data.target, "expect": expect}
    separator = ","
    try:
        if content.startswith(b"\x1f\x8b"):
            content = _gunzip(content, origin)
        if content.startswith(b"\xd0\xcf\x11\xe0"):
            raise UserError(f"{origin} is an old or encrypted workbook. Save it as xlsx or CSV.")
        if content.startswith(b"PAR1\x15"):
            table = _parquet(content, origin)
        elif content.startswith(b"PK\x03\x04"):
            table = arrange(iter(_workbook(content, origin, data)), origin, **hints, ragged=True)
        else:
            rows, separator = split_rows(content, data.encoding, origin)
            table = arrange(rows, origin, **hints)
    except _DAMAGED as error:
        raise _damaged(origin, error) from error
    decimal = _decimal_mark(table, separator) if data.decimal == "auto" else data.decimal
    table.attrs |= {"origin": origin, "style": data.style.model_copy(update={"decimal": decimal})}
    return table


def marks_in(table: pd.DataFrame) -> list[str]:
    """Return the decimal marks that a table's first rows show."""
    return marks_shown(_first_cells(table))


def _first_cells(table: pd.DataFrame) -> list[str]:
    head = table.iloc[: max(20, 20_000 // max(1, table.shape[1]))]
    return [folded(cell) for cell in head.to_numpy(object).ravel() if isinstance(cell, str)]


def _decimal_mark(table: pd.DataFrame, separator: str) -> str:
    """`point`, `comma`, or `auto` where the file does not tell."""
    if len(shown := marks_in(table)) == 1:
        return shown[0]
    if separator == ",":
        return "point"
    # Where commas are decimal, spreadsheets separate cells by semicolons.
    commas = any("," in cell for cell in _first_cells(table) if cell[-1:].isdigit())
    if separator == ";":
        return "comma" if commas and not shown else "auto"
    return "auto" if commas else "point"


def parse_rowwise(content: bytes, origin: str, data: TableData, local: TableData) -> pd.DataFrame:
    """Parse a table so that no row stops the reading or changes how another row is read.

    `data` comes from a server, and `own` from the site's operator. Only `own` helps to find the
    header: a search for the server's names would tell it whether some row holds them.
    """
    separator = ","
    try:
        if content.startswith(b"\x1f\x8b"):
            content = _gunzip(content, origin)
        if content.startswith((b"PAR1\x15", b"\xd0\xcf\x11\xe0")):
            table = parse_table(content, origin, data)
        elif content.startswith(b"PK\x03\x04"):
            cells = _workbook(content, origin, data.model_copy(update={"target": local.target}))
            table = arrange_rowwise(iter(cells), origin, data.columns, local, ragged=True)
        else:
            rows, separator = split_rowwise(content, data.encoding, origin)
            table = arrange_rowwise(rows, origin, data.columns, local)
    except _DAMAGED as error:
        raise _damaged(origin, error) from error
    decimal = data.decimal
    if decimal == "auto" and separator != ";":
        decimal = "point"
        if _decimal_mark(table, separator) == "comma":
            table.attrs.setdefault("warnings", []).append(
                f"{origin} seems to have decimal commas, but 1,234 is read as over a thousand. "
                "Give `sarto join` data.decimal=comma."
            )
    style = data.style.model_copy(update={"decimal": decimal})
    table.attrs |= {"origin": origin, "style": style, "rowwise": True}
    return table


def _damaged(origin: str, error: Exception) -> UserError:
    cause = str(error).partition("\n")[0]
    return UserError(f"{origin} is damaged or is not a table ({cause}). Export it again.")


def _check_size(size: int, origin: str) -> None:
    if size > MOST_BYTES:
        raise UserError(
            f"{origin} holds more than {MOST_BYTES >> 30} GiB, which is the limit for one file. "
            "Remove columns, or divide it among files that have a client column."
        )


def _gunzip(content: bytes, origin: str) -> bytes:
    with gzip.open(io.BytesIO(content)) as file:
        _check_size(file.seek(MOST_BYTES + 1), origin)  # measured without being kept
    return gzip.decompress(content)


def _parquet(content: bytes, origin: str) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(pa.BufferReader(content))
    stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
    check_width(len(stored), origin)
    check_names(stored, origin)
    table = file.read(stored).to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype)
    table.columns = [tidy(name) for name in stored]
    table.index = pd.RangeIndex(1, len(table) + 1, name="row")
    return table


def _workbook(content: bytes, origin: str, data: TableData) -> list[Row]:
    """The rows of the one visible sheet that holds the table."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()), origin)
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about styles
            book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = {
                sheet.title: rows
                for sheet in book.worksheets
                if text_key(sheet.title) == text_key(data.sheet or "")
                or (data.sheet is None and sheet.sheet_state == "visible")
                if (rows := list(_sheet_rows(sheet, data)))
            }
    except _DAMAGED_WORKBOOK as error:
        raise _damaged(origin, error) from error
    if data.sheet and not sheets:
        hint = suggest(data.sheet, book.sheetnames)
        raise UserError(f"data.sheet: {origin} has no rows in a sheet {data.sheet!r}. {hint}")
    target = column_key(data.target or "")
    with_target = {
        title: rows
        for title, rows in sheets.items()
        if any(cell and column_key(cell) == target for _, cells in rows[:50] for cell in cells)
    }
    if len(sheets := with_target or sheets) > 1:
        raise UserError(
            f"{origin} has several sheets ({', '.join(sheets)}). Name one in data.sheet, or save "
            "each as a file of its own."
        )
    return next(iter(sheets.values()), [])


def _sheet_rows(sheet: Any, data: TableData) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs store a wrong size
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_as_shown(cell, data) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _as_shown(cell: Any, data: TableData) -> str:
    """A stored 0.12 that the sheet shows as 12% is read as its CSV is, and 42 shown as 0042 too."""
    value = cell.value
    if type(value) not in (int, float):
        return "" if value is None else str(value)
    if data.reader > 1:
        form = re.sub(r'"[^"]*"|\\.', "", cell.number_format or "")
        if "%" in form:
            return cell_text(Decimal(repr(value)).scaleb(2)) + "%"
        if set(form) == {"0"} and isinstance(value, int):
            return f"{value:0{len(form)}}"
    return cell_text(value)
