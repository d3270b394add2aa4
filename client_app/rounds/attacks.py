"""What a client that an experiment has made hostile does. It wraps any solver."""

from collections.abc import Mapping

from client_app.client import Client
from sarto_core.bundle import Bundle
from sarto_core.data.rows import Rows
from sarto_core.evaluation.selection import Gap
from sarto_core.protocol.messages import Request
from sarto_core.seeds import derive_seed, stream
from sarto_core.tasks import task_of


def is_attacker(client: Client, request: Request) -> bool:
    """Say whether the client attacks. A site that has not allowed attacks never does."""
    return client.config.attack.name != "none" and client.name in request.attackers


def poisoned_rows(client: Client) -> Rows:
    """Return the rows on which an attacker trains what it sends."""
    rows, random = client.rows.train, stream(client.config.seed, client.name, "poison")
    if client.config.attack.name not in ("label_poison", "replacement"):
        return rows
    return Rows(rows.x, task_of(client.schema).random_targets(rows.y, random))


def corrupt(client: Client, request: Request, received: Bundle, reply: Bundle) -> Bundle:
    """Apply the run's attack to a reply. The update of a tensor that was not received is itself."""
    import torch

    attack, corrupted = client.config.attack.name, reply.copy()
    starts = {
        (group, name): received.tensors.get(group, {}).get(name, 0.0)
        for group, tensors in reply.tensors.items()
        for name, tensor in tensors.items()
        if tensor.is_floating_point()
    }
    updates = {(g, name): reply.tensors[g][name] - start for (g, name), start in starts.items()}
    if attack == "random_update" and updates:
        seed = derive_seed(client.config.seed, client.name, request.round, "attack")
        random = torch.Generator().manual_seed(seed)
        size = torch.cat([update.flatten() for update in updates.values()]).square().mean().sqrt()
        updates = {
            key: size * torch.randn(update.shape, generator=random)
            for key, update in updates.items()
        }
    factor = {"replacement": request.cohort, "sign_flip": -1, "nan": torch.nan}.get(attack, 1)
    for (group, name), update in updates.items():
        tensor = starts[group, name] + factor * update
        corrupted.tensors[group][name] = tensor.to(reply.tensors[group][name].dtype)
    return corrupted


def lie(gaps: Mapping[str, Gap]) -> dict[str, Gap]:
    """Report an attacker's best models as its worst, so as to steer the others' choice."""
    return {name: gap.model_copy(update={"mean": -10 * gap.mean}) for name, gap in gaps.items()}
