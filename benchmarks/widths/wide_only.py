"""FedAvg among the widest tier of a nested run. The other clients only score."""

from collections.abc import Sequence

from strategies.base import Round
from strategies.heterofl import HeteroFl


class WideOnly(HeteroFl):
    unweighted = ()

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        return super().round(number, [name for name in cohort if self.width_of(name) == 1])
