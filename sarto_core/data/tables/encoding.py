"""From columns to the arrays that a model trains on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sarto_core.config.tables import CategoryFeature, DateFeature
from sarto_core.data.schema import Schema
from sarto_core.data.tables.columns import Column, column_of
from sarto_core.data.tables.inputs import TableInputs
from sarto_core.data.tables.layout import check_names
from sarto_core.data.tables.spelling import find_columns, label_key, missing_keys
from sarto_core.data.tables.targets import class_numbers
from sarto_core.errors import UserError
from sarto_core.names import name_some

MOST_NUMBERS = 1 << 31


def encode_table(data: Any, inputs: TableInputs) -> np.ndarray:
    table = _frame(data)
    columns = _columns(table, list(inputs.features), inputs)
    return encode_features(columns, inputs, **cell_style(table))


def encode_target(data: Any, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """`y` for the rows that have a target, as `Rows.y` holds it, and a mask of those rows."""
    assert schema.target and isinstance(schema.inputs, TableInputs)
    table = _frame(data)
    (column,) = _columns(table, [schema.target.column], schema.inputs)
    column = read_target(column, schema.task, **cell_style(table))
    known = is_filled(column)
    return encode_labels(column.take(np.flatnonzero(known)), schema), known


def cell_style(table: pd.DataFrame) -> dict[str, str]:
    """How the reader found a table's numbers and dates to be written."""
    return {
        "decimal": table.attrs.get("decimal", "point"),
        "dates": table.attrs.get("dates", "auto"),
    }


def read_target(column: Column, task: str, decimal: str, dates: str) -> Column:
    """As numbers where it can be, but labels such as 007 keep their spelling."""
    padded = column.codes is not None and all(
        label.isdigit() and len(label) == len(column.values[0]) for label in column.values
    )
    if task == "regression":
        return column.read_as("number", decimal)
    if column.rowwise or column.recognise(decimal, dates) != "number":
        return column.read_as("category")
    if padded and len(column.values) <= 20 and any(v[0] == "0" != v for v in column.values):
        return column
    try:
        return column.read_as("number", decimal)
    except UserError:
        if task == "auto":
            raise
        return column.read_as("category")


def is_filled(column: Column) -> np.ndarray:
    if column.codes is None:
        return np.isfinite(column.values)
    return (column.values != "")[column.codes]


def encode_features(
    columns: Sequence[Column], inputs: TableInputs, decimal: str = "point", dates: str = "auto"
) -> np.ndarray:
    """`columns` are in the order of the features."""
    rows, (width,) = len(columns[0].rows), inputs.shape
    if rows * width > MOST_NUMBERS:
        raise UserError(
            f"{columns[0].origin}: {rows:,} rows of {width:,} inputs are over the limit of "
            f"{MOST_NUMBERS:,} numbers. Set data.limit, or ignore a column with many categories."
        )
    x, start = np.zeros((rows, width), dtype=np.float32), 0
    for column, feature in zip(columns, inputs.features.values(), strict=True):
        own, start = x[:, start : start + feature.width], start + feature.width
        if isinstance(feature, CategoryFeature):
            places = {label_key(name): place for place, name in enumerate(feature.categories)}
            labels, codes = column.labels
            hot = np.array([places.get(label_key(label), -1) for label in labels], int)[codes]
            own[np.flatnonzero(hot >= 0), hot[hot >= 0]] = 1
            continue
        values = column.floats(feature.type, decimal, dates)
        parts = [np.clip((values - feature.mean) / feature.std, -inputs.clip, inputs.clip)]
        if feature.flag_missing:
            parts.append(np.isnan(values))
        for period in feature.cycles if isinstance(feature, DateFeature) else ():
            parts += [wave(2 * np.pi * values / period) for wave in (np.sin, np.cos)]
        for place, part in enumerate(parts):
            own[:, place] = np.where(np.isnan(part), 0, part)
    return x


def encode_labels(column: Column, schema: Schema) -> np.ndarray:
    """`column` has no missing cell."""
    if schema.task == "regression":
        scaled = (column.floats("number") - schema.target_mean) / schema.target_std
        return scaled.astype(np.float32)
    labels, codes = column.labels
    y = np.array(class_numbers(labels, schema), dtype=np.int64)[codes]
    if (y < 0).any():
        classes = name_some(schema.classes, 12)
        raise column.complain(y < 0, f"is not one of the model's classes. Use one of {classes}")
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


def _columns(table: pd.DataFrame, wanted: list[str], inputs: TableInputs) -> list[Column]:
    origin, missing = table.attrs.get("origin", "The table"), missing_keys(inputs.missing)
    check_names([str(name) for name in table.columns], origin)
    names = {str(name): name for name in table.columns}
    found = find_columns(wanted, names, origin, "the model needs")
    return [column_of(table, names[name], missing) for name in found]
