"""Standardised differences between one client and all the others (Austin, 2009)."""

import math

from sarto_core.describing.messages import Tabulated

LEVELS = 0.0, 0.1, 0.2, 0.5, 0.8, 1.2, 2.0, 4.0
"""All that a sum tells of the clients' differences: how many reach each of these."""
_LARGEST = 10.0


def difference(part: Tabulated, total: Tabulated) -> float | None:
    """Return the largest of the differences in the mean and in each cell's share that are not hidden."""
    if (others := total.rows - part.rows) <= 0:
        return None
    found = []
    for ours, every in zip(part.cells, total.cells, strict=True):
        if ours is not None and every is not None:
            here, there = ours / part.rows, min(max((every - ours) / others, 0), 1)
            found.append(_standardised(here - there, here * (1 - here) + there * (1 - there)))
    mean, sd, mean_of_all, sd_of_all = (
        one.figures.get(name) for one in (part, total) for name in ("mean", "sd")
    )
    count, count_of_all = (one.rows - (one.cells[-1] or 0) for one in (part, total))
    rest = count_of_all - count
    if mean is not None and sd is not None and mean_of_all is not None and sd_of_all and rest > 1:
        gap = (mean - mean_of_all) * count_of_all / rest
        between = gap**2 * count * rest / count_of_all
        squares = sd_of_all**2 * (count_of_all - 1) - sd**2 * (count - 1) - between
        found.append(_standardised(gap, sd**2 + max(squares, 0) / (rest - 1)))
    return round(max(found), 2) if found else None


def _standardised(gap: float, variances: float) -> float:
    return min(abs(gap) / math.sqrt(variances / 2), _LARGEST) if variances else _LARGEST * bool(gap)
