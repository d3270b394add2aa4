"""Cox's partial likelihood within one client, with Efron's handling of ties.

An event competes with the rows whose time is at least its own. The l-th of d tied events has the
denominator S − (l/d)·D, where S sums exp(margin) over those rows and D over the tied events.
"""

from collections.abc import Callable

import numpy as np

from sarto_core.tasks.families import LogLink, Pair

_LOWEST = -200.0
"""Below the highest margin. It keeps the square of a denominator above 0."""


class _RiskSets:
    """The sums of the partial likelihood, for one fit's rows."""

    def __init__(self, margins: np.ndarray, response: np.ndarray) -> None:
        self.rank, self.event = response[:, 0].astype(int), response[:, 1]
        self.times = self.rank.max(initial=-1) + 1
        self.logs = np.maximum(margins[:, 0] - margins.max(initial=-np.inf), _LOWEST).astype(float)
        self.risk = np.exp(self.logs)
        self.tied = np.bincount(self.rank, self.event, self.times).astype(int)
        # These have an entry for each event, in the order of their times.
        self.when = np.repeat(np.arange(self.times), self.tied)
        place = np.arange(len(self.when)) - (self.tied.cumsum() - self.tied)[self.when]
        self.gone = place / self.tied[self.when]
        self.denominator = self.competing(self.risk)

    def competing(self, values: np.ndarray) -> np.ndarray:
        """For each event, the sum of `values` over the rows that it competes with."""
        later = np.bincount(self.rank, values, self.times)[::-1].cumsum()[::-1]
        tied = np.bincount(self.rank, values * self.event, self.times)
        return later[self.when] - self.gone * tied[self.when]

    def shares(self, power: int) -> np.ndarray:
        """For each row, its share of each event's denominator to a power, summed over the events."""
        each = self.denominator**-power
        until = np.bincount(self.when, each, self.times).cumsum()
        missed = np.bincount(self.when, each * (1 - (1 - self.gone) ** power), self.times)
        return self.risk**power * (until[self.rank] - self.event * missed[self.rank])


class Cox(LogLink):
    """Times to an event. Each client is a stratum, so no time is compared with another client's."""

    model, ratio = "Cox proportional hazards", "hazard ratio"
    rowwise = False

    def response(self, y: np.ndarray) -> np.ndarray:
        """Return the rank of each time, and whether it ended in the event."""
        return np.column_stack([np.unique(y[:, 0], return_inverse=True)[1], y[:, 1]]).astype(float)

    def tallies(self, response: np.ndarray, among: np.ndarray | None = None) -> Pair:
        """A row weighs the events that it would have if all rows were alike."""
        fits = () if among is None else among.shape[:1]
        alike = np.zeros((*fits, len(response), 1))
        return response[:, 1:], _by_fit(lambda sets: sets.shares(1), alike, response, among)

    def levelled(self, margins: np.ndarray) -> np.ndarray:
        """A fit's level is arbitrary, and would count as noise between the rows of different folds."""
        if not margins.size:
            return margins
        return margins - margins.mean(axis=1, keepdims=True) + margins.mean()

    def informative(self, response: np.ndarray) -> int:
        return int(response[:, 1].sum())

    def loss(
        self, margins: np.ndarray, response: np.ndarray, among: np.ndarray | None = None
    ) -> np.ndarray:
        """They add up to the negative log partial likelihood.

        Each is a row's part in the full likelihood, at the baseline hazard that suits the margins.
        """

        def losses(sets: _RiskSets) -> np.ndarray:
            logs = np.bincount(sets.when, np.log(sets.denominator), sets.times)
            of_time = (logs / np.maximum(sets.tied, 1))[sets.rank]
            return sets.shares(1) + sets.event * (of_time - sets.logs - 1)

        return _by_fit(losses, margins, response, among)[..., 0]

    def derivatives(
        self, margins: np.ndarray, response: np.ndarray, among: np.ndarray | None = None
    ) -> Pair:
        def both(sets: _RiskSets) -> np.ndarray:
            expected = sets.shares(1)
            return np.column_stack([expected - sets.event, (expected - sets.shares(2)).clip(0)])

        found = _by_fit(both, margins, response, among, 2)
        return found[..., :1], found[..., 1:]

    def hessian(self, x: np.ndarray, margins: np.ndarray, response: np.ndarray) -> np.ndarray:
        if not len(x):
            return np.zeros((x.shape[1],) * 2)
        sets, centred = _RiskSets(margins, response), x - x.mean(axis=0)
        means = np.stack([sets.competing(sets.risk * column) for column in centred.T])
        means /= sets.denominator
        return (centred.T * sets.shares(1)) @ centred - means @ means.T


def _by_fit(
    measure: Callable[[_RiskSets], np.ndarray],
    margins: np.ndarray,
    response: np.ndarray,
    among: np.ndarray | None,
    width: int = 1,
) -> np.ndarray:
    """A row that is not `among` a fit's gets 0."""
    found = np.zeros((*margins.shape[:-1], width))
    for fit in np.ndindex(margins.shape[:-2]):
        rows = slice(None) if among is None else among[fit]
        found[fit][rows] = measure(_RiskSets(margins[fit][rows], response[rows])).reshape(-1, width)
    return found
