"""`algorithm.last_pass`: a client tunes what any method gives it, on its own rows."""

from client_app.client import Client
from client_app.evaluation.early_stopping import Best, best_of_passes
from client_app.passes import Pass, Trained
from sarto_core.bundle import Weights, digest

_FIRST_RATE = 0.5
"""As a share of `train.lr`. It falls evenly from there."""


def last_pass(client: Client, start: Weights, slot: int) -> Best:
    """The best of `start` and the epochs after it. Each of a client's candidates has a `slot`."""
    epochs = client.config.algorithm.last_epochs

    def step(number: int, weights: Weights, optimizer: Weights) -> Trained:
        lr = client.config.train.lr * _FIRST_RATE * (epochs + 2 - number) / epochs
        # The first trains nothing, so that `start` itself is in the running.
        work = Pass(weights, optimizer=optimizer, epochs=int(number > 1), lr=lr, stream="last pass")
        return client.run(work, number, epochs + 1)

    plan = {"passes": epochs + 1, "start": digest(start)}
    return best_of_passes(client, f"last-pass-{slot}", plan, start, step)
