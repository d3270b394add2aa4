"""The schema that one client's rows give by themselves, for the model that it trains alone."""

from contextlib import suppress
from typing import Any

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import TableData
from sarto_core.config.tables import Feature, ScaledFeature
from sarto_core.data.descriptions import Moments
from sarto_core.data.inputs import TableInputs
from sarto_core.data.merging.schemas import class_weights
from sarto_core.data.merging.tables import Tables
from sarto_core.data.normalisation import column_key
from sarto_core.data.rows import FederatedDataset
from sarto_core.data.schema import Schema, Summary
from sarto_core.errors import UserError
from sarto_core.tasks import task_of


def baseline_schema(
    source: FederatedDataset, client: str, schema: Schema, config: Config
) -> Schema:
    """Return the run's `schema`, with the client's own columns, scaling and class weights.

    The task, the classes and the metric stay the run's, so that scores can be compared.
    """
    if schema.per_client:
        return schema
    data, changes = config.data, dict[str, Any]()
    is_table = isinstance(data, TableData)
    if is_table or not schema.classes:
        summary = source.summary(client)
        if isinstance(data, TableData) and not getattr(schema.inputs, "design", None):
            # With no usable column of its own, the client gets those of the run.
            with suppress(UserError):
                features = Tables({client: summary}, data).features()
                changes["inputs"] = schema.inputs.model_copy(update={"features": features})
        if task_of(schema).is_scaled and (moments := _target_moments(summary)):
            changes |= {"target_mean": moments.mean, "target_std": moments.std or 1.0}
    if schema.classes and not (isinstance(data, TableData) and data.declared):
        changes["class_weights"] = _own_class_weights(source, client, schema, config)
    return source.local_schema(client, schema.model_copy(update=changes))


def in_layout_of(schema: Schema, local: Schema) -> Schema:
    """Return `local` with the inputs of `schema` in their places, for a model that takes no others."""
    if not (isinstance(schema.inputs, TableInputs) and isinstance(local.inputs, TableInputs)):
        return local
    known = {column_key(name): feature for name, feature in local.inputs.features.items()}
    features = {
        name: _scaled_like(known.get(column_key(name)), feature)
        for name, feature in schema.inputs.features.items()
    }
    return local.model_copy(
        update={"inputs": local.inputs.model_copy(update={"features": features})}
    )


def _scaled_like(local: Feature | None, feature: Feature) -> Feature:
    if local is None or local.type != feature.type or not isinstance(feature, ScaledFeature):
        return feature
    return local.model_copy(update=feature.model_dump(include={"flag_missing", "cycles"}))


def _target_moments(summary: Summary) -> Moments | None:
    stored = (summary.description.get("target") or summary.description).get("moments")
    return Moments.model_validate(stored) if stored else None


def _own_class_weights(
    source: FederatedDataset, client: str, schema: Schema, config: Config
) -> list[float] | None:
    # Only a prediction between two classes undoes the weights. Among more, they cost accuracy.
    if config.train.class_weight == "auto" and schema.outputs > 2 and schema.metric == "accuracy":
        return None
    labels = source.rows(client, schema).train.y
    return class_weights(np.bincount(labels, minlength=schema.outputs).tolist(), schema, config)
