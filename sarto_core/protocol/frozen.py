"""Leaves frozen parameters out of messages. An empty tensor marks the place of each."""

from collections.abc import Collection, Mapping
from typing import Any

from sarto_core.bundle import Bundle, Weights


def find_known(payload: Bundle, known: Weights) -> list[str]:
    """Return the names in `known` that `payload` holds with those values, wherever it has them."""
    found = []
    for name, tensor in known.items():
        copies = [group[name] for group in payload.tensors.values() if name in group]
        if copies and all(_same(tensor, copy) for copy in copies):
            found.append(name)
    return found


def omit(payload: Bundle, known: Mapping[str, Weights]) -> Bundle:
    """Return `payload` without the tensors that equal those `known` to its receiver, by group."""
    slim = Bundle(dict(payload.tensors), payload.values)
    for group in known.keys() & payload.tensors.keys():
        tensors = payload.tensors[group]
        slim.tensors[group] = tensors | {
            name: held.new_empty(0)
            for name, held in known[group].items()
            if name in tensors and _same(held, tensors[name])
        }
    return slim


def restore(payload: Bundle, known: Mapping[str, Weights]) -> Bundle:
    """Return `payload` with the tensors that `omit` left out."""
    whole = Bundle(dict(payload.tensors), payload.values)
    for group in known.keys() & payload.tensors.keys():
        tensors = payload.tensors[group]
        missing = {n: t for n, t in known[group].items() if n in tensors and not tensors[n].nbytes}
        whole.tensors[group] = tensors | missing
    return whole


def select(payload: Bundle, names: Collection[str]) -> dict[str, Weights]:
    """Return the tensors with these names, by group."""
    return {g: {n: t[n] for n in names if n in t} for g, t in payload.tensors.items()}


def checksums(weights: Weights) -> dict[str, float]:
    """Return a number for each tensor, by which two machines can tell that their copies differ."""
    return {
        name: tensor.flatten()[:: 1 + tensor.numel() // 256].double().sum().item()
        for name, tensor in weights.items()
    }


def _same(known: Any, tensor: Any) -> bool:
    return tensor is known or (tensor.dtype is known.dtype and known.equal(tensor))
