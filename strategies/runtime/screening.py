"""Checks an untrusted reply against the tensors that were asked for."""

from collections.abc import Sequence

from sarto_core.bundle import Bundle, is_finite
from sarto_core.names import name_some
from sarto_core.protocol.messages import MalformedMessage
from sarto_core.protocol.sums import Groups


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
