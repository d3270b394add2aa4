"""What a step of Cordial learning lowers: for any network, and for the paper's linear model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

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

_MEMORY = 0.7
"""What is left, after a round, of the earlier rounds' evidence on what to expect from the peers."""
_RIDGE = 1e-4
_DELAY, _OWN_STEP, _PEER_STEP = 10, (10, 0.6), (20, 0.7)
"""A step's size is the round's rate times `a / (t + 10)^b`."""


@dataclass(frozen=True)
class RoundData:
    """The rows, the peers' embeddings and the minibatches of one round."""

    client: Client
    rows: Tensor
    """Numbers of the training rows that the round uses."""
    peers: Tensor
    """For each of those, with NaN where one is absent."""
    steps: Sequence[Tensor]
    """Each batch, as places among those rows."""
    settings: SimpleNamespace


def deep(data: RoundData, work: Pass, state: Bundle) -> Pass:
    """Describe a pass on the loss with the peers plus that without, so the model also answers alone."""
    client, device = data.client, data.client.trainer.device
    start = work.start if client.schema.classes else _expecting(data, work.start, state)
    fixed = {name: start[name].to(device) for name in (ON_OWN, ON_INPUTS) if name in start}
    peers, sizes = data.peers.to(device), torch.tensor(list(client.schema.peers.values()))
    owners = torch.repeat_interleave(sizes).to(device)
    squares = [part.square().nanmean() for part in peers.split(sizes.tolist(), dim=1)]
    spreads = torch.stack(squares).sqrt()[owners]

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        outputs, draws = (
            model(batch.x).float(),
            torch.rand(len(batch.y), len(sizes) + 2, device=device),
        )
        # Some rows lose peers, each at a rate of its own, so that any number can be absent later.
        gone = draws[:, owners] < draws[:, -1:] * (draws[:, -2:-1] < data.settings.drop)
        seen, present = outputs, peers[data.steps[batch.step]].masked_fill(gone, torch.nan)
        if noise := data.settings.noise:
            # A network that knows its training rows by heart would leave Λ nothing to learn.
            seen = outputs + noise * outputs.square().mean().add(1e-12).sqrt() * torch.randn_like(
                outputs
            )
            present = present + noise * spreads * torch.randn_like(present)
        weights = fixed | {WEIGHT: model.get_parameter(WEIGHT)}
        joint = coordinated(weights, seen, present, batch.x if ON_INPUTS in fixed else None)
        return (batch.task_loss(outputs, batch.y) + batch.task_loss(joint, batch.y)) / 2

    batches, paces = [data.rows[step] for step in data.steps], {WEIGHT: data.settings.pace}
    return replace(work, start=start, loss=loss, batches=batches, paces=paces)


def linear(data: RoundData, work: Pass, state: Bundle) -> Pass:
    """Describe a pass of the paper's linear variant.

    Ŷ = MX + Λ(Z − CX). C enters Λ's gradient twice, so it is estimated on each half of the batch,
    and a row is left out of its own estimate. Inputs are whitened by preconditioning M's gradient.
    """
    client, device = data.client, data.client.trainer.device
    if "whitening" not in state.tensors:
        x = with_ones(client.trainer.inputs(client.rows.train.x).cpu()).double()
        inverse = torch.linalg.pinv(x.T @ x / len(x), rtol=_RIDGE, hermitian=True)
        state.tensors["whitening"] = {"inverse": inverse.float()}
    inverse = state.tensors["whitening"]["inverse"].to(device)
    done = state.values.get("steps", 0)
    state.values["steps"] = done + len(data.steps)
    firsts, seconds = zip(*(step.tensor_split(2) for step in data.steps), strict=True)
    x = with_ones(client.trainer.inputs(client.rows.train.x[data.rows.numpy()]))
    first, second = innovations(x, data.peers.to(device), inverse, firsts, seconds)
    x = x[pad_sequence(list(firsts), True)]
    t = _DELAY + done + torch.arange(len(x), device=device)[:, None, None]
    own_size, peer_size = (a / t**b for a, b in (_OWN_STEP, _PEER_STEP))
    # No weight enters these, so they are made for all steps at once.
    terms = torch.cat([x, first], dim=2)
    slopes = torch.cat([own_size * x @ inverse, peer_size * second], dim=2)
    head, shift, weight = map(
        client.trainer.model.get_parameter, ("head.weight", "head.bias", WEIGHT)
    )

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        """Its value is the squared error, and its gradient the paper's update."""
        rows, weights = len(batch.y), torch.cat([head, shift[:, None], weight], dim=1)
        errors = terms[batch.step, :rows] @ weights.detach().T - batch.y.view(rows, -1)
        update = errors.T @ slopes[batch.step, :rows] / rows
        return (update * (weights - weights.detach())).sum() + errors.square().mean()

    start, batches = _expecting(data, work.start, state), [data.rows[step] for step in firsts]
    return replace(work, start=start, loss=loss, batches=batches)


def innovations(
    x: Tensor, z: Tensor, inverse: Tensor, firsts: Sequence[Tensor], seconds: Sequence[Tensor]
) -> Tensor:
    """Return Z − CX for each batch of `firsts`: with C from its other rows, and from `seconds`."""
    x, z = functional.pad(x, (0, 0, 0, 1)), functional.pad(z, (0, 0, 0, 1), value=torch.nan)
    one, two = (pad_sequence(list(half), True, -1) for half in (firsts, seconds))
    white, current, other = x[one] @ inverse, z[one], z[two]
    itself = (white * x[one]).sum(dim=2, keepdim=True) * current
    first = white @ (x[one].mT @ current.nan_to_num(0)) - itself
    second = white @ (x[two].mT @ other.nan_to_num(0))
    first /= (current.isfinite().sum(dim=1, keepdim=True) - 1).clamp(min=1)
    second /= other.isfinite().sum(dim=1, keepdim=True).clamp(min=1)
    return (current - torch.stack([first, second])).nan_to_num(0)


def _expecting(data: RoundData, weights: Weights, state: Bundle) -> Weights:
    """`weights`, with the least-squares fit of each peer's embedding to what the client knows."""
    trainer, x = data.client.trainer, data.client.rows.train.x[data.rows.numpy()]
    name = ON_INPUTS if ON_INPUTS in weights else ON_OWN
    known = (
        trainer.inputs(x).cpu()
        if name == ON_INPUTS
        else torch.from_numpy(trainer.outputs(weights, x))
    )
    known, fits, sums = with_ones(known).double(), [], state.tensors.setdefault("sums", {})
    for slot, columns in enumerate(columns_of(data.client.schema.peers).values()):
        z = data.peers[:, columns].double()
        seen, z = known[present := z[:, 0].isfinite()], z[present]
        both = sums[str(slot)] = _MEMORY * sums.get(str(slot), 0) + seen.T @ torch.cat(
            [seen, z], dim=1
        )
        gram, cross = both.split([known.shape[1], z.shape[1]], dim=1)
        fits.append((torch.linalg.pinv(gram, rtol=_RIDGE, hermitian=True) @ cross).T)
    return weights | {name: torch.cat(fits).float()}
