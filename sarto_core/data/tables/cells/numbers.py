"""Numbers as people write them: 1,234.5 and 1 234,5 and (12) and €3 and <80 and 70.00 CHF.

An export carries a copy of this file, so it imports nothing of sarto's.
"""

import re
from collections.abc import Sequence
from math import nan
from typing import NamedTuple

import numpy as np

_LARGEST = 1e100
_SYMBOLS = {"$": "usd", "€": "eur", "£": "gbp", "¥": "jpy", "₹": "inr", "fr.": "chf"}
CURRENCIES = frozenset(
    {*_SYMBOLS.values(), "aud", "brl", "cad", "cny", "czk", "dkk", "hkd", "huf", "ils", "krw"}
    | {"mxn", "nok", "nzd", "pln", "ron", "rub", "sek", "sgd", "try", "zar", "kr", "zł", "r$"}
)
MEASURES = frozenset(
    {"kg", "g", "mg", "μg", "mcg", "lb", "lbs", "oz", "km", "m", "cm", "mm", "in", "ft", "l", "ml"}
    | {"mmhg", "kpa", "bpm", "°c", "°f", "h", "min", "ms", "days", "weeks", "months", "years"}
    | {"mg/dl", "g/dl", "g/l", "mg/l", "mmol/l", "μmol/l", "umol/l", "ng/ml", "u/l", "kg/m2"}
)
_MONEY = "|".join(map(re.escape, sorted({*_SYMBOLS, *CURRENCIES}, key=len, reverse=True)))
_WHOLE = re.compile(r"[+-]?\d+", re.ASCII)
_POINT = re.compile(
    r"[+-]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.ASCII
)
_COMMA = re.compile(r"[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?|,\d+)(e[+-]?\d+)?", re.ASCII)
_SPACED = re.compile(r"[-+−–]?\d{1,3}([ '’]\d{3})+([.,]\d+)?", re.ASCII)
_DRESSED = re.compile(
    rf"(?P<limit>(?:[<>]=?|[≤≥]) ?)?(?P<open>\()?(?P<sign>[-+−–])?(?:(?P<money>{_MONEY}) ?)?"
    r"(?P<digits>[-+−–]?[.,]?[0-9](?:[0-9.,'’ ]*[0-9])?\.?(?:e[+-]?[0-9]+)?)(?P<round>(?<=\.)[-–])?"
    r"(?P<minus>-)?(?P<close>\))?(?P<gap> ?)(?P<unit>[$€£¥₹%]|(?:°|[^\W\d_])[\w/%°^.$]{0,15})?"
    r"(?P<last>\))?"
)


class Numbers(NamedTuple):
    """The result of parsing texts as numbers."""

    values: np.ndarray
    """NaN where a text is no number. A laboratory's `<80` counts as its limit."""
    twofold: np.ndarray
    """Which texts could be read in two ways."""
    mark: str
    """The decimal mark by which those were read, or `auto`."""
    units: np.ndarray
    """What each text has beside its number: a currency, a unit, `%` or nothing."""


def parse_numbers(texts: Sequence[str], decimal: str, *, rowwise: bool = False) -> Numbers:
    """Parse lower-case texts. `1,234` goes by how the others are written, or else by `decimal`.

    If `rowwise`, no text affects how another is read.
    """
    point, comma, units = _both_ways(texts)
    shown = [] if rowwise else _marks_shown(point, comma)
    mark = decimal if not shown else shown[0] if len(shown) == 1 else "auto"
    first, second = (comma, point) if mark == "comma" else (point, comma)
    twofold = np.isfinite(point) & np.isfinite(comma) & (point != comma)
    values = np.where(np.isnan(first), second, first)
    return Numbers(values, twofold & (mark == "auto"), mark, units)


def marks_shown(texts: Sequence[str]) -> list[str]:
    """Return the decimal marks, of `point` and `comma`, without which some text is no number."""
    return _marks_shown(*_both_ways(texts)[:2])


def other_units(units: np.ndarray, usual: str) -> np.ndarray:
    """Return which units are at odds with a column's. A bare number is in the column's own unit."""
    loose = not usual and np.isin(units, ["%", *CURRENCIES])
    return (units != "") & (units != usual) & ~np.asarray(loose)


def _both_ways(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    point, comma = [nan] * len(texts), [nan] * len(texts)
    units = np.full(len(texts), "", dtype=object)
    for place, text in enumerate(texts):
        if _WHOLE.fullmatch(text):
            point[place] = comma[place] = float(text)
            continue
        if not (pointed := _POINT.fullmatch(text)):
            text, units[place] = _undressed(text)
        if pointed or _POINT.fullmatch(text):
            point[place] = float(text.replace(",", ""))
        if _COMMA.fullmatch(text):
            comma[place] = float(text.replace(".", "").replace(",", "."))
    both = np.array([point, comma], dtype=float)
    both[np.abs(both) >= _LARGEST] = nan
    units[np.isnan(both).all(axis=0)] = ""
    return both[0], both[1], units


def _undressed(text: str) -> tuple[str, str]:
    """The sign and digits of a text, and its unit. Both are empty if it is not a number."""
    if not (cell := _DRESSED.fullmatch(text)) or (cell["money"] and cell["unit"]):
        return "", ""
    if bool(cell["open"]) != bool(cell["close"]) + bool(cell["last"]):
        return "", ""
    unit = cell["money"] or cell["unit"] or ""
    unit = _SYMBOLS.get(unit, unit)
    if not cell["gap"] and unit not in ("", "%") and unit not in CURRENCIES | MEASURES:
        return "", ""  # 3a is a code
    digits = cell["digits"].removesuffix(".") if cell["round"] else cell["digits"]
    digits = re.sub("[ '’]", "", digits) if _SPACED.fullmatch(digits) else digits
    sign = ("-" if cell["open"] else "") + (cell["minus"] or "") + (cell["sign"] or "")
    return re.sub("[−–]", "-", sign + digits), unit


def _marks_shown(point: np.ndarray, comma: np.ndarray) -> list[str]:
    only = {
        "point": np.isfinite(point) & np.isnan(comma),
        "comma": np.isfinite(comma) & np.isnan(point),
    }
    return [mark for mark, cells in only.items() if cells.any()]
