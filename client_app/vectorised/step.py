"""Hands a stack of passes to the training loop, and takes each client's result out again."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice, repeat

import numpy as np
import torch
from torch import Tensor, nn

from client_app.passes import GradientCorrection, Trained
from client_app.training.optimizers import Optimizer
from client_app.training.sgd_loop import DIVERGED_LOSS, SgdLoop
from client_app.vectorised.jobs import TrainingJob
from sarto_core.bundle import Weights
from sarto_core.devices import sent_to

Padded = tuple[Tensor, Tensor, Tensor]
"""Inputs, targets, and each row's share of its client's loss, which is 0 for padding."""


def train_vectorised(jobs: Sequence[TrainingJob]) -> dict[TrainingJob, Trained]:
    """Train several clients' passes as one, on their stacked weights.

    The longest passes lie first, so those that are still at work are always a stack's front.
    """
    jobs = sorted(jobs, key=lambda job: -job.steps)
    trainer, work, lr = jobs[0].trainer, jobs[0].work, jobs[0].lr
    train, device, moves = trainer.train, trainer.device, trainer.moving(work)
    weights = _stacked([job.work.start for job in jobs], trainer.initial, device)
    state = _stacked([job.work.optimizer or {} for job in jobs], work.optimizer or {}, device)
    corrections = [
        correction for job in jobs if isinstance(correction := job.work.correct, GradientCorrection)
    ]
    like = {name: trainer.initial[name] for name in moves if corrections}
    toward = _stacked([correction.tensors for correction in corrections], like, device)
    record, batches = torch.zeros(jobs[0].steps, len(jobs), device=device), _padded(jobs)
    done, states = 0, []
    for until in sorted({job.steps for job in jobs}):
        count = sum(job.steps >= until for job in jobs)
        front = _front(weights, count)
        moving = {name: nn.Parameter(front[name]) for name in moves}
        optimizer = Optimizer(train, lr, moving, _front(state, count), work.paces)
        gradient_correction = (
            GradientCorrection(_front(toward, count), corrections[0].strength)
            if corrections
            else None
        )
        losses = (_means(jobs[0], front | moving, batch) for batch in islice(batches, until - done))
        SgdLoop(moving, optimizer, gradient_correction, train.max_grad_norm).run(
            losses, record[done:until, :count]
        )
        done, state = until, optimizer.state(device)
        first = sum(job.steps > until for job in jobs)
        ended = {
            key: tensor[first:].clone() if tensor.dim() else tensor for key, tensor in state.items()
        }
        states.append((ended, count - first))
    return dict(zip(jobs, _results(jobs, weights, states[::-1], record), strict=True))


def _stacked(each: Sequence[Weights], like: Weights, device: torch.device) -> Weights:
    """A number with no dimension, such as Adam's count of steps, is the same for all."""
    stack = {}
    for name, kind in like.items():
        tensors = [weights[name] for weights in each]
        if not kind.dim():
            stack[name] = tensors[0]
        elif device.type == "cpu":
            stack[name] = torch.stack(tensors).detach().to(kind.dtype)
        else:
            stack[name] = torch.stack(
                [tensor.to(device, kind.dtype) for tensor in tensors]
            ).detach()
    return stack


def _front(stack: Weights, count: int) -> Weights:
    return {name: tensor[:count] if tensor.dim() else tensor for name, tensor in stack.items()}


def _padded(jobs: Sequence[TrainingJob]) -> Iterator[Padded]:
    trainer = jobs[0].trainer

    def pad(batches: Sequence[tuple[Tensor, Tensor]]) -> Padded:
        xs, ys = zip(*batches, strict=True)
        places, shares = _places(tuple(y.shape[0] for y in ys), trainer.device)
        return torch.cat(xs)[places], torch.cat(ys)[places], shares

    # Where every batch is all of a client's rows, their order changes nothing.
    if trainer.train.augment == "none" and all(job.width == len(job.rows) for job in jobs):
        yield from repeat(pad([trainer.loader.whole(job.rows) for job in jobs]))
    drawn = [trainer.loader.batches(job.rows, job.steps, job.seed) for job in jobs]
    while batches := [batch for batches in drawn if (batch := next(batches, None))]:
        yield pad(batches)


@lru_cache(maxsize=256)
def _places(sizes: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """A short batch is filled up with its own last row."""
    counts, columns = np.array(sizes)[:, None], np.arange(max(sizes))
    places = counts.cumsum(axis=0) - counts + np.minimum(columns, counts - 1)
    shares = ((columns < counts) / counts).astype(np.float32)
    return sent_to(device, torch.from_numpy(places)), sent_to(device, torch.from_numpy(shares))


def _means(job: TrainingJob, weights: Mapping[str, Tensor], batch: Padded) -> Tensor:
    count = len(next(iter(weights.values())))
    x, y, shares = batch if len(batch[0]) == count else (rows[:count] for rows in batch)
    with job.trainer.in_its_precision():
        for layer in job.trainer.stacked or ():
            x = layer(weights, x)
        each = job.trainer.task_loss(x.flatten(0, 1), y.flatten(0, 1))
    return (each.view_as(shares) * shares).sum(dim=1)


def _results(
    jobs: Sequence[TrainingJob],
    weights: Weights,
    states: Sequence[tuple[Weights, int]],
    record: Tensor,
) -> Iterator[Trained]:
    optimizers = [saved for state, count in states for saved in _unstacked(state, count)]
    totals, firsts = record.sum(dim=0).tolist(), record[0].tolist()
    each = zip(jobs, _unstacked(weights, len(jobs)), optimizers, totals, firsts, strict=True)
    for job, trained, state, total, first in each:
        mean, work = total / job.steps, job.work
        if trained is None or state is None or not abs(mean) < DIVERGED_LOSS:
            yield Trained(work.start, work.optimizer or {}, mean, first, job.steps, job.lr, True)
        else:
            yield Trained(trained, state, mean, first, job.steps, job.lr, False)


def _unstacked(stack: Weights, count: int) -> list[Weights | None]:
    """On the CPU. A client with a number that is not finite gets `None`."""
    # x·0 is 0 unless x is NaN or infinite.
    zeros = [(tensor * 0).flatten(1).sum(dim=1) for tensor in stack.values() if tensor.dim()]
    sound = (torch.stack(zeros).sum(dim=0) == 0).tolist() if zeros else [True] * count
    each = {
        n: tensor.cpu().unbind() if tensor.dim() else [tensor.cpu()] * count
        for n, tensor in stack.items()
    }
    return [
        {name: tensors[client] for name, tensors in each.items()} if sound[client] else None
        for client in range(count)
    ]
