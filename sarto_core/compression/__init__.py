"""Compresses what travels in the rounds, with error feedback in both directions.

Up, a client adds what it left out last time (Karimireddy et al., 2019):
    sent ← C(update + e),  e ← update + e − sent
Down, both sides keep a copy ŵ of the model w, and only its change travels (Gruntkowska et al., 2023):
    ŵ ← ŵ + C(w − ŵ)

Clients train from ŵ, and the server adds their updates to w. This package has what both sides use.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sarto_core.bundle import Bundle
from sarto_core.config.compression import Quantize
from sarto_core.protocol.sums import Groups, as_array, start_of

FIRST_COPY = Quantize(bits=8)
"""For a model that its receivers have no copy of."""
_FEWEST_NUMBERS = 1024

Arrays = dict[str, np.ndarray]
"""By `group/name`."""


def compressible(groups: Groups) -> Arrays:
    """Return the large weights. Biases and the statistics of norms are few, and must stay exact."""
    return {
        f"{group}/{name}": array
        for group, tensors in groups.items()
        for name, tensor in tensors.items()
        if tensor.ndim > 1 and tensor.itemsize == 4
        if (array := as_array(tensor)).dtype == np.float32 and array.size >= _FEWEST_NUMBERS
    }


def compressible_updates(terms: Groups, sent: Groups) -> Arrays:
    """Return those of a sum's terms that are updates of large weights in `sent`."""
    starts = compressible(sent)
    found = compressible(terms).items()
    return {key: term for key, term in found if start_of(term, starts.get(key)) is not None}


def with_tensors(bundle: Bundle, tensors: Mapping[str, Any]) -> Bundle:
    """Return a copy of `bundle` with other tensors at these `group/name` keys."""
    groups = {
        group: {name: tensors.get(f"{group}/{name}", tensor) for name, tensor in members.items()}
        for group, members in bundle.tensors.items()
    }
    return Bundle(groups, bundle.values)
