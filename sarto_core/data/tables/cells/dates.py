"""Dates as people write them, as days since 1970 began in UTC.

An export carries a copy of this file, so it imports nothing of sarto's.
"""

import re
import time
import warnings
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

_TIME = r"(?P<time>,?[ t:]\d{1,2}:\d\d.*)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_YEAR_FIRST = re.compile(rf"\d{{4}}([-/.]\d{{1,2}}[-/.]\d{{1,2}}{_TIME}|-(0[1-9]|1[0-2]))", re.A)
_YEAR_LAST = re.compile(rf"(?P<a>\d{{1,2}})[-/.](?P<b>\d{{1,2}})[-/.]{_YEAR}{_TIME}", re.A)
_NAMED = (
    re.compile(rf"(?P<day>\d{{1,2}})\.?[ /-]?{_MONTH},?[ /-]?{_YEAR}{_TIME}", re.A),
    re.compile(rf"{_MONTH} (?P<day>\d{{1,2}}),? {_YEAR}{_TIME}", re.A),
    re.compile(rf"{_MONTH} (?P<day>)(?P<year>\d{{4}}){_TIME}", re.A),
)
_PAST = re.compile(r"birth|born|dob|naissance|geb|nacim|nascita")
_FUTURE = re.compile(r"due|expir|matur|until|renew|deadline|retire")
_YEARS_AHEAD = 15


class Dates(NamedTuple):
    """The result of parsing texts as dates."""

    days: np.ndarray
    """NaN where a text is no date."""
    twofold: np.ndarray
    """Which texts could be read in two ways."""
    order: str
    """The order of day and month by which those were read, or `auto`."""
    last_year: int
    """The latest year that two digits were taken to mean."""


def parse_dates(
    texts: Sequence[str],
    order: str,
    last_year: int | None = None,
    name: str = "",
    *,
    rowwise: bool = False,
) -> Dates:
    """Parse lower-case texts. `01/02/2024` goes by how the others are written, or else by `order`.

    Without `last_year`, the century of `55` follows from the other years and the column's `name`.
    If `rowwise`, no text affects how another is read.
    """
    certain: dict[int, str] = {}
    named: dict[int, re.Match[str]] = {}
    numbered: dict[int, re.Match[str]] = {}
    for place, text in enumerate(texts):
        if _YEAR_FIRST.fullmatch(text):
            certain[place] = text
        elif found := _YEAR_LAST.fullmatch(text):
            numbered[place] = found
        elif found := next(filter(None, (form.fullmatch(text) for form in _NAMED)), None):
            named[place] = found
    short = {int(parts["year"]) for parts in (named | numbered).values() if len(parts["year"]) == 2}
    last = last_year or _last_year(() if rowwise else short, name.casefold())

    def iso(cell: re.Match[str], month: str | int, day: str) -> str:
        year = cell["year"] if len(cell["year"]) == 4 else last - (last - int(cell["year"])) % 100
        return f"{year}-{month}-{day or 1} {(cell['time'] or '').lstrip(', t:')}".rstrip()

    certain |= {
        n: iso(parts, _MONTHS.index(parts["month"]) + 1, parts["day"]) for n, parts in named.items()
    }
    days, twofold = np.full(len(texts), np.nan), np.zeros(len(texts), dtype=bool)
    days[list(certain)] = _days(list(certain.values()))
    day_first = _days([iso(parts, parts["b"], parts["a"]) for parts in numbered.values()])
    month_first = _days([iso(parts, parts["a"], parts["b"]) for parts in numbered.values()])
    dotted = np.array(
        [parts.string[parts.end("a")] == "." for parts in numbered.values()], dtype=bool
    )
    if rowwise:
        first, second = (day_first, month_first)[:: -1 if order == "month_first" else 1]
        days[list(numbered)] = np.where(np.isnan(first), second, first)
        twofold[list(numbered)] = (np.abs(first - second) > 0) & ~dotted & (order == "auto")
        return Dates(days, twofold, order, last)
    if lead := np.isfinite(day_first).sum() - np.isfinite(month_first).sum():
        order = "day_first" if lead > 0 else "month_first"
    elif order == "auto" and numbered and dotted.all():
        order = "day_first"
    elif order == "auto":
        twofold[list(numbered)] = np.isfinite(day_first) & (day_first != month_first)
    days[list(numbered)] = month_first if order == "month_first" else day_first
    return Dates(days, twofold, order, last)


def days_of(moments: pd.Series) -> np.ndarray:
    """Return days since 1970, by way of microseconds: nanoseconds reach only from 1677 to 2262."""
    stamps = pd.to_datetime(moments, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    return (stamps - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _last_year(short: Collection[int], name: str) -> int:
    """Two digits are a past year, unless the column runs on from the present into the future."""
    now = time.gmtime().tm_year
    ages = sorted({(now - year) % 100 for year in short})
    if not _PAST.search(name):
        if _FUTURE.search(name):
            return now + 50
        current = min(ages, default=0) <= _YEARS_AHEAD
        if current and all(age <= 50 or age >= 100 - _YEARS_AHEAD for age in ages):
            return now + _YEARS_AHEAD
    # Births from 1920 to 1960 are one run of years, which the present must not cut in two.
    if ages and ages[0] + 100 - ages[-1] <= 3 and (gaps := np.diff(ages)).max(initial=0) > 10:
        return now - ages[int(gaps.argmax())] - 1
    return now


def _days(texts: Sequence[str]) -> np.ndarray:
    if not texts:
        return np.empty(0)
    upper = pd.Series([text.upper() for text in texts], dtype=object)
    days = days_of(pd.to_datetime(upper, format="ISO8601", utc=True, errors="coerce")).copy()
    # The lenient parser is slow, and would swap a month of 13 with its day.
    rest = np.isnan(days) & ~upper.str.match(r"\d{4}[-/.](1[3-9]|[2-9]\d)").to_numpy(bool)
    with warnings.catch_warnings(action="ignore"):
        days[rest] = days_of(pd.to_datetime(upper[rest], format="mixed", utc=True, errors="coerce"))
    return days
