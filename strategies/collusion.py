"""The attacks that need the honest clients' updates, which only a simulation's server can show."""

from collections.abc import Collection, Mapping

import torch

from sarto_core.bundle import Bundle


def collude(
    attack: str, hostile: Collection[str], sent: Mapping[str, Bundle], replies: Mapping[str, Bundle]
) -> dict[str, Bundle]:
    """`replies`, with each hostile client's update made from the honest ones.

    `ipm` (Xie, Koyejo and Gupta, 2020) is −2 × their mean, and `alie` (Baruch, Baruch and Goldberg,
    2019) their mean less 1.5 standard deviations.
    """
    honest = [name for name in replies if name not in hostile]
    forged = {name: reply.copy() for name, reply in replies.items()}
    if not honest:
        return forged

    def start(client: str, group: str, name: str) -> torch.Tensor | float:
        return sent[client].tensors.get(group, {}).get(name, 0.0)

    for group, tensors in replies[honest[0]].tensors.items():
        for name in (name for name, tensor in tensors.items() if tensor.is_floating_point()):
            updates = [replies[c].tensors[group][name] - start(c, group, name) for c in honest]
            spread, mean = torch.std_mean(torch.stack(updates), dim=0, correction=0)
            update = -2 * mean if attack == "ipm" else mean - 1.5 * spread
            for client in replies.keys() - honest:
                forged[client].tensors[group][name] = (
                    start(client, group, name) + update
                ).nan_to_num()
    return forged
