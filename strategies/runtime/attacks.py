"""The server's part in a simulated attack: who the attackers are, and how they collude."""

from collections.abc import Collection, Mapping, Sequence

import torch

from sarto_core.bundle import Bundle
from sarto_core.config import Config
from sarto_core.config.defences import AttackSettings
from sarto_core.errors import UserError
from sarto_core.seeds import stream


def attackers(config: Config, clients: Sequence[str]) -> list[str]:
    """Draw the attackers, in the order of `clients`. A larger fraction keeps a smaller one's."""
    if not isinstance(config.attack, AttackSettings):
        return []
    fraction = config.attack.fraction
    count = int(fraction * len(clients) + 0.5)
    if fraction and not 0 < count < len(clients):
        raise UserError(
            f"attack.fraction={fraction:g} makes {count} of the {len(clients)} clients hostile. "
            "Choose a fraction that leaves some of each kind."
        )
    drawn = stream(config.seed, "attackers").permutation(len(clients))[:count]
    return [clients[index] for index in sorted(drawn)]


def collude(
    attack: str,
    attacking: Collection[str],
    sent: Mapping[str, Bundle],
    replies: Mapping[str, Bundle],
) -> dict[str, Bundle]:
    """Return `replies` with each attacker's update made from the honest ones.

    `ipm` (Xie, Koyejo and Gupta, 2020) is −2 × their mean, and `alie` (Baruch, Baruch and Goldberg,
    2019) their mean less 1.5 standard deviations.
    """
    forged = {name: reply.copy() for name, reply in replies.items()}
    # Clients may train different models, or different parts of one. Like is set beside like.
    holders: dict[tuple[str, str, torch.Size], list[str]] = {}
    for client, reply in replies.items():
        for group, tensors in reply.tensors.items():
            for name, tensor in tensors.items():
                if tensor.is_floating_point():
                    holders.setdefault((group, name, tensor.shape), []).append(client)
    for (group, name, _), clients in holders.items():
        starts = {c: sent[c].tensors.get(group, {}).get(name, 0.0) for c in clients}
        honest = [
            replies[c].tensors[group][name] - starts[c] for c in clients if c not in attacking
        ]
        if honest:
            spread, mean = torch.std_mean(torch.stack(honest), dim=0, correction=0)
            update = -2 * mean if attack == "ipm" else mean - 1.5 * spread
            for client in set(clients) & set(attacking):
                forged[client].tensors[group][name] = (starts[client] + update).nan_to_num()
    return forged
