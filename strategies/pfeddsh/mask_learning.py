"""How a batch learns its mask. A channel's gate is sigmoid(γz), and γ rises until it is 0 or 1."""

import math

import torch
from torch import Tensor

_FIRST_SHARPNESS, _LAST_SHARPNESS = 30.0, 400.0
_STEP = 0.01
_CLAIMED_START = 0.1
"""A channel that an earlier batch trained begins open, and a free one half open."""


def soft_rounds(rounds: int) -> int:
    """Return the number of rounds in which gates are soft: all but the last fifth."""
    return rounds - math.ceil(rounds / 5)


def first_logits(claimed: Tensor, claim: float | str, random: torch.Generator) -> Tensor:
    """Draw the logits that a new wave's gates start from."""
    noise = _STEP * torch.randn(len(claimed), generator=random)
    return _penalised(torch.where(claimed, _CLAIMED_START, noise), claimed, claim)


def gates_at(logits: Tensor, number: int, rounds: int) -> Tensor:
    """Return the gates in round `number`."""
    if number > soft_rounds(rounds):
        return mask_of(logits).float()
    rise = (number - 1) / max(1, soft_rounds(rounds) - 1)
    return torch.sigmoid(logits * _FIRST_SHARPNESS * (_LAST_SHARPNESS / _FIRST_SHARPNESS) ** rise)


def mask_of(logits: Tensor) -> Tensor:
    """Return which channels are open. A layer always keeps one."""
    return (logits > 0) | (torch.arange(len(logits)) == logits.argmax())


def stepped(
    logits: Tensor, gradient: Tensor, claimed: Tensor, claim: float | str, price: float = 0
) -> Tensor:
    """Return the logits after one step. With `claim` at auto, claiming a whole layer costs `price`.

    The gates' gradient goes straight to the logits: through a steep sigmoid it would vanish.
    """
    if claim == "auto":
        gradient = gradient + price / len(logits) * ~claimed
    direction = (gradient / gradient.square().mean().sqrt()).nan_to_num(0, 0, 0)
    return _penalised(logits - _STEP * direction, claimed, claim)


def _penalised(logits: Tensor, claimed: Tensor, claim: float | str) -> Tensor:
    """The penalty on free channels is the one at which `claim` of them stay open."""
    free = logits[~claimed].sort(descending=True).values
    if isinstance(claim, str) or not len(free):
        return logits
    count = math.ceil(round(claim * len(free), 9))
    edge = (free[count - 1] + free[count]) / 2 if count < len(free) else free[-1] - _CLAIMED_START
    return torch.where(claimed, logits, logits - edge)
