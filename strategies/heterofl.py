"""HeteroFL (Diao, Ding and Tarokh, 2021). Its server is FjORD's, with a mean that ignores rows."""

from strategies.fjord import Fjord


class HeteroFl(Fjord):
    weighted = False
