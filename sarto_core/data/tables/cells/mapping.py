"""Applies `data.mapping` to a client's cells, before anything is made of them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sarto_core.config.data import TableData
from sarto_core.config.mapping import EVERY_CLIENT, ColumnRule, Rules, rules_for, source_name
from sarto_core.config.tables import CellStyle
from sarto_core.data.column_names import find_columns
from sarto_core.data.normalisation import (
    cell_text,
    column_key,
    folded,
    has_twins,
    key_among,
    label_key,
    missing_keys,
    text_key,
)
from sarto_core.data.tables.cells.columns import cell_style, column_of
from sarto_core.data.tables.cells.numbers import parse_numbers
from sarto_core.errors import UserError
from sarto_core.names import printable


def mapped_file(frame: pd.DataFrame, data: TableData, client: str) -> pd.DataFrame:
    """Apply the mapping to a file's table. With a client column, each row gets its client's rules."""
    if not data.mapping:
        return frame
    rows = {client: np.full(len(frame), True)}
    if data.client_column:
        origin, why = frame.attrs["origin"], "data.client_column names"
        (name,) = find_columns([data.client_column], frame.columns, origin, why)
        labels, codes = column_of(frame, name, frozenset(), as_text=True).labels
        owners = np.array(list(map(text_key, labels)), dtype=object)[codes]
        rows = {name: owners == text_key(name) for name in data.mapping if name != EVERY_CLIENT}
        rows[""] = ~np.any([np.full(len(frame), False), *rows.values()], axis=0)
    parts = []
    for owner, chosen in rows.items():
        if chosen.any() or len(rows) == 1:
            _check_rules(frame, data, owner)
            parts.append(mapped(frame[chosen], rules_for(data.mapping, owner), data.missing))
    if len(parts) <= 1:
        return parts[0] if parts else frame
    whole = pd.concat([part.astype(object) for part in parts]).loc[frame.index]
    whole.attrs = frame.attrs
    return whole


def mapped(
    frame: pd.DataFrame,
    rules: Rules,
    missing: list[str] | None,
    styles: Mapping[str, CellStyle] | None = None,
) -> pd.DataFrame:
    """Apply `rules` to a table. A rule whose column is not there is skipped."""
    names = {column_key(str(name)): name for name in frame.columns}
    made, gone = {}, set()
    for name, rule in rules.items():
        if (source := names.get(column_key(rule.source or name))) is not None:
            style = (styles or {}).get(name, cell_style(frame)).model_copy(update={"unit": None})
            made[name] = _cells(frame, source, rule, missing, style)
            gone |= {source, names.get(column_key(name), source)}
    return frame.drop(columns=list(gone)).assign(**made) if made else frame


def _cells(
    frame: pd.DataFrame, name: str, rule: ColumnRule, missing: list[str] | None, style: CellStyle
) -> pd.Series:
    scaled = rule.multiply is not None or rule.add is not None
    if not (scaled or rule.missing or rule.values):
        return frame[name]
    column = column_of(frame, name, frozenset(map(label_key, rule.missing or ())))
    labels, codes = column.labels
    if column.kind == "number":
        labels = [label and cell_text(float(label)) for label in labels]
    elif column.markers:  # -999,0 is -999
        known = parse_numbers(list(map(folded, labels)), style.decimal, rowwise=True).values
        labels = np.where(np.isin(known, column.markers), "", np.array(labels, object)).tolist()
    key = key_among(rule.values or {}, exact=not column.rowwise and has_twins(labels))
    values = {key(old): new or "" for old, new in (rule.values or {}).items()}
    cells = np.array([values.get(key(label), label) for label in labels], dtype=object)[codes]
    changed = pd.DataFrame({name: cells}, index=frame.index)
    if not scaled:
        return changed[name]
    changed.attrs = frame.attrs
    numbers = column_of(changed, name, missing_keys(missing)).floats("number", style)
    distinct, places = np.unique(
        numbers * (rule.multiply or 1) + (rule.add or 0), return_inverse=True
    )
    rounded = np.array([float(f"{value:.12g}") for value in distinct.tolist()])  # 1.1 × 100 is 110
    return pd.Series(rounded[places], index=frame.index)


def _check_rules(frame: pd.DataFrame, data: TableData, client: str) -> None:
    """A rule for all clients need not fit each file, but a client's own must fit its file."""
    mapping, origin = data.mapping or {}, frame.attrs["origin"]
    rules = rules_for(mapping, client)
    sources = [source_name(name, rules) for name in mapping.get(client, {})]
    find_columns(sources, frame.columns, origin, f"data.mapping names for {client}")
    taken = set(map(column_key, data.ignore or ()))
    for name, rule in rules.items():
        source = column_key(rule.source or name)
        if source in taken and source != column_key(name):
            raise UserError(
                printable(
                    f"data.mapping makes {name} of {rule.source}, which is ignored or is mapped to "
                    "another column. Take one of the two out."
                )
            )
        taken.add(source)
