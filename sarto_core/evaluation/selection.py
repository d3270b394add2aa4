"""Chooses among a client's models when its validation rows are few.

For each candidate, d is its mean validation loss minus that of a reference model, on m rows, and
D the median of d over the federation. The client takes the least (m·d + 50·D) / (m + 50).
"""

import math
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from sarto_core.config.fields import StrictModel

PRIOR_ROWS = 50
_FEWEST_CLIENTS = 3
_FEWEST_ROWS_TO_LEAVE = 10
_WIDE_SPREAD = 3.0
"""Clients are unlike when their gaps spread this many times wider than sampling alone explains."""
_FAR_OFF = 4.0
"""A client is unlike the rest when its gap lies this many standard errors from theirs."""
_FAR_OFF_ON_FEW_ROWS = {2: 31.8, 3: 7.0, 4: 4.5}
"""Student's t at 99%: so few rows give a poor estimate of the error."""
_MAD_TO_STD = 1.4826


class Gap(StrictModel):
    """The mean of paired differences in loss, with its standard error."""

    mean: float
    error: Annotated[float, Field(ge=0)]
    rows: Annotated[int, Field(ge=0)]

    @classmethod
    def between(cls, losses: np.ndarray, reference: np.ndarray) -> Self | None:
        """Compare row losses with a reference model's. Losses that are not finite give `None`."""
        rows = len(losses)
        if not np.isfinite(losses).all():
            return None
        differences = losses - np.where(np.isfinite(reference), reference, 0)
        error = differences.std(ddof=1) / math.sqrt(rows) if rows > 1 else 0.0
        return cls(mean=float(differences.mean()) if rows else 0.0, error=float(error), rows=rows)


def typical_gaps(reports: Sequence[Mapping[str, Gap]]) -> dict[str, float]:
    """Return D for each candidate, except where there are too few clients or they are too unlike."""
    typical = {}
    for candidate in sorted({candidate for report in reports for candidate in report}):
        gaps = [r[candidate] for r in reports if candidate in r and r[candidate].rows > 1]
        if len(gaps) < _FEWEST_CLIENTS:
            continue
        centre = median(gap.mean for gap in gaps)
        spread = _MAD_TO_STD * median(abs(gap.mean - centre) for gap in gaps)
        if spread <= _WIDE_SPREAD * median(gap.error for gap in gaps):
            typical[candidate] = centre
    return typical


def expected_gap(gap: Gap, typical: float | None) -> float:
    """Shrink a client's gap toward the federation's, unless it clearly differs."""
    if typical is None:
        return gap.mean
    # This also bounds what lying clients can do to another's choice.
    far = _FAR_OFF_ON_FEW_ROWS.get(gap.rows, _FAR_OFF) * gap.error
    if gap.rows > 1 and abs(gap.mean - typical) > far:
        return gap.mean
    return (gap.rows * gap.mean + PRIOR_ROWS * typical) / (gap.rows + PRIOR_ROWS)


def choose(candidates: Sequence[str], gaps: Mapping[str, Gap], typical: Mapping[str, float]) -> str:
    """Pick the candidate with the least expected gap; of equals, the first."""
    return min(
        candidates,
        key=lambda name: expected_gap(gaps[name], typical.get(name)) if name in gaps else math.inf,
    )


def keeps_alone(gap: Gap, typical: float | None) -> bool:
    """Say whether a client should pass over a federated model that has adapted to its rows.

    Such a model is seldom truly worse, so the client needs evidence: two standard errors where the
    federation's clients mostly gain, and one where that is not known. Where they mostly lose it needs
    less, down to none if they lose by one of its errors: the sign of a small median is luck.
    """
    if gap.rows < _FEWEST_ROWS_TO_LEAVE:
        return False
    needed = gap.error if typical is None else 2 * (gap.error - max(typical, 0))
    return gap.mean > max(needed, 0)
