"""How a solver describes one pass of training to the loop, and what it gets back."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from sarto_core.accounting import Spending
from sarto_core.bundle import Weights

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class Batch:
    """One minibatch, as a custom loss gets it."""

    x: Tensor
    y: Tensor
    task_loss: Callable[[Tensor, Tensor], Tensor]
    """From outputs and targets to each row's weighted cross-entropy, or squared error."""
    step: int = 0
    """Its place in the pass, from 0."""


Loss = Callable[["nn.Module", Batch], "Tensor"]
"""Gives a loss for each row or, except under DP-SGD, their mean."""

Correction = Callable[[Mapping[str, "nn.Parameter"], float | None], Callable[[], None]]
"""Makes the function that runs after each `backward` and before each step.

It is given the parameters that move and, where a step is exactly `p ← p − η·grad`, that η.
"""


@dataclass(frozen=True)
class Pass:
    """A request to train some weights on the client's rows."""

    start: Weights
    leaves: bool = False
    """The result is sent to the server. If such a pass diverges, the client sends no update."""
    correct: Correction | None = None
    optimizer: Weights | None = None
    """The state that an earlier pass ended with. Without it the optimiser starts afresh."""
    loss: Loss | None = None
    """In place of the task's own loss."""
    moves: Collection[str] | None = None
    """The parameters that train. The rest stay bit-identical."""
    rows: Tensor | None = None
    """Numbers of the training rows to use, in place of all."""
    epochs: int | None = None
    """In place of the run's `train.epochs` or `train.steps`."""
    stream: str | None = None
    """Names the random stream. By default all passes that leave share one, and the rest another."""
    steps: int | None = None
    """In place of any other count."""
    lr: float | None = None
    """In place of the round's rate."""
    seconds: float | None = None
    """It ends early, after the step in which this time runs out."""
    private_steps: int | None = None
    """The most steps that all of a round's passes that leave can take, if more than this one's."""
    reserved: tuple[Spending, ...] = ()
    """What the run spends on releases that are not passes. The noise leaves room for it."""
    batches: Sequence[Tensor] | None = None
    """Numbers of the training rows for each step, in place of drawn ones."""
    paces: Mapping[str, float] | None = None
    """Parameters whose rate is this many times the others'."""


@dataclass(frozen=True)
class Trained:
    """A pass that diverged gives back the weights and the optimiser state that it started with."""

    weights: Weights
    optimizer: Weights
    loss: float
    first_loss: float
    steps: int
    lr: float
    diverged: bool
    over_budget: bool = False
    """It did not train, because the client's privacy budget is spent."""


@dataclass(frozen=True)
class GradientCorrection:
    """Adds `strength·(p − tensors)` to each gradient or, without a strength, `tensors` themselves.

    Unlike any other correction it is plain data, so that several clients' can be stacked.
    """

    tensors: Weights
    strength: float | None = None

    def __call__(
        self, parameters: Mapping[str, nn.Parameter], plain_lr: float | None
    ) -> Callable[[], None]:
        import torch

        moving: list[Tensor] = [parameter.detach() for parameter in parameters.values()]
        given = [torch.empty_like(p).copy_(self.tensors[name]) for name, p in parameters.items()]
        if self.strength is not None and plain_lr is not None:
            return partial(torch._foreach_lerp_, moving, given, plain_lr * self.strength)

        def add_to_gradients() -> None:
            for parameter, tensor in zip(parameters.values(), given, strict=True):
                if parameter.grad is not None and self.strength is None:
                    parameter.grad.add_(tensor)
                elif parameter.grad is not None:
                    parameter.grad.add_(parameter.detach() - tensor, alpha=self.strength)

        return add_to_gradients


def pull(strength: float, anchor: Weights) -> Correction | None:
    """Return a correction that adds `strength·(p − anchor)` to each gradient, without building the
    penalty in autograd.
    """
    return GradientCorrection(anchor, strength) if strength else None  # the anchor may be infinite


def shift(offsets: Weights) -> Correction:
    """Return a correction that adds a constant to each gradient."""
    return GradientCorrection(offsets)
