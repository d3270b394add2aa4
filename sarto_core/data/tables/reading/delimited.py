"""From the bytes of a CSV or TSV file to its rows."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from sarto_core.errors import UserError

Row = tuple[int, list[str]]
"""The line on which a row begins, from 1, and its cells."""

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
SEPARATORS = "\t;,|"
_SAMPLE_ROWS = 100
LONGEST_CELL = 1 << 24


def split_rows(content: bytes, encoding: str | None, origin: str) -> tuple[Iterator[Row], str]:
    """The rows, and the separator between their cells."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    encoding = _encoding(content, encoding, origin)

    def lines() -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(content), encoding, newline=None)

    sample = list(islice((line for line in lines() if line.strip()), _SAMPLE_ROWS))
    told = re.fullmatch(r'"?sep=(.)"?\n', sample[0], re.IGNORECASE) if sample else None
    separator = told[1] if told else max(SEPARATORS, key=lambda mark: regularity(sample, mark))
    if not any(separator in line for line in sample) and regularity(sample, " ") == (1, True):
        separator = " "
    return _rows(lines(), separator, origin, skip_first=bool(told)), separator


def marked_encoding(content: bytes) -> list[str]:
    """The encoding that a file's first bytes show, as a list of one, or else an empty list."""
    marked = [name for mark, name in _MARKS if content.startswith(mark)][:1]
    if not marked and b"\0" in content[:2]:
        return ["utf-16-le" if content[0] else "utf-16-be"]
    return marked


def _encoding(content: bytes, named: str | None, origin: str) -> str:
    for encoding in marked_encoding(content) or ([named] if named else ["utf-8", "cp1252"]):
        try:
            content.decode(encoding)
        except UnicodeError:
            continue
        except LookupError as error:
            raise UserError(
                f"data.encoding={named} is not known. Give a name such as cp1251 or shift_jis."
            ) from error
        return encoding
    raise UserError(
        f"{origin} is not text in {named or 'UTF-8, UTF-16 or Windows-1252'}. "
        "Save it as CSV in UTF-8, or name its encoding in data.encoding."
    )


def regularity(sample: list[str], separator: str) -> tuple[float, bool]:
    """The share of rows with the commonest number of cells, and whether the first is among them."""
    lines = (line.strip() if separator == " " else line for line in sample)
    try:
        widths = [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    except csv.Error:
        widths = []
    if not (common := Counter(width for width in widths if width > 1).most_common(1)):
        return 0.0, False
    return common[0][1] / len(widths), widths[0] == common[0][0]


def _rows(lines: Iterator[str], separator: str, origin: str, *, skip_first: bool) -> Iterator[Row]:
    # A strict reader notices a quote that never closes, but takes no space after one that does.
    padded = re.compile(f'" +(?={re.escape(separator)}|$)')
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    else:
        lines = (padded.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if line > 1 or not skip_first:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{origin}, row {line}: a quoted cell does not end properly ({error}). "
            'Close the quote, and write a quote inside a cell as "".'
        ) from error
