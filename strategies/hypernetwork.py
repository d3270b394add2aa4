"""The hypernetwork θ = W·h(e) + b, whose trunk h gives a few numbers of norm 1.

Its tensors are three groups of a strategy's state. It computes on one thread, so that every engine
gets the same bits.
"""

import logging
import math
import os
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from sarto_core.bundle import Weights
from sarto_core.devices import computing
from sarto_core.errors import UserError

log = logging.getLogger("sarto")
EMBEDDING = 32
_HIDDEN = 64
_COPIES = 4
"""The live one, the next, the last checkpoint's, and its bytes on their way to the disk."""
_TRUNK_RATE = 0.1


def check_memory(parameters: Weights, rank: int) -> None:
    """Raise `UserError` if a hypernetwork for these parameters would not fit in memory."""
    size = sum(tensor.nbytes for tensor in parameters.values()) * _COPIES
    needed, memory = size * (rank + 1), os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory / 2:
        fits = memory // (2 * size) - 1
        fix = f"Set algorithm.rank={fits} or less" if fits > 0 else "Choose a smaller model"
        raise UserError(
            f"The hypernetwork would need about {needed / 1e9:.1f} GB, which is more than half of "
            f"this server's {memory / 1e9:.1f} GB. {fix}."
        )
    log.info("The hypernetwork needs about %d MB", math.ceil(needed / 1e6))


class Hypernetwork:
    """A hypernetwork whose tensors live in a strategy's state."""

    def __init__(self, groups: dict[str, Weights]) -> None:
        self._groups = groups

    def build(self, parameters: Weights, rank: int, seed: int) -> None:
        """Initialise it so that it gives `parameters` for any embedding."""
        check_memory(parameters, rank)
        random = torch.Generator().manual_seed(seed)
        self._groups["bias"] = parameters
        self._groups["basis"] = {
            f"{n} rows": t.new_zeros(rank, t.numel()) for n, t in parameters.items()
        }
        self._groups["trunk"] = {
            "first": torch.randn(_HIDDEN, EMBEDDING, generator=random),
            "second": torch.randn(rank, _HIDDEN, generator=random) / _HIDDEN**0.5,
        }

    @computing(1)
    def generate(self, embedding: Tensor) -> Weights:
        """Return the parameters for one embedding."""
        h, basis = _trunk(self._groups["trunk"], embedding), self._groups["basis"]
        return {
            n: b + (h @ basis[f"{n} rows"]).view(b.shape) for n, b in self._groups["bias"].items()
        }

    @computing(1)
    def pull_back(
        self,
        embeddings: Tensor,
        changes: Sequence[Weights],
        shares: Tensor,
        rate: float,
        *,
        free: Mapping[str, Tensor] | None = None,
    ) -> Tensor:
        """Move each client's θ toward its change, and give the step for each embedding.

        W takes `rate` of the largest step that cannot overshoot. b takes the mean of what is left,
        so the clients' mean moves as in FedAvg. With `free`, only those entries move, and h stays.
        """
        trunk = {name: t.detach().requires_grad_() for name, t in self._groups["trunk"].items()}
        embeddings = embeddings.detach().requires_grad_()
        codes = _trunk(trunk, embeddings)
        h, toward = codes.detach(), torch.zeros_like(codes)
        to_basis = rate * h.T / torch.linalg.matrix_norm(h, 2).square().clamp(min=1)
        to_bias = shares - shares @ h @ to_basis
        bias, basis = {}, {}
        for name, b in self._groups["bias"].items():
            rows, change = (
                self._groups["basis"][f"{name} rows"],
                torch.stack([c[name] for c in changes]),
            )
            change = change * free[name] if free and name in free else change
            change = change.reshape(len(changes), -1)
            toward += change @ rows.T
            basis[f"{name} rows"] = torch.addmm(rows, to_basis, change).nan_to_num_()
            bias[name] = (b + (to_bias @ change).view(b.shape)).nan_to_num_()
        toward = toward.nan_to_num(0, 0, 0)
        codes.backward(_TRUNK_RATE * toward / toward.norm(dim=1, keepdim=True).clamp(min=1))
        self._groups |= {"bias": bias, "basis": basis}
        if free is None:
            self._groups["trunk"] = {n: (t + _grad(t) / len(h)).detach() for n, t in trunk.items()}
        return _grad(embeddings) / EMBEDDING

    def clear(self, entries: Mapping[str, Tensor]) -> None:
        """Make these entries zero, for every embedding."""
        bias, basis = dict(self._groups["bias"]), dict(self._groups["basis"])
        for name, mask in entries.items():
            basis[f"{name} rows"] = basis[f"{name} rows"] * ~mask.expand_as(bias[name]).flatten()
            bias[name] = bias[name] * ~mask
        self._groups |= {"bias": bias, "basis": basis}


def _trunk(trunk: Weights, embeddings: Tensor) -> Tensor:
    return functional.normalize((embeddings @ trunk["first"].T).tanh() @ trunk["second"].T, dim=-1)


def _grad(tensor: Tensor) -> Tensor:
    assert tensor.grad is not None
    return tensor.grad.nan_to_num(0, 0, 0)
