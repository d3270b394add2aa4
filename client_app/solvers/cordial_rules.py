"""What a step of Cordial learning lowers: for any network, and for the paper's linear model."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from types import SimpleNamespace

import torch
from torch import Tensor, nn

from client_app.client import Client
from client_app.passes import Batch, Pass
from sarto_core.bundle import Bundle, Weights
from sarto_core.models.coordination import (
    ON_INPUTS,
    ON_OWN,
    WEIGHT,
    columns_of,
    coordinated,
    with_ones,
)

_OWN_DROPPED = float(os.environ.get("OD", 0.5))
_MEMORY = 0.7
"""What is left, after a round, of the earlier rounds' evidence on what to expect from the peers."""
_RIDGE = 1e-4
_DELAY, _OWN_STEP, _PEER_STEP = 10, (10, 0.6), (20, 0.7)
"""A step's size is `train.lr · a / (t + 10)^b`."""


@dataclass(frozen=True)
class Round:
    client: Client
    number: int
    rows: Tensor
    """Numbers of the training rows that the round uses."""
    peers: Tensor
    """For each of those, with NaN where one is absent."""
    steps: Sequence[Tensor]
    """Each batch, as places among those rows."""
    settings: SimpleNamespace


def deep(turn: Round, work: Pass, state: Bundle) -> Pass:
    """The loss with the peers plus the loss without, so that the model also answers alone."""
    client, device = turn.client, turn.client.trainer.device
    start = work.start if client.schema.classes else _expecting(turn, work.start, state)
    fixed = {name: start[name].to(device) for name in (ON_OWN, ON_INPUTS) if name in start}
    peers, sizes = turn.peers.to(device), torch.tensor(list(client.schema.peers.values()))
    owners = torch.repeat_interleave(sizes).to(device)

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        own, luck = model(batch.x).float(), torch.rand(len(batch.y), len(sizes) + 3, device=device)
        # Some rows lose peers, each at a rate of its own, so that any number can be absent later.
        gone = luck[:, owners] < luck[:, -1:] * (luck[:, -2:-1] < turn.settings.drop)
        present = peers[turn.steps[batch.step]].masked_fill(gone, torch.nan)
        # A classifier that knows its training rows by heart would leave Λ nothing to learn.
        seen = own * (luck[:, -3:-2] >= _OWN_DROPPED) if client.schema.classes else own
        if os.environ.get("DET"):
            seen = seen.detach()
        weights = fixed | {WEIGHT: model.get_parameter(WEIGHT)}
        joint = coordinated(weights, seen, present, batch.x if ON_INPUTS in fixed else None)
        return (batch.task_loss(own, batch.y) + batch.task_loss(joint, batch.y)) / 2

    return replace(work, start=start, loss=loss, paces={WEIGHT: turn.settings.pace})


def linear(turn: Round, work: Pass, state: Bundle) -> Pass:
    """Ŷ = MX + Λ(Z − CX). C enters Λ's gradient twice, so it is estimated on each half of the batch,
    and a row is left out of its own estimate. Inputs are whitened by preconditioning M's gradient."""
    client, device = turn.client, turn.client.trainer.device
    if "whitening" not in state.tensors:
        x = with_ones(client.trainer.inputs(client.rows.train.x).cpu()).double()
        inverse = torch.linalg.pinv(x.T @ x / len(x), rtol=_RIDGE, hermitian=True)
        state.tensors["whitening"] = {"inverse": inverse.float()}
    inverse = state.tensors["whitening"]["inverse"].to(device)
    peers, done = turn.peers.to(device), state.values.get("steps", 0)
    state.values["steps"] = done + len(turn.steps)

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        x, z, half = with_ones(batch.x), peers[turn.steps[batch.step]], -(-len(batch.y) // 2)
        first, second = innovations(x, z, inverse, half)
        weight = model.get_parameter(WEIGHT)
        # Its value is that with the first estimate, and Λ's gradient that with the second.
        news = first @ weight.detach().T + second @ (weight - weight.detach()).T
        return batch.task_loss(model(batch.x[:half]) + news, batch.y[:half])

    def scale(parameters: Mapping[str, nn.Parameter], plain_lr: float | None) -> Callable[[], None]:
        own, shift, weight = (parameters[name] for name in ("head.weight", "head.bias", WEIGHT))
        clock, half = count(done + _DELAY), client.schema.outputs / 2  # the paper's loss is ½‖e‖²

        def by_time() -> None:
            assert own.grad is not None and shift.grad is not None and weight.grad is not None
            t, gradient = next(clock), torch.cat([own.grad, shift.grad[:, None]], dim=1) @ inverse
            gradient *= half * _OWN_STEP[0] / t ** _OWN_STEP[1]
            own.grad.copy_(gradient[:, :-1])
            shift.grad.copy_(gradient[:, -1])
            weight.grad *= half * _PEER_STEP[0] / t ** _PEER_STEP[1]

        return by_time

    start = _expecting(turn, work.start, state)
    return replace(work, start=start, loss=loss, correct=scale, lr=client.config.train.lr)


def innovations(x: Tensor, z: Tensor, inverse: Tensor, half: int) -> tuple[Tensor, Tensor]:
    """Z − CX for the first `half` rows: with C from the others among them, and from the rest."""
    present, filled = z.isfinite().float(), z.nan_to_num(0)
    kernel = (x[:half] @ inverse @ x.T).fill_diagonal_(0)
    first = kernel[:, :half] @ filled[:half] / (present[:half].sum(0) - 1).clamp(min=1)
    second = kernel[:, half:] @ filled[half:] / present[half:].sum(0).clamp(min=1)
    return (z[:half] - first).nan_to_num(0), (z[:half] - second).nan_to_num(0)


def _expecting(turn: Round, weights: Weights, state: Bundle) -> Weights:
    """`weights`, with the least-squares fit of each peer's embedding to what the client knows."""
    trainer, x = turn.client.trainer, turn.client.rows.train.x[turn.rows.numpy()]
    name = ON_INPUTS if ON_INPUTS in weights else ON_OWN
    known = (
        trainer.inputs(x).cpu()
        if name == ON_INPUTS
        else torch.from_numpy(trainer.outputs(weights, x))
    )
    known, fits, sums = with_ones(known).double(), [], state.tensors.setdefault("sums", {})
    for seat, columns in enumerate(columns_of(turn.client.schema.peers).values()):
        z = turn.peers[:, columns].double()
        seen, z = known[present := z[:, 0].isfinite()], z[present]
        both = sums[str(seat)] = _MEMORY * sums.get(str(seat), 0) + seen.T @ torch.cat(
            [seen, z], dim=1
        )
        gram, cross = both.split([known.shape[1], z.shape[1]], dim=1)
        fits.append((torch.linalg.pinv(gram, rtol=_RIDGE, hermitian=True) @ cross).T)
    return weights | {name: torch.cat(fits).float()}
