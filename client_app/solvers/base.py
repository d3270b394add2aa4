"""What a solver is: a client's half of an algorithm, as generators of passes."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from types import SimpleNamespace
from typing import ClassVar

from client_app.client import Client
from client_app.passes import Pass, Trained
from sarto_core.bundle import Bundle, Weights

Work = Generator[Pass, Trained, Bundle]
"""Yields each pass, gets back its result, and returns the reply."""


class Solver(ABC):
    """A solver is built afresh for each message. It remembers only what it puts in `state`."""

    exchanges: ClassVar[tuple[str, ...]] = ("train",)
    """The methods that the strategy may name. Each has the signature of `train`."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.settings = SimpleNamespace(**client.config.algorithm.settings)
        self.round = 0
        """While it trains: the round's number, from 1."""
        self.numbers: dict[str, float] = {}
        """Put numbers here, and the history has their means over the clients."""

    @abstractmethod
    def train(self, received: Bundle, state: Bundle) -> Work: ...

    @abstractmethod
    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        """The models from which validation rows pick the `federated` one; without any, the first.

        `received` is what the strategy's `deliver` gave. The client may never have trained.
        """

    def offers(self, received: Bundle, state: Bundle, variant: str) -> list[Weights]:
        """What an earlier client may take after a later batch. `variant` is the one that it chose."""
        candidates = self.candidates(received, state)
        return [candidates[variant]] if variant in candidates else list(candidates.values())
