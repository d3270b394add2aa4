"""`model.local_batchnorm` (FedBN; Li et al., 2021), around any solver.

The server's models have no BatchNorm tensors. A client puts its own into each model that it
receives, and takes them out of what it sends.
"""

from client_app.client import Client
from sarto_core.bundle import Bundle
from sarto_core.models.parts import batchnorm_tensors

_KEPT = "local batchnorm"


def with_local_norms(client: Client, received: Bundle, state: Bundle) -> Bundle:
    if not client.config.model.local_batchnorm:
        return received
    names, start = batchnorm_tensors(client.trainer.model), client.own_start(client.initial)
    own = {name: start[name] for name in start if name in names} | state.tensors.get(_KEPT, {})
    groups = {
        group: tensors | own if tensors.keys() <= start.keys() else tensors
        for group, tensors in received.tensors.items()
    }
    return Bundle(groups, received.values)


def keep_local_norms(client: Client, reply: Bundle, state: Bundle) -> Bundle:
    if not client.config.model.local_batchnorm:
        return reply
    names, sent = batchnorm_tensors(client.trainer.model), Bundle(values=reply.values)
    for group, tensors in reply.tensors.items():
        sent.tensors[group] = {name: t for name, t in tensors.items() if name not in names}
        own = {name: tensor for name, tensor in tensors.items() if name in names}
        state.tensors[_KEPT] = state.tensors.get(_KEPT, {}) | own
    return sent
