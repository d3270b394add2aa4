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

_FEWEST_PASSES = 30


class Alone(NamedTuple):
    client: Client
    """The client with the schema that the model was trained under."""
    weights: Weights
    val_costs: np.ndarray
    """What each validation row costs, in the terms of the run's schema."""


def passes_alone(rounds: int, rounds_trained: int) -> int:
    """As many as the client trained, and enough to be a fair rival where it was seldom sampled."""
    return max(rounds_trained, min(rounds, _FEWEST_PASSES))


def stored_alone(client: Client) -> tuple[Client, Weights]:
    """The model that `train_alone` left, and the client with the schema that it takes."""
    stored = Bundle.load(client.folder / "alone.safetensors")
    if schema := stored.values["plan"].get("schema"):
        client = _with_schema(client, Schema.model_validate(schema))
    return client, stored.tensors["best"]


def train_alone(client: Client, rounds_trained: int) -> Alone:
    passes = passes_alone(client.config.rounds, rounds_trained) + _earlier_passes(client)
    own = _by_itself(client)

    def step(number: int, weights: Weights, optimizer: Weights) -> Trained:
        return own.run(Pass(weights, optimizer=optimizer), number, passes)

    plan: dict[str, Any] = {"passes": passes}
    if own is not client:
        plan["schema"] = own.schema.model_dump(mode="json")
    weights, outputs = best_of_passes(own, "alone", plan, own.initial, step, prefer_last=True)
    comparable = task_of(own.schema).convert_outputs(outputs, task_of(client.schema))
    return Alone(own, weights, client.costs(comparable, client.rows.val.y, outputs))


def _earlier_passes(client: Client) -> int:
    """With `init` the other models have a head start, which would else show as a gain."""
    if (folder := client.earlier_folder) is None:
        return 0
    if (folder / "alone.safetensors").is_file():
        return Bundle.load(folder / "alone.safetensors").values["plan"]["passes"]
    if (folder / "verdict.json").is_file():  # that run had no baseline
        return min(ClientResult.load(folder).config.rounds, _FEWEST_PASSES)
    return 0


def _by_itself(client: Client) -> Client:
    schema = baseline_schema(client.source, client.name, client.schema, client.config)
    # Stored weights, and some factories' models, take only the run's inputs.
    if not client.config.model.weights:
        with suppress(UserError):
            return _with_schema(client, schema)
    return _with_schema(client, in_layout_of(client.schema, schema))


def _with_schema(client: Client, schema: Schema) -> Client:
    if schema == client.schema:
        return client
    trainer = client.trainer
    same_inputs = schema.inputs.shape == client.schema.inputs.shape
    if not same_inputs or schema.class_weights != client.schema.class_weights:
        assert client.trainer_for is not None
        trainer = client.trainer_for(client.config, schema)
    own = replace(client, schema=schema, trainer=trainer)
    if trainer.body is not None and schema.inputs != client.schema.inputs:
        # A frozen body's features of these inputs are stored apart from those of the run's.
        own.rows = replace(own, folder=client.folder / "alone").rows
    return own
