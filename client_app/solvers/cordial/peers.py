"""The peers' embeddings of a client's held-out rows, and what each peer is worth to it.

The server knows a client's rows only by rank: their places among its sorted keys.
"""

from dataclasses import replace

import numpy as np

from client_app.client import Client
from sarto_core.bundle import Bundle, Weights
from sarto_core.data.rows import Rows
from sarto_core.evaluation.results import PeerContribution
from sarto_core.models.coordination import columns_of
from sarto_core.tasks import goodness, task_of
from sarto_core.tasks.base import Calibration, Predictions

HELD_OUT = "held out"


def by_rank(rows: Rows) -> np.ndarray:
    """The number of the row that has each rank."""
    assert rows.keys is not None
    return np.argsort(rows.keys)


def show_peers(client: Client, received: Bundle) -> None:
    """From here on, the client's outputs for these rows take the peers into account."""
    if not client.schema.peers:
        return
    for split, embeddings in received.tensors.get(HELD_OUT, {}).items():
        rows = getattr(client.rows, split)
        peers = embeddings.numpy()[np.argsort(by_rank(rows))]
        client.rows = client.rows._replace(**{split: replace(rows, peers=peers)})


def help_from_peers(
    client: Client, weights: Weights, decision: Calibration
) -> dict[str, PeerContribution]:
    test, schema = client.rows.test, client.schema
    if test.peers is None or not len(test):
        return {}
    embeddings, columns = test.peers, columns_of(schema.peers)
    outputs = client.trainer.outputs_by_peers(weights, test.x)

    def merit(*present: str) -> float:
        peers = np.full_like(embeddings, np.nan)
        for name in present:
            peers[:, columns[name]] = embeddings[:, columns[name]]
        scores = task_of(schema).score(Predictions(outputs(peers), decision), test.y)
        return goodness(schema.metric, scores[schema.metric])

    with_none, with_all, found = merit(), merit(*columns), {}
    for name, own in columns.items():
        first, last = merit(name) - with_none, with_all - merit(*columns.keys() - {name})
        if np.isfinite([first, last]).all():
            rows = int(np.isfinite(embeddings[:, own.start]).sum())
            found[name] = PeerContribution(only=first, added=last, rows=rows)
    return found
