"""A file as typed columns, each with its part in a run."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sarto_core.config.data import NO_TARGET, Split, TableData
from sarto_core.config.mapping import rules_for, source_name
from sarto_core.config.tables import CellStyle
from sarto_core.data import cache
from sarto_core.data.column_names import find_columns
from sarto_core.data.inputs import TableTarget
from sarto_core.data.normalisation import column_key, label_key, missing_keys
from sarto_core.data.tables.cells.columns import FILE_STRIDE, Column, cell_style, column_of
from sarto_core.data.tables.cells.mapping import mapped_file
from sarto_core.data.tables.keys import key_columns
from sarto_core.data.tables.outcomes import outcomes_among, read_outcomes
from sarto_core.data.tables.profiling.groups import names_something
from sarto_core.data.tables.reading.formats import parse_table, read_file
from sarto_core.errors import UserError

_SMALLEST_CACHED = 1 << 18


@dataclass(frozen=True)
class Table:
    """A table's features, and its `roles`: `target`, and any outcomes, keys, `client` and so on."""

    features: dict[str, Column]
    roles: dict[str, Column]
    ignored: list[str]
    warnings: list[str]
    checksum: str
    """Of the file, and of the settings that it was read with."""
    spare: dict[str, Column] = field(default_factory=dict)
    """Columns that are no features, but whose names say that they may name subjects."""

    def __len__(self) -> int:
        return len(self.roles["target"].rows)

    def release(self) -> None:
        """Give back the memory of a large table's cells. All its columns lie in one file."""
        target = self.roles["target"]
        cache.release(target.values if target.codes is None else target.codes)

    @property
    def outcomes(self) -> list[Column]:
        """The columns that the target was read from."""
        return outcomes_among(self.roles)

    @property
    def keys(self) -> list[Column]:
        """The columns of `data.key`."""
        return [column for role, column in self.roles.items() if role.startswith("key ")]


def load_table(path: Path, data: TableData, split: Split, client: str = "") -> Table:
    """Read a file. `client` is the one whose own it is, if it is not shared."""
    content = read_file(path)
    settings = (
        data.model_dump(mode="json", exclude={"path", "limit"}),
        split.by,
        split.group,
        client,
    )
    key = json.dumps([hashlib.sha256(content).hexdigest(), str(path), settings])
    checksum = hashlib.sha256(key.encode()).hexdigest()

    def read() -> Table:
        rules = rules_for(data.mapping, client)
        expect = [
            source_name(name, rules) for name in (data.declared.features if data.declared else ())
        ]
        target, *others = (source_name(name, rules) for name in data.target_columns)
        as_written = data.model_copy(update={"target": target})
        frame = parse_table(content, str(path), as_written, [*expect, *others])
        return typed_table(mapped_file(frame, data, client), data, split, checksum)

    if len(content) < _SMALLEST_CACHED:
        return read()
    return _unpack(cache.cached(checksum, lambda: _pack(read()), data.path), str(path), checksum)


def join_tables(tables: Sequence[Table]) -> Table:
    """Return the rows of all, one file after another. A column that a file lacks is empty there."""
    if len(tables) == 1:
        return tables[0]
    sizes = [len(table) for table in tables]
    targets = [table.roles["target"] for table in tables]
    rows = np.concatenate(
        [np.asarray(target.rows) + n * FILE_STRIDE for n, target in enumerate(targets)]
    )
    whole = Column(
        "", rows, rows, origin="The data", files=tuple(target.origin for target in targets)
    )

    def joined(parts: list[dict[str, Column]]) -> dict[str, Column]:
        by_key = [{column_key(name): column for name, column in part.items()} for part in parts]
        keys = dict.fromkeys(key for columns in by_key for key in columns)
        columns = [_join([columns.get(key) for columns in by_key], sizes, whole) for key in keys]
        return {column.name: column for column in columns}

    return Table(
        joined([table.features for table in tables]),
        {
            role: _join([table.roles[role] for table in tables], sizes, whole)
            for role in tables[0].roles
        },
        [name for table in tables for name in table.ignored],
        [text for table in tables for text in table.warnings],
        hashlib.sha256("".join(table.checksum for table in tables).encode()).hexdigest(),
        joined([table.spare for table in tables]),
    )


def typed_table(frame: pd.DataFrame, data: TableData, split: Split, checksum: str) -> Table:
    """Give each column of a parsed file its type and its part in the run."""
    origin, style, missing = frame.attrs["origin"], cell_style(frame), missing_keys(data.missing)
    keys = {column_key(name): name for name in frame.columns}
    numeric = sum(bool(re.fullmatch(r"[-\d.,?]+", name)) for name in frame.columns)
    if keys.keys().isdisjoint(map(column_key, data.target_columns)) and numeric > len(keys) / 2:
        lacks = "" if data.target == NO_TARGET else f"has no column {data.target!r}, and "
        raise UserError(
            f"{origin} {lacks}seems to have no header. "
            "Name its columns in order, as in data.columns=age,sex,diagnosis."
        )

    def find(name: str, key: str) -> str:
        return find_columns([name], frame.columns, origin, f"{key} names")[0]

    def listed(names: Sequence[str] | None) -> list[str]:
        return [keys[key] for key in map(column_key, names or ()) if key in keys]

    classes = set(map(label_key, data.declared.classes if data.declared else ()))
    roles = read_outcomes(
        frame,
        TableTarget.of(data),
        data.stated_task,
        missing - classes,
        lambda _: style,
        data.reader,
    )
    outcomes = [column.name for column in outcomes_among(roles)]
    for role, name, key in (
        ("client", data.client_column, "data.client_column"),
        ("group", split.group_column, "split.group"),
    ):
        if name:  # NA may well be a client's name
            roles[role] = column_of(frame, find(name, key), frozenset(), as_text=True)
    taken = [column.name for column in roles.values()]
    if split.by not in ("random", "order"):
        moment = column_of(frame, find(split.by, "split.by"), missing)
        kind = "number" if moment.recognise(style) == "number" else "date"
        roles["moment"] = moment.read_as("number" if kind == "number" else "date", style)
    kinds: dict[str, Any] = dict.fromkeys(listed(data.numbers), "number")
    kinds |= dict.fromkeys(listed(data.categories) + listed(data.text), "category")
    for number, column in enumerate(key_columns(frame, data.key or [])):
        roles[f"key {number}"] = column
        taken += [] if column.name in kinds else [column.name]
    ignored = listed(data.ignore)
    if clash := [name for name in outcomes[not data.labels :] if name in ignored]:
        raise UserError(f"{clash[0]} is ignored, and also part of the target. Take one out.")
    names = [name for name in frame.columns if name not in {*taken, *ignored}]
    if declared := data.declared:
        names = find_columns(declared.features, frame.columns, origin, "data.schema names")
        types = ("category" if f.type == "text" else f.type for f in declared.features.values())
        kinds = dict(zip(names, types, strict=True))
        if clash := [name for name in names if name in (*outcomes, *ignored)]:
            raise UserError(
                f"data.schema has {clash[0]}, which is the target or ignored. Remove it."
            )
    features = {}
    for name in names:
        named = kinds.get(name) == "category" and data.reader > 1
        column = column_of(frame, name, missing_keys(data.missing, categories=named))
        features[name] = column.read_as(
            kinds.get(name) or column.recognise(style, data.reader), style
        )
    spare = {
        name: column_of(frame, name, missing, as_text=True)
        for name in frame.columns
        if name not in features and name not in taken and names_something(name)
    }
    return Table(features, roles, ignored, frame.attrs.get("warnings", []), checksum, spare)


def _join(parts: Sequence[Column | None], sizes: Sequence[int], whole: Column) -> Column:
    """`whole` numbers the joined rows."""
    present = [part for part in parts if part]
    filled = [part for part in present if part.codes is None or any(part.values)] or present
    kinds = {part.kind for part in filled}
    joined = replace(filled[0], rows=whole.rows, origin=whole.origin, files=whole.files)
    if kinds in ({"number"}, {"date"}):
        values = [
            part.floats(joined.kind) if part else np.full(size, np.nan)
            for part, size in zip(parts, sizes, strict=True)
        ]
        return replace(joined, values=np.concatenate(values))
    if measured := next((p for p in filled if p.codes is None and len(p.labels[0]) > 20), None):
        for part in filled:
            part.floats(measured.kind)  # names the first cell that is of another kind
    cells = [
        np.array(part.labels[0], dtype=object)[part.labels[1]]
        if part
        else np.full(size, "", object)
        for part, size in zip(parts, sizes, strict=True)
    ]
    codes, labels = pd.factorize(np.concatenate(cells))
    column = replace(joined, values=labels, codes=codes, kind="category")
    return (
        column.read_as("boolean")
        if "boolean" in kinds and column.recognise() == "boolean"
        else column
    )


def _pack(table: Table) -> dict[str, np.ndarray]:
    """A row of `cells` for each column: its values, or its codes."""
    columns = [*table.features.values(), *table.spare.values(), *table.roles.values()]
    about = {
        "columns": [
            [c.name, c.kind, None if c.codes is None else c.values.tolist(), c.style.model_dump()]
            for c in columns
        ],
        "features": len(table.features),
        "roles": list(table.roles),
        "ignored": table.ignored,
        "warnings": table.warnings,
    }
    return {
        "about": np.frombuffer(json.dumps(about).encode(), np.uint8),
        "rows": np.asarray(columns[0].rows),
        "cells": np.stack([c.values if c.codes is None else c.codes.view(float) for c in columns]),
    }


def _unpack(arrays: cache.Arrays, origin: str, checksum: str) -> Table:
    about, rows = json.loads(arrays["about"].tobytes()), np.asarray(arrays["rows"])
    columns = [
        Column(name, rows, cells, None, kind, origin, style=CellStyle(**style))
        if labels is None
        else Column(name, rows, np.array(labels, dtype=object), cells.view(np.int64), kind, origin)
        for (name, kind, labels, style), cells in zip(
            about["columns"], np.asarray(arrays["cells"]), strict=True
        )
    ]
    first_role = len(columns) - len(about["roles"])
    return Table(
        {column.name: column for column in columns[: about["features"]]},
        dict(zip(about["roles"], columns[first_role:], strict=True)),
        about["ignored"],
        about["warnings"],
        checksum,
        {column.name: column for column in columns[about["features"] : first_role]},
    )
