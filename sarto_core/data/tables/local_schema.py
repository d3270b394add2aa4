"""A client's own copy of the shared schema: with its scales, its styles and its mapping."""

from typing import Any

import numpy as np

from sarto_core.config.data import TableData
from sarto_core.config.mapping import rules_for
from sarto_core.config.tables import CellStyle, NumberFeature
from sarto_core.data.inputs import Adjustment, TableInputs
from sarto_core.data.normalisation import column_key
from sarto_core.data.pipeline.position_split import TRAIN
from sarto_core.data.schema import Schema
from sarto_core.data.tables.cells.columns import Column
from sarto_core.data.tables.partitioning import Share
from sarto_core.data.tables.profiling.outliers import VERY_FAR
from sarto_core.data.tables.profiling.profiler import scale_of

_UNUSED = 1e200
"""A deviation under which every value is an input of 0."""


def local_schema(
    schema: Schema, share: Share, data: TableData, client: str, *, private: bool
) -> Schema:
    """Make a client's copy of the schema, which stays with its model and never leaves it.

    A `private` client takes no scale from its rows: one row would then move all the others.
    """
    inputs, target, table = schema.inputs, schema.target, share.table
    assert isinstance(inputs, TableInputs) and target
    held = {column_key(name): column for name, column in table.features.items()}
    columns = {name: held[key] for name in inputs.features if (key := column_key(name)) in held}
    train, features = share.places[share.row_splits == TRAIN], dict(inputs.features)
    for name, adjustment in ({} if private else inputs.apart.get(client, {})).items():
        if isinstance(feature := features.get(name), NumberFeature) and name in columns:
            values = columns[name].take(train).floats("number")
            features[name] = feature.model_copy(update=_scale(values, feature, adjustment))
    fields: dict[str, Any] = {}
    if client in target.apart and not (schema.classes or private):
        scale = scale_of(table.roles["target"].take(train).floats("number"), VERY_FAR)
        fields = {"target_mean": scale.mean, "target_std": scale.std or schema.target_std}
    columns |= dict(zip(target.columns, table.outcomes, strict=True))
    own_inputs = {
        "features": features,
        "apart": {},
        "styles": {
            name: _style(column) for name, column in columns.items() if column.codes is None
        },
        "rules": rules_for(data.mapping, client),
    }
    fields["inputs"] = inputs.model_copy(update=own_inputs)
    return schema.model_copy(update=fields | {"target": target.model_copy(update={"apart": []})})


def _scale(values: np.ndarray, shared: NumberFeature, adjustment: Adjustment) -> dict[str, float]:
    scale = scale_of(values)
    if adjustment == "unused":  # unless it has been measured since
        return {} if scale.std > 1e-12 * abs(scale.mean) else {"std": _UNUSED}
    if not scale.count:
        return {}
    std = scale.std if adjustment == "unit" else max(scale.std, shared.std)
    return {"mean": scale.mean, "std": std or shared.std}


def _style(column: Column) -> CellStyle:
    unit = (column.style.unit or "") if column.kind == "number" else None
    return column.style.model_copy(update={"unit": unit})
