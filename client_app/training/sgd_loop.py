"""The one training loop. It steps one client's parameters, or a stack of several clients'."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from client_app.passes import Correction
from client_app.training.optimizers import Optimizer, clip_gradients

# Targets are classes or standardised, so a mean loss above this is an explosion not yet overflowed.
DIVERGED_LOSS = 1e9


@dataclass(frozen=True)
class SgdLoop:
    """The parameters, optimiser and gradient correction of one pass."""

    moving: Mapping[str, nn.Parameter]
    optimizer: Optimizer
    correction: Correction | None
    max_grad_norm: float | None

    def run(
        self, losses: Iterable[Tensor | None], record: Tensor, seconds: float | None = None
    ) -> int:
        """Take a step for each of `losses`, and count them. Nothing here waits for the device.

        `record` gets each step's mean loss. For a stack it has a column for each client, and each
        of `losses` is those clients' means. Otherwise each is the rows' own losses, or `None` where
        a private gradient is already in place.
        """
        stacked, correction = record.dim() > 1, self.correction
        correct = correction(self.moving, self.optimizer.plain_lr) if correction else None
        taken, stop = 0, time.monotonic() + (seconds or math.inf)
        for each in losses:
            if each is not None:
                loss = each if stacked else each.mean()
                if loss.requires_grad:  # all that the pass may move can be frozen
                    (loss.sum() if stacked else loss).backward()
                for parameter in self.moving.values():
                    if parameter.grad is not None and parameter.grad.is_sparse:
                        parameter.grad = parameter.grad.to_dense()
                record[taken] = loss.detach()
                clip_gradients(self.moving, self.max_grad_norm, stacked=stacked)
            if correct:  # after the noise, which would otherwise wipe it out
                correct()
            self.optimizer.step()
            taken += 1
            if time.monotonic() > stop:
                break
        return taken
