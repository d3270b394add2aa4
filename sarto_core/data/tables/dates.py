"""Dates as people write them, as days since 1970 began in UTC."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sarto_core.data.tables.numbers import matching

_TIME = r"(,?[ t]\d{1,2}:\d\d.*)?$"
_YEAR_FIRST = r"^\d{4}([-/.]\d{1,2}[-/.]\d{1,2}" + _TIME + r"|-(0[1-9]|1[0-2])$)"
_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)" + _TIME
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NAMED = rf"^(\d{{1,2}}[ -]?{_MONTH},?[ -]?(\d{{4}}|\d\d)|{_MONTH}( \d{{1,2}},?)? \d{{4}}){_TIME}"
_EPOCH, _DAY = pd.Timestamp(0, unit="s", tz="UTC"), np.timedelta64(1, "D")


def parse_dates(
    texts: pa.Array, order: str, *, rowwise: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The days of each lower-case text, or NaN, and which of them could be read in two ways.

    `01/02/2024` is read as the other texts are written or, if they do not tell, by `order`. If
    `rowwise`, no text affects how another is read.
    """
    days, twofold = np.full(len(texts), np.nan), np.zeros(len(texts), dtype=bool)
    if (certain := matching(texts, f"{_YEAR_FIRST}|{_NAMED}")).any():
        days[certain] = _days(texts.filter(certain))
    if not (last := matching(texts, _YEAR_LAST)).any():
        return days, twofold
    texts = texts.filter(last)
    dotted = matching(texts, r"^\d+\.")
    # Two-digit years are 1969 to 2068, as in POSIX.
    for years, century in (("69|[7-9]\\d", "19"), (r"\d\d", "20")):
        short = rf"^(\d+[-/.]\d+)[-/.]({years})($|[ ,t])"
        texts = pc.replace_substring_regex(texts, short, rf"\1/{century}\2\3")
    day_first, month_first = (
        _days(pc.replace_substring_regex(texts, _YEAR_LAST, iso))
        for iso in (r"\3-\2-\1\4", r"\3-\1-\2\4")
    )
    if rowwise:
        first, second = (day_first, month_first)[:: -1 if order == "month_first" else 1]
        days[last] = np.where(np.isnan(first), second, first)
        twofold[last] = (np.abs(first - second) > 0) & ~dotted & (order == "auto")
        return days, twofold
    lead = np.isfinite(day_first).sum() - np.isfinite(month_first).sum()
    if order == "auto" and lead == 0 and not dotted.all():
        twofold[last] = np.isfinite(day_first) & (day_first != month_first)
    by_day = lead > 0 or (lead == 0 and order != "month_first")
    days[last] = day_first if by_day else month_first
    return days, twofold


def days_of(moments: pd.Series) -> np.ndarray:
    return ((pd.to_datetime(moments, utc=True) - _EPOCH) / _DAY).to_numpy(float, na_value=np.nan)


def _days(texts: pa.Array) -> np.ndarray:
    upper = pd.Series(pc.utf8_upper(texts).to_pylist(), dtype=object)
    days = days_of(pd.to_datetime(upper, format="ISO8601", utc=True, errors="coerce")).copy()
    # The lenient parser is slow, and would swap a month of 13 with its day.
    rest = np.isnan(days) & ~matching(texts, r"^\d{4}[-/.](1[3-9]|[2-9]\d)")
    with warnings.catch_warnings(action="ignore"):
        days[rest] = days_of(pd.to_datetime(upper[rest], format="mixed", utc=True, errors="coerce"))
    return days
