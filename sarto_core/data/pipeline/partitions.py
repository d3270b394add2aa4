"""The synthetic partitions, and the grouping of rows by their owners."""

from typing import assert_never

import numpy as np

from sarto_core.config import data as settings
from sarto_core.errors import UserError
from sarto_core.names import in_name_order
from sarto_core.seeds import stream

SyntheticPartition = (
    settings.Iid | settings.Dirichlet | settings.Classes | settings.Quantity | settings.Rotation
)
_FEWEST_ROWS = 10


def partition_labels(
    labels: np.ndarray, partition: SyntheticPartition, seed: int
) -> dict[str, np.ndarray]:
    """Return row numbers for each client: disjoint, none empty, and together all the rows."""
    clients = partition.clients
    if clients > len(labels):
        raise UserError(
            f"partition.clients={clients} is more than the {len(labels)} rows. "
            "Ask for fewer clients, or raise data.limit."
        )
    random = stream(seed, "partition")
    shuffled = random.permutation(len(labels))
    by_class = [shuffled[labels[shuffled] == label] for label in np.unique(labels)]
    match partition:
        case settings.Iid() | settings.Rotation():
            parts = np.array_split(shuffled, clients)
        case settings.Quantity(alpha=alpha):
            parts = _top_up(_cut(shuffled, random.dirichlet([alpha] * clients)))
        case settings.Dirichlet(alpha=alpha):
            pieces = [_cut(rows, random.dirichlet([alpha] * clients)) for rows in by_class]
            parts = _top_up([np.concatenate(part) for part in zip(*pieces, strict=True)])
        case settings.Classes():
            parts = _few_classes(by_class, partition, random)
        case _:
            assert_never(partition)
    return {str(number): np.sort(rows) for number, rows in enumerate(parts)}


def by_owner(owners: np.ndarray, clients: int | None, seed: int) -> dict[str, np.ndarray]:
    """Return row numbers for each owner, or for a seeded sample of `clients` owners."""
    numbers: dict[str, int] = {}
    codes = np.fromiter((numbers.setdefault(name, len(numbers)) for name in owners.tolist()), int)
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    parts = dict(zip(map(str, numbers), rows, strict=False))
    return {name: parts[name] for name in sample_clients(list(parts), clients, seed)}


def sample_clients(names: list[str], clients: int | None, seed: int) -> list[str]:
    """Return all the names in order, or a seeded sample of `clients` of them."""
    ordered = in_name_order(names)
    if clients is None:
        return ordered
    if clients > len(ordered):
        raise UserError(
            f"partition.clients={clients}, but the data has only {len(ordered)} clients. "
            "Ask for fewer, or leave it out to take them all."
        )
    kept = stream(seed, "clients").permutation(len(ordered))[:clients]
    return [ordered[index] for index in sorted(kept)]


def keep_groups_whole(parts: dict[str, np.ndarray], groups: np.ndarray) -> dict[str, np.ndarray]:
    """Move each group to the client of its first row, so that none trains on another's test group."""
    places = np.concatenate(list(parts.values()))
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts.values()])
    order = np.argsort(places)
    places, owners = places[order], owners[order]
    _, first, inverse = np.unique(groups[places], return_index=True, return_inverse=True)
    return {name: places[owners[first][inverse] == number] for number, name in enumerate(parts)}


def _cut(rows: np.ndarray, shares: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, np.rint(np.cumsum(shares)[:-1] * len(rows)).astype(int))


def _top_up(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Fill the smallest clients from the largest. Drawing again until none is empty may not end."""
    sizes = np.array([len(part) for part in parts])
    fewest = int(np.clip(sizes.sum() // (2 * len(parts)), 1, _FEWEST_ROWS))
    for needy in np.flatnonzero(sizes < fewest):
        while sizes[needy] < fewest:
            donor = int(sizes.argmax())
            moved = min(fewest - sizes[needy], sizes[donor] - fewest)
            parts[needy] = np.concatenate([parts[needy], parts[donor][-moved:]])
            parts[donor] = parts[donor][:-moved]
            sizes[needy] += moved
            sizes[donor] -= moved
    return parts


def _few_classes(
    by_class: list[np.ndarray], partition: settings.Classes, random: np.random.Generator
) -> list[np.ndarray]:
    clients, each, classes = partition.clients, partition.per_client, len(by_class)
    if not -(-classes // clients) <= each <= classes:
        raise UserError(
            f"partition.per_client={each} cannot give {classes} classes to {clients} clients. "
            f"Choose from {-(-classes // clients)} to {classes}."
        )
    holders: list[list[int]] = [[] for _ in by_class]
    for client in range(clients):
        # The least-held classes first, so that all are held about equally often.
        held = [len(members) for members in holders] + random.random(classes)
        for label in np.argsort(held)[:each]:
            holders[label].append(client)
    parts: list[list[np.ndarray]] = [[] for _ in range(clients)]
    for rows, members in zip(by_class, holders, strict=True):
        if len(rows) < len(members):
            raise UserError(
                f"partition=classes: a class of {len(rows)} rows cannot go to {len(members)} clients. "
                "Lower partition.clients or partition.per_client."
            )
        for client, piece in zip(members, np.array_split(rows, len(members)), strict=True):
            parts[client].append(piece)
    return [np.concatenate(pieces) for pieces in parts]
