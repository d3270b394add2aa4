"""Local training: the server only counts the rounds."""

from collections.abc import Sequence

from strategies.base import Exchange, FederatedStrategy, Round


class Local(FederatedStrategy):
    def round(self, number: int, cohort: Sequence[str]) -> Round:
        yield Exchange(self.deliver(cohort), expect={name: {} for name in cohort})
