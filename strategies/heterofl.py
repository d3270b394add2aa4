"""HeteroFL (Diao, Ding and Tarokh, 2021). Its server is FjORD's, with a mean that ignores rows."""

from sarto_core.bundle import Bundle, Weights
from sarto_core.methods.widths import WEIGHTS, statistics_at
from strategies.fjord import Fjord


class HeteroFl(Fjord):
    """Averages slices as FjORD does, but with equal weights."""

    unweighted = (WEIGHTS,)

    def trained_by(self, client: str, sent: Bundle) -> dict[str, Weights]:
        groups = WEIGHTS, statistics_at(self.width_of(client))
        return {group: sent.tensors[group] for group in groups}
