"""The exchanges that a round yields, and the screening of untrusted replies to them."""

from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sarto_core.bundle import Bundle, is_finite
from sarto_core.names import name_some
from sarto_core.protocol.messages import MalformedMessage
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


def screen(reply: Bundle, expected: Groups | Sequence[Groups]) -> Bundle:
    """Return `reply` in the order of `expected`. Raise if it does not match, or is not finite."""
    if isinstance(expected, Sequence):
        expected = next((e for e in expected if e.keys() == reply.tensors.keys()), expected[0])
    found = {f"{g}/{name}": t for g, group in reply.tensors.items() for name, t in group.items()}
    wanted = {f"{g}/{name}": t for g, group in expected.items() for name, t in group.items()}
    if missing := wanted.keys() - found.keys():
        raise MalformedMessage(f"no tensor {name_some(sorted(missing), 3)}")
    if extra := found.keys() - wanted.keys():
        raise MalformedMessage(f"an unexpected tensor {name_some(sorted(extra), 3)[:200]}")
    for name, like in wanted.items():
        tensor = found[name]
        if tensor.shape != like.shape:
            raise MalformedMessage(
                f"{name} of shape {tuple(tensor.shape)}, not {tuple(like.shape)}"
            )
        if tensor.dtype != like.dtype:
            raise MalformedMessage(f"{name} of type {tensor.dtype}, not {like.dtype}")
        if not is_finite({name: tensor}):
            raise MalformedMessage(f"NaN or infinity in {name}")
    ordered = {g: {name: found[f"{g}/{name}"] for name in group} for g, group in expected.items()}
    return Bundle(ordered, reply.values)
