"""Which of a table's rows a client has, and which of those it holds out."""

import hashlib
import json
from dataclasses import dataclass, replace

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import Natural, Rotation
from sarto_core.data.descriptions import MOST_NUMBERED_CLASSES
from sarto_core.data.normalisation import MISSING, column_key, label_key
from sarto_core.data.pipeline.clients import (
    deciles,
    partition_rows,
    sample_rows,
    split_rows,
    unassigned,
)
from sarto_core.data.pipeline.content_split import Marks, SplitRule, repeated
from sarto_core.data.pipeline.earlier_split import EarlierSplit
from sarto_core.data.pipeline.position_split import TEST
from sarto_core.data.tables.cells.columns import Column, is_filled
from sarto_core.data.tables.identity import Identity
from sarto_core.data.tables.key_split import align
from sarto_core.data.tables.keys import Secret
from sarto_core.data.tables.table import Table
from sarto_core.errors import UserError
from sarto_core.names import printable
from sarto_core.seeds import stream

MOST_CLIENTS = 100_000


@dataclass(frozen=True)
class Share:
    """One client's rows of a table, with their splits."""

    table: Table
    places: np.ndarray
    """The client's rows that have a target, as places in the table."""
    row_splits: np.ndarray
    unlabelled: int
    warnings: list[str]
    hashes: np.ndarray | None = None
    cuts: str | None = None
    groups: np.ndarray | None = None
    rule: SplitRule | None = None

    def take(self, kept: np.ndarray) -> "Share":
        """Return the share of some of its rows."""
        by_row = {
            name: getattr(self, name) for name in ("places", "row_splits", "hashes", "groups")
        }
        return replace(self, **{name: a[kept] for name, a in by_row.items() if a is not None})


def share_of(
    identity: Identity,
    places: np.ndarray,
    client: str,
    earlier: SplitRule | None = None,
    listed: np.ndarray | None = None,
    secret: Secret | None = None,
) -> Share:
    """Split a client's rows. `earlier` is its rule under `init`; a partition file gives `listed`."""
    table, config = identity.table, identity.config
    split, labelled = config.split, is_filled(table.roles["target"].take(places))
    if table.keys:
        if not isinstance(config.partition, Natural):
            raise UserError("Rows with a data.key are each client's own. Leave partition out.")
        places, row_splits, hashes, cuts = align(
            table, places[labelled], config, secret or Secret()
        )
        groups = None if identity.groups is None else repeated(identity.groups[places])
        return Share(table, places, row_splits, int((~labelled).sum()), [], hashes, cuts, groups)
    counted = unassigned(listed, len(places))
    ordering = {role: table.roles[role] for role in ("moment", "group") if role in table.roles}
    for role, whole in ordering.items():
        if (blank := ~is_filled(column := whole.take(places)) & labelled & counted).any():
            key = "split.by" if role == "moment" else "split.group"
            raise column.format_error(blank, f"is missing, and {key} needs it. Fill it in")
    order, rule, units = np.arange(len(places)), None, None
    if split.follows == "position":
        moment, group = (
            ordering[role].take(places) if role in ordering else None
            for role in ("moment", "group")
        )
        marks = Marks.by_position(
            labelled, group.identities()[1] if group else None, moment.values if moment else None
        )
        row_splits, _ = split_rows(config, client, marks, None, listed)
    else:
        marks, rule = identity.marks(places, client, earlier)
        if split.by != "random" and "group" not in ordering:  # the user asked for the newest rows
            marks = marks._replace(groups=None)
        row_splits, rule = split_rows(config, client, marks, rule, listed)
        # In an order of their own, so that a sorted file gives the same models.
        order, units = (
            np.lexsort((identity.labels[places], marks.content, marks.units)),
            marks.units,
        )
    order = order[labelled[order]]
    if identity.groups is not None:
        units = identity.groups[places]
    names = [column.name for column in ordering.values()] or (
        [rule.group] if rule and rule.group else []
    )
    warnings = []
    if names and len(order) and config.split.test and TEST not in row_splits[order]:
        few = f"too few different values of {' or '.join(names)}"
        warnings.append(printable(f"{client} has {few} to hold out test rows."))
    groups = None if units is None else repeated(units[order])
    return Share(
        table,
        places[order],
        row_splits[order],
        int((~labelled).sum()),
        warnings,
        groups=groups,
        rule=rule,
    )


def partition_table(
    identity: Identity, earlier: EarlierSplit, secret: Secret | None = None
) -> dict[str, Share]:
    """Return the share of each client of a table that several have."""
    table, config = identity.table, identity.config
    target, owners, groups = table.roles["target"], None, None
    if isinstance(config.partition, Rotation):
        raise UserError("partition=rotation turns images. For a table, choose iid or dirichlet.")
    if not len(table):
        raise UserError(f"{target.origin} has no rows below its header.")
    if isinstance(config.partition, Natural):
        owners = _owners(table)
    elif config.split.follows == "content":
        groups = identity.groups
    elif (group := identity.grouping.column) and "group" in table.roles:
        groups = group.identities()[1]
    usable = is_filled(target) if owners is None else owners != ""
    parts, listed = partition_rows(
        config, usable, owners, lambda r: _strata(target.take(r)), groups
    )
    return {
        name: share_of(
            identity,
            rows,
            name,
            earlier.rule(name),
            None if listed is None else listed[rows],
            secret,
        )
        for name, rows in parts.items()
    }


def keep_a_sample(shares: dict[str, Share], config: Config) -> dict[str, Share]:
    """Keep `data.limit` rows in all. They are drawn after the split, so a row keeps its side.

    Of rows with keys, all clients keep the same.
    """
    if keyed := [share.hashes for share in shares.values() if share.hashes is not None]:
        drawn = stream(config.seed, "limit").permutation(np.unique(np.concatenate(keyed)))
        masks = [np.isin(hashes, drawn[: config.data.limit]) for hashes in keyed]
        return {
            name: _part(share, mask)
            for (name, share), mask in zip(shares.items(), masks, strict=True)
        }
    sizes = [len(share.places) for share in shares.values()]
    kept = np.zeros(sum(sizes), dtype=bool)
    kept[sample_rows(len(kept), config.data.limit, config.seed)] = True
    return {
        name: _part(share, mask)
        for (name, share), mask in zip(
            shares.items(), np.split(kept, np.cumsum(sizes)[:-1]), strict=True
        )
    }


def fingerprint(share: Share) -> str:
    """Hash what a client's cells mean: saving the same table in another way does not change it."""
    total = hashlib.sha256(share.row_splits.tobytes())
    if share.hashes is not None:
        total.update(share.hashes.tobytes())
    columns = [*share.table.outcomes, *share.table.features.values()]
    for whole in sorted(columns, key=lambda column: column_key(column.name)):
        column = whole.take(share.places)
        total.update(json.dumps(column_key(column.name)).encode())
        if column.kind == "category":
            labels, codes = (column if whole is columns[0] else column.without(MISSING)).labels
            keys = np.array([label_key(label) for label in labels], dtype=object)
            distinct, places = np.unique(keys, return_inverse=True)
            total.update(json.dumps(distinct.tolist()).encode() + places[codes].tobytes())
        else:
            total.update(np.nan_to_num(column.floats(column.kind) + 0.0, nan=np.inf).tobytes())
    return total.hexdigest()


def _part(share: Share, kept: np.ndarray) -> Share:
    hashes, groups = (
        None if marks is None else marks[kept] for marks in (share.hashes, share.groups)
    )
    return replace(
        share,
        places=share.places[kept],
        row_splits=share.row_splits[kept],
        hashes=hashes,
        groups=groups,
    )


def _owners(table: Table) -> np.ndarray:
    column = table.roles["client"]
    named = is_filled(column)
    if (stray := ~named & is_filled(table.roles["target"])).any():
        raise column.format_error(stray, "names no client. Fill it in, or delete the row")
    names, owners = column.identities()
    if len(names) > MOST_CLIENTS:
        raise UserError(
            f"data.client_column={column.name} has {len(names):,} different values, and the limit "
            f"is {MOST_CLIENTS:,} clients. Name the column that holds each row's site."
        )
    return np.array(names, dtype=object)[owners]


def _strata(target: Column) -> np.ndarray:
    """What a partition skews: the classes, or the tenths of a quantity."""
    if target.codes is not None:
        keys = np.array([label_key(label) for label in target.values], dtype=object)
        return np.unique(keys, return_inverse=True)[1][target.codes]
    few = len(np.unique(target.values)) <= MOST_NUMBERED_CLASSES
    return target.values if few else deciles(target.values)
