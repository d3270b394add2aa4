"""The model that a client would have by itself: the yardstick for all the others."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from client_app.client import Client
from client_app.evaluation.early_stopping import best_of_passes
from client_app.passes import Pass, Trained
from sarto_core.bundle import Bundle, Weights
from sarto_core.data.baseline_schema import baseline_schema, in_layout_of
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.evaluation.results import ClientResult
from sarto_core.tasks import task_of

ALONE_FILE = "alone.safetensors"
_FEWEST_PASSES = 30


class Alone(NamedTuple):
    """A client's local baseline."""

    client: Client
    """The client with the schema that the model was trained under."""
    weights: Weights
    val_costs: np.ndarray
    """What each validation row costs, in the terms of the run's schema."""


def passes_alone(rounds: int, rounds_trained: int) -> int:
    """Return the baseline's passes: as many as the client trained, or more if it was seldom sampled."""
    return max(rounds_trained, min(rounds, _FEWEST_PASSES))


def stored_alone(client: Client) -> tuple[Client, Weights]:
    """Return the model that `train_alone` left, and the client with the schema that it takes."""
    stored = Bundle.load(client.folder / ALONE_FILE)
    if schema := stored.values["plan"].get("schema"):
        client = _with_schema(client, Schema.model_validate(schema))
    return client, stored.tensors["best"]


def train_alone(client: Client, rounds_trained: int) -> Alone:
    """Fit and store the local baseline: a network by passes, and any other model by its learner."""
    local = by_itself(client)
    plan: dict[str, Any] = (
        {} if local is client else {"schema": local.schema.model_dump(mode="json")}
    )
    if client.algorithm.trains_networks:
        passes = passes_alone(client.config.rounds, rounds_trained) + _earlier_passes(client)

        def step(number: int, weights: Weights, optimizer: Weights) -> Trained:
            return local.run(Pass(weights, optimizer=optimizer), number, passes)

        plan["passes"] = passes
        weights, outputs = best_of_passes(
            local, "alone", plan, local.initial, step, prefer_last=True
        )
    else:
        if not (path := client.folder / ALONE_FILE).exists():
            client.folder.mkdir(parents=True, exist_ok=True)
            Bundle({"best": local.learner.fit_alone(local.rows.train)}, {"plan": plan}).save(path)
        weights = Bundle.load(path).tensors["best"]
        outputs = local.outputs(weights, local.rows.val)
    comparable = task_of(local.schema).convert_outputs(outputs, task_of(client.schema))
    return Alone(local, weights, client.costs(comparable, client.rows.val.y, outputs))


def _earlier_passes(client: Client) -> int:
    """With `init` the other models have a head start, which would else show as a gain."""
    if (folder := client.earlier_folder) is None:
        return 0
    if (folder / ALONE_FILE).is_file():
        return Bundle.load(folder / ALONE_FILE).values["plan"].get("passes", 0)
    if (folder / "verdict.json").is_file():  # that run had no baseline
        return min(ClientResult.load(folder).config.rounds, _FEWEST_PASSES)
    return 0


def by_itself(client: Client) -> Client:
    """Return the client with the schema that its own rows give."""
    schema = baseline_schema(client.source, client.name, client.schema, client.config)
    # Stored weights, and some factories' models, take only the run's inputs.
    if not client.config.model.weights:
        with suppress(UserError):
            return _with_schema(client, schema)
    return _with_schema(client, in_layout_of(client.schema, schema))


def _with_schema(client: Client, schema: Schema) -> Client:
    if schema == client.schema:
        return client
    learner = client.learner
    same_inputs = schema.inputs.shape == client.schema.inputs.shape
    same_loss = schema.class_weights == client.schema.class_weights
    if not (same_inputs and same_loss and client.algorithm.trains_networks):
        learner = client.learner_for(client.config, schema)
    local = replace(client, schema=schema, learner=learner)
    if schema.inputs != client.schema.inputs:  # what a learner caches of them is kept apart
        local.rows = replace(local, folder=client.folder / "alone").rows
    return local
