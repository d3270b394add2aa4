"""Compiles loops with Numba. A machine does so once, in some ten seconds."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(function: Callable, *, checked: bool = True) -> Callable[..., Any]:
    """Compile a function. It checks its indices, since trees come from another party."""
    try:
        return njit(function, cache=True, boundscheck=checked)
    except RuntimeError:  # neither the package nor the user's cache can be written
        return njit(function, boundscheck=checked)


def unchecked(function: Callable) -> Callable[..., Any]:
    """Compile an innermost loop, whose caller has checked all its indices."""
    return compiled(function, checked=False)
