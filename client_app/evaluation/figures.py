"""What a client reports of a model beside its scores: calibration, validation and importance."""

from typing import Any

import numpy as np

from client_app.scored_model import ScoredModel
from sarto_core.data.inputs import TableInputs
from sarto_core.data.rows import Rows
from sarto_core.evaluation.intervals import calibration_bins
from sarto_core.evaluation.results import MOST_IMPORTANT
from sarto_core.evaluation.validation import estimate_all
from sarto_core.seeds import stream
from sarto_core.tasks.measures import FEWEST_EVENTS

_SHUFFLED_ROWS, _FEWEST_ROWS, _MOST_ROWS = 4000, 20, 200
_MOST_NUMBERS = 1 << 24
"""In all the shuffled copies together. A table too wide for that gets no importance."""


def figures_of(model: ScoredModel) -> dict[str, Any]:
    """Return the fields of a `FinalEvaluation` that are about the final model."""
    client, rows = model.client, model.test_rows
    figures: dict[str, Any] = {
        "threshold": model.calibration.threshold,
        "calibration": calibration_bins(model.tested, rows.y, client.schema),
        "estimates": estimate_all(client.task, model.tested, rows.y, rows.groups),
        "importance": _importance(model),
    }
    if np.isfinite(model.tested.outputs).all():
        figures["targets"] = client.task.scores_by_target(model.tested, rows.y)
    return figures


def _importance(model: ScoredModel) -> dict[str, float]:
    """Each column's share of how far the outputs move when one column is shuffled among the rows.

    It asks no label, so training rows cannot flatter a column that the model has learnt by heart.
    """
    client, inputs = model.client, model.client.schema.inputs
    if not isinstance(inputs, TableInputs) or client.schema.per_client or client.learner.fixed():
        return {}
    if client.config.model.name == "hf":  # it reads one column, and at a high cost
        return {}
    blocks, train = inputs.blocks, client.rows.train
    count = min(len(train), int(np.clip(_SHUFFLED_ROWS // len(blocks), _FEWEST_ROWS, _MOST_ROWS)))
    if count < 2 * FEWEST_EVENTS or count * len(blocks) * inputs.shape[0] > _MOST_NUMBERS:
        return {}
    random = stream(client.config.seed, client.name, "importance")
    x = np.asarray(train.x[random.choice(len(train), count, replace=False)])
    copies = np.tile(x, (1 + len(blocks), 1, 1))
    unusual, shuffled = x != np.median(x, axis=0), np.roll(x, 1, axis=0)
    for copy, places in zip(copies[1:], blocks.values(), strict=True):
        # The share of a column that few rows stand out in would tell how few.
        if unusual[:, places].any(axis=1).sum() >= FEWEST_EVENTS:
            copy[:, places] = shuffled[:, places]
    every = Rows(copies.reshape(-1, x.shape[1]), train.y[:0])
    outputs = client.outputs(model.weights, every).reshape(len(copies), count, -1).astype(float)
    if client.task.has_classes:  # what moves all logits alike changes nothing
        outputs -= outputs.mean(axis=2, keepdims=True)
    moves = np.abs(outputs[1:] - outputs[0]).mean(axis=(1, 2))
    if not 0 < moves.sum() < np.inf:
        return {}
    shares = sorted(zip((moves / moves.sum()).round(3).tolist(), blocks, strict=True), reverse=True)
    return {name: share for share, name in shares[:MOST_IMPORTANT] if share}
