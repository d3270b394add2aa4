"""What both sides know of differential privacy: a client's account of it."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field

from sarto_core.config.fields import StrictModel

Epsilon = Annotated[float, Field(ge=0, le=1e12)]


class Spent(StrictModel):
    """The privacy that a client has spent."""

    epsilon: Epsilon
    """Of all the runs that the client's ledger knows."""
    epsilon_of_run: Epsilon
    epsilon_colluding: Epsilon | None = None
    """If the client has shared its noise: `epsilon`, should all others collude with the server."""
    delta: Annotated[float, Field(gt=0, lt=1)]
    noise: Epsilon | None
    steps: Annotated[int, Field(ge=0)]


def coverage(clients: Iterable[Mapping[str, Any]]) -> str:
    """Say what ε covers, given the clients' entries in a run's results."""
    if all(client["chosen"] is None for client in clients):
        return (
            "ε covers each row, in all that the sites sent, so their row counts are approximate. "
            "Each site has its scores and its final model in its own report."
        )
    return (
        "ε covers each training row, in everything trained on it that left the client. It does not "
        "cover the scores and the choice of models shown here, or a simulation's exact row counts."
    )
