"""The model that a client would have by itself: the yardstick for all the others."""

from client_app.client import Client
from client_app.early_stopping import Best, best_of_passes
from client_app.passes import Pass, Trained
from sarto_core.bundle import Bundle, Weights

Alone = Best
_FEWEST_PASSES = 30


def passes_alone(rounds: int, rounds_trained: int) -> int:
    """As many as the client trained, and enough to be a fair rival where it was seldom sampled."""
    return max(rounds_trained, min(rounds, _FEWEST_PASSES))


def stored_alone(client: Client) -> Weights:
    return Bundle.load(client.folder / "alone.safetensors").tensors["best"]


def train_alone(client: Client, rounds_trained: int) -> Alone:
    passes = passes_alone(client.config.rounds, rounds_trained)

    def step(number: int, weights: Weights, optimizer: Weights) -> Trained:
        return client.run(Pass(weights, optimizer=optimizer), number, passes)

    return best_of_passes(client, "alone", {"passes": passes}, client.initial, step)
