"""From columns to the arrays that a model trains on."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sarto_core.config.data import TableData
from sarto_core.config.mapping import source_name
from sarto_core.config.tables import CategoryFeature, CellStyle, DateFeature, TextFeature
from sarto_core.data.column_names import find_columns
from sarto_core.data.design import in_numpy
from sarto_core.data.inputs import TableInputs
from sarto_core.data.merging.targets import class_numbers
from sarto_core.data.normalisation import (
    column_key,
    find_labels,
    label_key,
    missing_keys,
)
from sarto_core.data.schema import Schema
from sarto_core.data.tables.cells.columns import PLAIN, Column, cell_style, column_of, is_filled
from sarto_core.data.tables.cells.mapping import mapped
from sarto_core.data.tables.outcomes import outcomes_among, read_exposure, read_outcomes
from sarto_core.data.tables.reading.formats import marks_in, read_table
from sarto_core.data.tables.reading.layout import check_names
from sarto_core.data.texts import Keep, encode_texts
from sarto_core.errors import UserError
from sarto_core.names import name_some, printable
from sarto_core.tasks import task_of

log = logging.getLogger("sarto")
MOST_NUMBERS = 1 << 31
_LARGEST_INPUT = 1e30
_WORDS = "category", "text"


def read_new_table(path: Path, data: TableData, inputs: TableInputs) -> pd.DataFrame:
    """Read a file of new rows, whose header has the client's own names for the features."""
    return read_table(path, data, expect=[source_name(n, inputs.rules) for n in inputs.features])


def encode_table(data: Any, inputs: TableInputs) -> np.ndarray:
    """Encode new rows as a model's inputs, read as the client's own file was."""
    table, styles = _as_in_training(data, inputs)
    columns = [
        column_of(table, name, missing_keys(inputs.missing, categories=feature.type in _WORDS))
        for name, feature in zip(
            _find(table, inputs.features), inputs.features.values(), strict=True
        )
    ]
    for column, feature in zip(columns, inputs.features.values(), strict=True):
        if isinstance(feature, CategoryFeature):
            _warn_of_unknown(column, feature)
    return encode_features(columns, inputs, [styles[name] for name in inputs.features])


def _category_places(column: Column, feature: CategoryFeature) -> np.ndarray:
    """Each cell's place among the feature's categories, or −1."""
    labels, codes = column.labels
    found = find_labels(labels, feature.categories, feature.aliases, exact=feature.exact)
    return np.array(found, int)[codes]


def _warn_of_unknown(column: Column, feature: CategoryFeature) -> None:
    """A slip in a category's name would otherwise change a prediction in silence."""
    labels, codes = column.labels
    if len(unknown := codes[is_filled(column) & (_category_places(column, feature) < 0)]):
        words = name_some([repr(labels[code]) for code in np.unique(unknown)], 3)
        text = f"Column {column.name} holds {words}, for which the model has no category."
        log.warning("Warning: %s Such cells count as missing: %d.", printable(text), len(unknown))


def encode_target(data: Any, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Return `y` for the rows that have a target, as `Rows.y` holds it, and a mask of those rows."""
    assert schema.target and isinstance(schema.inputs, TableInputs)
    table, styles = _as_in_training(data, schema.inputs)
    missing = missing_keys(schema.inputs.missing) - set(map(label_key, schema.classes))
    if not schema.target.labels:
        _find(table, schema.target.columns)
    roles = read_outcomes(table, schema.target, schema.task, missing, styles.__getitem__)
    rows = np.flatnonzero(known := is_filled(roles["target"]))
    return encode_labels([column.take(rows) for column in outcomes_among(roles)], schema), known


def log_exposures(data: Any, schema: Schema) -> np.ndarray | float:
    """Return what is added to a model's outputs for new rows: the log of any exposure."""
    if not (schema.target and (name := schema.target.exposure)):
        return 0.0
    assert isinstance(schema.inputs, TableInputs)
    table, styles = _as_in_training(data, schema.inputs)
    column = column_of(table, _find(table, [name])[0], missing_keys(schema.inputs.missing))
    if not (known := is_filled(column := read_exposure(column, styles[name]))).all():
        raise column.format_error(~known, "is no exposure. Fill it in, with 1 to get the rate")
    return np.log(column.values)[:, None]


def encode_features(
    columns: Sequence[Column],
    inputs: TableInputs,
    styles: Sequence[CellStyle] = (),
    keep: Keep | None = None,
) -> np.ndarray:
    """Encode columns, given in the order of the features. `keep` caches the embeddings of texts."""
    if inputs.design:
        return _designed(columns, inputs, styles or [PLAIN] * len(columns))
    rows, (width,) = len(columns[0].rows), inputs.shape
    if rows * width > MOST_NUMBERS:
        raise UserError(
            f"{columns[0].origin}: {rows:,} rows of {width:,} inputs are over the limit of "
            f"{MOST_NUMBERS:,} numbers. Set data.limit, or ignore a column with many categories."
        )
    x, start = np.zeros((rows, width), dtype=np.float32), 0
    styles = styles or [PLAIN] * len(columns)
    for column, feature, style in zip(columns, inputs.features.values(), styles, strict=True):
        block, start = x[:, start : start + feature.width], start + feature.width
        if isinstance(feature, CategoryFeature):
            hot = _category_places(column, feature)
            block[np.flatnonzero(hot >= 0), hot[hot >= 0]] = 1
            continue
        if isinstance(feature, TextFeature):
            labels, codes = column.labels
            held, places = np.unique(codes, return_inverse=True)
            block[:] = encode_texts([labels[code] for code in held], feature, keep)[places]
            continue
        values = column.floats(feature.type, style)
        parts = [np.clip((values - feature.mean) / feature.std, -inputs.clip, inputs.clip)]
        if feature.flag_missing:
            parts.append(np.isnan(values))
        for period in feature.cycles if isinstance(feature, DateFeature) else ():
            parts += [wave(2 * np.pi * values / period) for wave in (np.sin, np.cos)]
        for place, part in enumerate(parts):
            block[:, place] = np.where(np.isnan(part), 0, part)
    return x


def _designed(
    columns: Sequence[Column], inputs: TableInputs, styles: Sequence[CellStyle]
) -> np.ndarray:
    assert inputs.design
    encoded = encode_features(columns, inputs.model_copy(update={"design": None}), styles)
    cells = dict(zip(inputs.features, zip(columns, styles, strict=True), strict=True))

    def number(name: str) -> np.ndarray:
        kind: Any = inputs.features[name].type
        return cells[name][0].floats(kind, cells[name][1])

    computed = inputs.design.compute(inputs.features, in_numpy, number, lambda n: encoded[:, n])
    for one, values in zip(inputs.design.inputs, computed, strict=True):
        if (wrong := ~(np.abs(values) < _LARGEST_INPUT)).any():
            used = (column for name, column in inputs.design.columns.items() if name in one.term)
            problem = f"gives {one.term} no finite value. Correct it, or change algorithm.formula"
            raise cells[next(used, next(iter(cells)))][0].format_error(wrong, printable(problem))
    return np.column_stack(computed).clip(-inputs.clip, inputs.clip).astype(np.float32)


def encode_labels(columns: Sequence[Column], schema: Schema) -> np.ndarray:
    """Encode the columns of a target, for rows that have one."""
    column = columns[0]
    if not schema.classes:
        values = [column.floats("number") for column in columns]
        return task_of(schema).encode(np.column_stack(values) if values[1:] else values[0])
    labels, codes = column.labels
    y = np.array(class_numbers(labels, schema), dtype=np.int64)[codes]
    if (y < 0).any():
        classes = name_some(schema.classes, 12)
        raise column.format_error(y < 0, f"is not one of the model's classes. Use one of {classes}")
    return y


def _frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    one_row = isinstance(data, pd.Series) or (
        isinstance(data, dict) and all(map(pd.api.types.is_scalar, data.values()))
    )
    try:
        return pd.DataFrame([data] if one_row else data)
    except (TypeError, ValueError) as error:
        raise UserError(f"This model takes a DataFrame with named columns: {error}") from error


def _as_in_training(data: Any, inputs: TableInputs) -> tuple[pd.DataFrame, dict[str, CellStyle]]:
    """The table under the client's mapping, and the style in which to read each column.

    A few rows seldom show their decimal mark or their order of days, so those of training count,
    unless the table shows that it is written in another way.
    """
    table = _frame(data)
    check_names([str(name) for name in table.columns], table.attrs.get("origin", "The table"))
    numbers = {name: style for name, style in inputs.styles.items() if style.unit is not None}
    keys = {column_key(source_name(name, inputs.rules)) for name in numbers}
    found, shown = (
        cell_style(table),
        marks_in(table[[n for n in table if column_key(str(n)) in keys]]),
    )
    trained = {count.decimal for count in numbers.values()}
    styles = defaultdict(lambda: found, inputs.styles)
    for name, style in inputs.styles.items():
        if len(shown) == 1 and shown[0] not in trained:
            styles[name] = style.model_copy(update={"decimal": shown[0]})
        elif style.decimal == "auto" or (found.decimal == "comma" and not style.thousands):
            styles[name] = style.model_copy(update={"decimal": found.decimal})
    return mapped(table, inputs.rules, inputs.missing, styles), styles


def _find(table: pd.DataFrame, wanted: Iterable[str]) -> list[Any]:
    names = {str(name): name for name in table.columns}
    found = find_columns(wanted, names, table.attrs.get("origin", "The table"), "the model needs")
    return [names[name] for name in found]
