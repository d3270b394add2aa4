"""Numbers as people write them: 1,234.5 and 1.234,5 and 1 234,5 and (12) and €3."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_LARGEST = 1e100
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_POINT = r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)(e[+-]?\d+)?$"
_COMMA = r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?|,\d+)(e[+-]?\d+)?$"
_REWRITES = (
    ("^[−–]", "-"),
    (r"^([-(]?)[$€£¥₹] ?| ?[$€£¥₹%]$", r"\1"),
    (r"^\(([\d.,' ]+)\)$", r"-\1"),
    (r"^([\d.,' ]+)-$", r"-\1"),
)
_SPACED = r"^[+-]?\d{1,3}([ '’]\d{3})+([.,]\d+)?$"


def parse_numbers(
    texts: pa.Array, decimal: str, *, rowwise: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The value of each lower-case text, or NaN, and which of them could be read in two ways.

    `1,234` is read as the other texts are written or, if they do not tell, by `decimal`. If
    `rowwise`, no text affects how another is read.
    """
    point, comma = _both_ways(texts)
    shown = [] if rowwise else _marks_shown(point, comma)
    mark = decimal if not shown else shown[0] if len(shown) == 1 else "auto"
    first, second = (comma, point) if mark == "comma" else (point, comma)
    twofold = np.isfinite(point) & np.isfinite(comma) & (point != comma)
    return np.where(np.isnan(first), second, first), twofold & (mark == "auto")


def decimal_mark(table: pd.DataFrame, separator: str) -> str:
    """What a file's first rows show its decimal mark to be: `point`, `comma`, or `auto` for unknown."""
    head = table.iloc[: max(20, 20_000 // max(1, table.shape[1]))]
    cells = [cell for cell in head.to_numpy(object).ravel() if isinstance(cell, str)]
    shown = _marks_shown(*_both_ways(pa.array(cells, pa.string())))
    if len(shown) == 1:
        return shown[0]
    if separator == ",":
        return "point"
    # Where commas are decimal, spreadsheets separate cells by semicolons.
    commas = any("," in cell for cell in cells if cell[-1:].isdigit())
    if separator == ";":
        return "comma" if commas and not shown else "auto"
    return "auto" if commas else "point"


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def _both_ways(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    if not matching(texts, _PLAIN).all():
        for pattern, replacement in _REWRITES:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
        joined = pc.replace_substring_regex(texts, "[ '’]", "")
        texts = pc.if_else(matching(texts, _SPACED), joined, texts)
    point = pc.replace_substring(texts, ",", "")
    comma = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
    return _floats(point, matching(texts, _POINT)), _floats(comma, matching(texts, _COMMA))


def _floats(texts: pa.Array, valid: np.ndarray) -> np.ndarray:
    values = np.full(len(texts), np.nan)
    values[valid] = texts.filter(pa.array(valid, pa.bool_())).cast(pa.float64()).to_numpy()
    return np.where(np.abs(values) < _LARGEST, values, np.nan)


def _marks_shown(point: np.ndarray, comma: np.ndarray) -> list[str]:
    only = {
        "point": np.isfinite(point) & np.isnan(comma),
        "comma": np.isfinite(comma) & np.isnan(point),
    }
    return [mark for mark, cells in only.items() if cells.any()]
