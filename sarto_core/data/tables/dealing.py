"""Which of a table's rows a client has, and which of those it holds out."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import Natural, PartitionFile, Rotation
from sarto_core.data import partitions
from sarto_core.data.partition_file import read_partition
from sarto_core.data.splits import TEST, TRAIN, VAL, assign_splits
from sarto_core.data.tables.aligning import align
from sarto_core.data.tables.columns import Column
from sarto_core.data.tables.description import MOST_NUMBERED_CLASSES
from sarto_core.data.tables.encoding import is_filled
from sarto_core.data.tables.keys import Secret
from sarto_core.data.tables.spelling import label_key
from sarto_core.data.tables.table import Table
from sarto_core.errors import UserError
from sarto_core.names import printable
from sarto_core.seeds import stream

MOST_CLIENTS = 100_000
_QUANTILES = 10


@dataclass(frozen=True)
class Share:
    table: Table
    places: np.ndarray
    """The client's rows that have a target, as places in the table."""
    sides: np.ndarray
    unlabelled: int
    warnings: list[str]
    hashes: np.ndarray | None = None
    cuts: str | None = None


def share_of(
    table: Table,
    places: np.ndarray,
    client: str,
    config: Config,
    listed: np.ndarray | None = None,
    secret: Secret | None = None,
) -> Share:
    """`listed` has the sides that a partition file gives."""
    split, target = config.split, table.roles["target"]
    labelled = is_filled(target.take(places))
    if table.keys:
        if not isinstance(config.partition, Natural):
            raise UserError("Rows with a data.key are each client's own. Leave partition out.")
        places, sides, hashes, cuts = align(table, places[labelled], config, secret or Secret())
        return Share(table, places, sides, int((~labelled).sum()), [], hashes, cuts)
    # At random, a row without a target keeps its turn, so that filling it in moves no other row.
    counted = np.full(len(places), True) if split.by == "random" else labelled.copy()
    sides = np.full(len(places), TRAIN, dtype=np.int8) if listed is None else listed.copy()
    if listed is not None:
        counted &= (listed == TRAIN) & (VAL not in listed)
        split = split.model_copy(update={"test": 0.0})
    own = {
        role: table.roles[role].take(places[counted])
        for role in ("moment", "group")
        if role in table.roles
    }
    for role, column in own.items():
        if (blank := ~is_filled(column) & labelled[counted]).any():
            key = "split.by" if role == "moment" else "split.group"
            raise column.complain(blank, f"is missing, and {key} needs it. Fill it in")
    sides[counted] = assign_splits(
        int(counted.sum()),
        split,
        config.seed,
        client,
        dates=own["moment"].values if "moment" in own else None,
        groups=own["group"].identities()[1] if "group" in own else None,
    )
    warnings, sides = [], sides[labelled]
    if own and len(sides) and config.split.test and TEST not in sides:
        names = " or ".join(column.name for column in own.values())
        warnings.append(f"{client} has too few different values of {names} to hold out test rows.")
    return Share(
        table,
        places[labelled],
        sides,
        int((~labelled).sum()),
        [printable(text) for text in warnings],
    )


def deal_table(table: Table, config: Config, secret: Secret | None = None) -> dict[str, Share]:
    partition, seed, listed = config.partition, config.seed, None
    if isinstance(partition, Rotation):
        raise UserError("partition=rotation turns images. For a table, choose iid or dirichlet.")
    if not len(table):
        raise UserError(f"{table.roles['target'].origin} has no rows below its header.")
    if isinstance(partition, Natural):
        parts = _by_client_column(table, partition.clients, seed)
    elif isinstance(partition, PartitionFile):
        places, owners, sides = read_partition(Path(partition.path), len(table))
        listed = np.zeros(len(table), dtype=np.int8)
        listed[places] = sides
        parts = {n: places[own] for n, own in partitions.by_owner(owners, None, seed).items()}
        if partition.clients not in (None, len(parts)):
            raise UserError(
                f"{partition.path} lists {len(parts)} clients, but partition.clients (or the "
                f"number of Flower nodes) is {partition.clients}. Make them equal."
            )
    else:
        places = np.flatnonzero(is_filled(table.roles["target"]))
        dealt = partitions.deal(_strata(table.roles["target"].take(places)), partition, seed)
        parts = {name: places[own] for name, own in dealt.items()}
    if "group" in table.roles and not isinstance(partition, Natural | PartitionFile):
        parts = partitions.keep_groups_whole(parts, table.roles["group"].identities()[1])
    return {
        name: share_of(table, own, name, config, None if listed is None else listed[own], secret)
        for name, own in parts.items()
    }


def keep_a_sample(shares: dict[str, Share], config: Config) -> dict[str, Share]:
    """`data.limit` rows in all. They are drawn after the split, so a row keeps its side.

    Of rows with keys, all clients keep the same.
    """
    if keyed := [share.hashes for share in shares.values() if share.hashes is not None]:
        drawn = stream(config.seed, "limit").permutation(np.unique(np.concatenate(keyed)))
        masks = [np.isin(own, drawn[: config.data.limit]) for own in keyed]
        return {
            name: replace(
                share, places=share.places[own], sides=share.sides[own], hashes=hashes[own]
            )
            for (name, share), hashes, own in zip(shares.items(), keyed, masks, strict=True)
        }
    sizes = [len(share.places) for share in shares.values()]
    kept = np.zeros(sum(sizes), dtype=bool)
    kept[stream(config.seed, "limit").permutation(len(kept))[: config.data.limit]] = True
    return {
        name: replace(share, places=share.places[own], sides=share.sides[own])
        for (name, share), own in zip(
            shares.items(), np.split(kept, np.cumsum(sizes)[:-1]), strict=True
        )
    }


def _by_client_column(table: Table, clients: int | None, seed: int) -> dict[str, np.ndarray]:
    column = table.roles["client"]
    named = is_filled(column)
    if (stray := ~named & is_filled(table.roles["target"])).any():
        raise column.complain(stray, "names no client. Fill it in, or delete the row")
    names, owners = column.identities()
    if len(names) > MOST_CLIENTS:
        raise UserError(
            f"data.client_column={column.name} has {len(names):,} different values, and the limit "
            f"is {MOST_CLIENTS:,} clients. Name the column that holds each row's site."
        )
    rows = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
    parts = {name: own for name, own in zip(names, rows, strict=True) if name}
    return {name: parts[name] for name in partitions.sample_clients(list(parts), clients, seed)}


def _strata(target: Column) -> np.ndarray:
    """What a partition skews: the classes, or the tenths of a quantity."""
    if target.codes is not None:
        keys = np.array([label_key(label) for label in target.values], dtype=object)
        return np.unique(keys, return_inverse=True)[1][target.codes]
    if len(np.unique(target.values)) <= MOST_NUMBERED_CLASSES:
        return target.values
    edges = np.quantile(target.values, np.linspace(0, 1, _QUANTILES + 1)[1:-1])
    return np.searchsorted(edges, target.values)
