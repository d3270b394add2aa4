"""What a strategy's round yields: a message for each of some clients, and the form of their replies."""

from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sarto_core.bundle import Bundle
from sarto_core.protocol.sums import Groups


@dataclass(frozen=True)
class Exchange:
    """Asks for each client's reply. Its result is the valid replies, by client, in name order."""

    payloads: Mapping[str, Bundle]
    """By client. Give several clients the same object, and it is encoded once."""
    expect: Mapping[str, Groups | Sequence[Groups]]
    """By client: an example with the names, shapes and types of its reply, or a list of such."""
    name: str = "train"
    """The solver's method that answers."""


@dataclass(frozen=True)
class Sum(Exchange):
    """Asks only for the sum of the replies, each weighted at its client. Its result is a `Total`."""

    expect: Mapping[str, Groups]
    unweighted: Collection[str] = ()
    """The groups in which every client has the weight 1, in place of its training rows."""


Round = Generator[Exchange, Any, None]
"""Yields each exchange of a round, and gets back its result."""
