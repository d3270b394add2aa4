"""Local training: the server only counts the rounds."""

from collections.abc import Sequence

from strategies.base import FederatedStrategy, Round, Sum


class Local(FederatedStrategy):
    """Asks the clients to train, and gets nothing back."""

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        yield Sum(self.deliver(cohort), expect={name: {} for name in cohort})
