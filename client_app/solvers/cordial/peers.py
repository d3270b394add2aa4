"""A client's outputs with its peers' embeddings, and what each peer contributes to its test score.

The server knows a client's rows only by rank: their places among its sorted keys.
"""

import numpy as np
import torch

from client_app.scored_model import ScoredModel
from client_app.training.trainer import Trainer
from sarto_core.bundle import Weights
from sarto_core.data.rows import Rows
from sarto_core.evaluation.results import ScoreTable
from sarto_core.models.coordination import ON_INPUTS, columns_of, coordinated
from sarto_core.tasks import goodness
from sarto_core.tasks.base import Predictions

EMBEDDING_FILE = "embedding.safetensors"
"""The model whose outputs the peers have learned to read, even if the client itself uses another."""


def by_rank(rows: Rows) -> np.ndarray:
    """Give the number of the row that has each rank."""
    assert rows.keys is not None
    return np.argsort(rows.keys)


def add_peers(
    trainer: Trainer, weights: Weights, x: np.ndarray, outputs: np.ndarray, peers: np.ndarray
) -> np.ndarray:
    """Add to a model's `outputs` for `x` what it makes of the peers' embeddings of those rows."""
    if not len(x):
        return outputs
    inputs = trainer.inputs(x[:]).cpu() if ON_INPUTS in weights else None
    return coordinated(weights, torch.from_numpy(outputs), torch.from_numpy(peers), inputs).numpy()


def peer_contributions(model: ScoredModel, embeddings: np.ndarray) -> ScoreTable:
    """Measure what each peer's embeddings of the test rows add to the score. Above 0 is better.

    `only` is with that peer against with none, `added` is with all peers against with all but that
    one, and `rows` counts the test rows that the peer has too.
    """
    client, schema, test = model.client, model.client.schema, model.client.rows.test
    columns, alone = columns_of(schema.peers), client.trainer.outputs(model.weights, test.x)

    def score_with(*present: str) -> float:
        peers = np.full_like(embeddings, np.nan)
        for name in present:
            peers[:, columns[name]] = embeddings[:, columns[name]]
        outputs = add_peers(client.trainer, model.weights, test.x, alone, peers)
        scores = client.task.score(Predictions(outputs, model.calibration), test.y)
        return goodness(schema.metric, scores[schema.metric])

    with_none, with_all = score_with(), score_with(*columns)
    table: ScoreTable = {}
    for name, place in columns.items():
        only, added = score_with(name) - with_none, with_all - score_with(*columns.keys() - {name})
        if np.isfinite([only, added]).all():
            rows = int(np.isfinite(embeddings[:, place.start]).sum())
            table[name] = {"only": only, "added": added, "rows": rows}
    return table
