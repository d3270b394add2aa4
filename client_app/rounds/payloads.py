"""Adds the tensors that do not travel to what a solver gets, and takes them out of its reply.

These are frozen parameters and, under `model.local_batchnorm` (FedBN; Li et al., 2021), BatchNorm's.
"""

import math

from flwr.app import RecordDict

from client_app.client import Client
from sarto_core.bundle import Bundle
from sarto_core.errors import UserError
from sarto_core.names import name_some
from sarto_core.protocol.frozen import checksums, omit, restore, select
from sarto_core.protocol.messages import Request, read_payload
from sarto_core.protocol.sums import weigh


def with_frozen(client: Client, request: Request, payload: Bundle) -> Bundle:
    """Return the request's payload, with the frozen parameters from the client's own model."""
    if not request.frozen:
        return payload
    frozen = {name: client.initial[name] for name in request.frozen if name in client.initial}
    found = checksums(frozen)
    if different := [
        name
        for name, checksum in request.frozen.items()
        if not math.isclose(found.get(name, math.nan), checksum, rel_tol=1e-4, abs_tol=1e-4)
    ]:
        raise UserError(
            f"The frozen parameter {name_some(different, 3)} is not the same here as at the server. "
            "Frozen parameters are not sent: give both the same model code and file of weights."
        )
    return restore(payload, dict.fromkeys(payload.tensors, frozen))


def as_requested(
    client: Client, request: Request, content: RecordDict, reply: Bundle, sent: Bundle | None = None
) -> Bundle:
    """Return `reply` as it is sent: without frozen parameters and, for a `Sum`, weighted.

    `sent` is the payload of `content`, where that is compressed.
    """
    if request.weights is None and not request.frozen:
        return reply
    # Read again, because a solver may have changed what it received.
    sent = sent or read_payload(content, read_only=True)
    if request.weights is not None:
        masked = request.masking is not None
        return weigh(reply.tensors, sent.tensors, request.weights, request.frozen, masked=masked)
    return omit(reply, select(with_frozen(client, request, sent), request.frozen))


_KEPT = "local batchnorm"


def with_local_norms(client: Client, received: Bundle, state: Bundle) -> Bundle:
    """Put the client's own BatchNorm tensors into each model that it received."""
    if not client.config.model.local_batchnorm:
        return received
    names, start = _norms(client), client.own_start(client.initial)
    norms = {name: start[name] for name in start if name in names} | state.tensors.get(_KEPT, {})
    groups = {
        group: tensors | norms if tensors.keys() <= start.keys() else tensors
        for group, tensors in received.tensors.items()
    }
    return Bundle(groups, received.values)


def keep_local_norms(client: Client, reply: Bundle, state: Bundle) -> Bundle:
    """Move the BatchNorm tensors from a reply to the client's state."""
    if not client.config.model.local_batchnorm:
        return reply
    names, sent = _norms(client), Bundle(values=reply.values)
    for group, tensors in reply.tensors.items():
        sent.tensors[group] = {name: t for name, t in tensors.items() if name not in names}
        norms = {name: tensor for name, tensor in tensors.items() if name in names}
        state.tensors[_KEPT] = state.tensors.get(_KEPT, {}) | norms
    return sent


def _norms(client: Client) -> set[str]:
    from sarto_core.models.parts import batchnorm_tensors

    return batchnorm_tensors(client.trainer.model)
