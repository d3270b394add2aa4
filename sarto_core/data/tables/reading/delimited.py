"""From the bytes of a CSV or TSV file to its rows."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from bs4 import UnicodeDammit

from sarto_core.errors import UserError

Row = tuple[int, list[str]]
"""The line on which a row begins, from 1, and its cells."""

SEPARATORS = "\t;,|"
_SAMPLE_ROWS = 100
LONGEST_CELL = 1 << 24


def split_rows(content: bytes, encoding: str | None, origin: str) -> tuple[Iterator[Row], str]:
    """Return the rows, and the separator between their cells."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    text, fits = decode(content, encoding)
    if not fits:
        raise UserError(
            f"{origin} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Save it as CSV "
            "in UTF-8, or name its encoding in data.encoding, such as cp1251 or shift_jis."
        )
    content = text.encode(errors="replace")  # a StringIO would take four bytes for each character

    def lines() -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=None)

    sample = list(islice((line for line in lines() if line.strip()), _SAMPLE_ROWS))
    told = re.fullmatch(r'"?sep=(.)"?\n', sample[0], re.IGNORECASE) if sample else None
    separator = told[1] if told else max(SEPARATORS, key=lambda mark: regularity(sample, mark))
    if not any(separator in line for line in sample) and regularity(sample, " ") == (1, True):
        separator = " "
    return _rows(lines(), separator, origin, skip_first=bool(told)), separator


def decode(content: bytes, encoding: str | None) -> tuple[str, bool]:
    """Return the text, and whether it is in the named encoding, in Unicode or in Windows-1252."""
    if not content:  # the library would log that it cannot be decoded
        return "", True
    wanted = [encoding] if encoding else [json.detect_encoding(content), "cp1252"]
    text = UnicodeDammit(content, user_encodings=wanted)
    meant = map(text.find_codec, filter(None, [text.detector.sniffed_encoding, *wanted]))
    fits = text.original_encoding in meant and not text.contains_replacement_characters
    return text.unicode_markup or "", fits


def regularity(sample: list[str], separator: str) -> tuple[float, bool]:
    """Return the share of rows with the commonest number of cells, and whether the first is one."""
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
