"""Ditto (Li, Hu, Beirami and Smith, 2021)."""

from strategies.fedavg import FedAvg


class Ditto(FedAvg):
    """The server's half is FedAvg, bit for bit: personal models never leave their clients."""
