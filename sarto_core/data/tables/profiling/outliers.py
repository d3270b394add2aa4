"""Finds the numbers in a column that are no measurements: codes for "missing", and wild cells."""

import re

import numpy as np

_CODE = re.compile(r"-9|-?(9{2,}[78]?|8{3,}|7{3,})(\.9+)?")
_ROWS_TO_JUDGE = 20
_GAP = 3
FAR, VERY_FAR = 3, 30
"""In ranges of the middle 95%. For a normal column, 3 of them end some 14 deviations out."""


def wild_cells(values: np.ndarray, reach: float = FAR) -> np.ndarray:
    """Return which values lie more than `reach` times the range of the bulk beyond it, after a gap.

    A long tail, as of incomes or rainfall, has no such gap.
    """
    known = np.sort(values[np.isfinite(values)])
    if len(known) >= 5 and len(set(_bulk(known))) == 1:  # mostly one value: judge by the others
        usual = values == known[len(known) // 2]
        return (
            wild_cells(np.where(usual, np.nan, values), reach)
            if len(set(known)) > 5
            else np.zeros(len(values), dtype=bool)
        )
    if len(known) < 5:
        return np.zeros(len(values), dtype=bool)
    low, high = _bulk(known)
    margin = (high - low) * (reach if len(known) >= _ROWS_TO_JUDGE else 30 * reach)
    wild = np.zeros(len(values), dtype=bool)
    for sign, edge, end in ((1, high, known[-1]), (-1, low, known[0])):
        if sign * (end - edge) <= margin:
            continue
        beyond = np.sort(sign * (known - edge))
        far = np.append(0, beyond[beyond > 0]) + (high - low)
        gaps = (far[1:] > _GAP * far[:-1]) & (far[1:] > margin + high - low)
        if gaps.any():
            wild |= sign * (values - edge) + (high - low) >= far[1:][gaps][0]
    return wild


def find_codes(values: np.ndarray) -> tuple[list[float], list[float]]:
    """Find values such as -999 that stand apart from all others, and those that are only too common."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    apart, common = _nines(distinct, counts)
    return apart[:10], [*common, *_short_codes(distinct, counts)][:10]


def _short_codes(distinct: np.ndarray, counts: np.ndarray) -> list[float]:
    """A 0 or -1 well below a measurement, or a 9 above a short scale. These may be true values."""
    if len(distinct) < 3:
        return []
    if distinct[-1] == 9 and distinct[-2] <= 5 and counts[-1] >= 5 and not (distinct % 1).any():
        return [9.0]
    if distinct[0] in (0, -1) and len(distinct) > 20 and 5 <= counts[0] < counts.sum() / 2:
        mean = np.average(distinct[1:], weights=counts[1:])
        deviation = np.average((distinct[1:] - mean) ** 2, weights=counts[1:]) ** 0.5
        if distinct[1] > 0 and mean - distinct[0] > 3.5 * deviation < 4 * (
            distinct[1] - distinct[0]
        ):
            return [float(distinct[0])]
    return []


def _nines(distinct: np.ndarray, counts: np.ndarray) -> tuple[list[float], list[float]]:
    if not len(distinct) or (distinct[0] > -9 and distinct[-1] < 99):
        return [], []
    possible = np.flatnonzero(
        (np.abs(distinct) >= 9) & np.isin(np.abs(distinct) // 1 % 10, [7, 8, 9])
    )
    leading = np.abs(distinct[possible]) / 10 ** np.floor(np.log10(np.abs(distinct[possible])))
    places = [n for n in possible[leading > 7.7] if _CODE.fullmatch(f"{distinct[n]:.15g}")]
    rest, usual = np.delete(distinct, places), np.delete(counts, places)
    # Prices end in 9 by design.
    if (
        not places
        or not len(rest)
        or (len(rest) > 3 and usual[rest // 1 % 10 == 9].sum() > usual.sum() / 2)
    ):
        return [], []
    tame = rest[~wild_cells(rest)]
    low, high, apart, common = tame[0], tame[-1], [], []
    for code, rows in zip(distinct[places].tolist(), counts[places].tolist(), strict=True):
        gap, long = max(low - code, code - high), abs(code) > 700
        needed = (high - low) * (0.25 if long and rows >= 3 else 1 if long or code < 0 else 2)
        if (gap > needed and (long or len(rest) > 1)) or (code <= -99 and low >= 0):
            apart.append(code)
        elif long and rows >= max(5, 3 * np.sort(usual)[-2:].min()) and len(rest) > 20:
            common.append(code)
    return apart, common


def _bulk(ordered: np.ndarray) -> tuple[float, float]:
    outer = max(1, len(ordered) // 40)
    return ordered[outer], ordered[-1 - outer]


def clip_wild_targets(y: np.ndarray, clip: float) -> None:
    """Hold the wild ones among some standardised targets within ±`clip`, in place."""
    wild = wild_cells(y, VERY_FAR)
    y[wild] = y[wild].clip(-clip, clip)
