"""The model that a client would have by itself: the yardstick for all the others."""

import time

from client_app.client import Client
from client_app.passes import Pass
from sarto_core.bundle import Bundle, Weights
from sarto_core.metrics import Scores, goodness

SAVE_EVERY = 4.0
_FEWEST_PASSES = 30


def passes_alone(rounds: int, rounds_trained: int) -> int:
    """As many as the client trained, and enough to be a fair rival where it was seldom sampled."""
    return max(rounds_trained, min(rounds, _FEWEST_PASSES))


def train_alone(client: Client, rounds_trained: int) -> Weights:
    """The weights at the best validation score. Progress is saved, and picked up again."""
    passes = passes_alone(client.config.rounds, rounds_trained)
    plan = {"passes": passes, "train": client.config.train.model_dump()}
    path = client.folder / "alone.safetensors"
    progress = Bundle.load(path) if path.exists() else Bundle()
    if progress.values.get("plan") != plan:
        start = {"latest": client.initial, "best": client.initial, "optimizer": {}}
        progress = Bundle(start, {"plan": plan, "done": 0, "best": None})
    tensors, values, saved_at = progress.tensors, progress.values, time.monotonic()
    for number in range(values["done"] + 1, passes + 1):
        began = time.monotonic()
        work = Pass(tensors["latest"], optimizer=tensors["optimizer"])
        trained = client.run(work, number, passes)
        tensors |= {"latest": trained.weights, "optimizer": trained.optimizer}
        scores = client.score(trained.weights, client.rows.val)
        if values["best"] is None or _rank(client, scores) >= _rank(client, values["best"]):
            tensors["best"], values["best"] = trained.weights, scores
        values["done"] = number
        if number == passes:
            del tensors["latest"], tensors["optimizer"]
        now = time.monotonic()
        if number == passes or now - saved_at + (now - began) >= SAVE_EVERY:
            client.folder.mkdir(parents=True, exist_ok=True)
            progress.save(path)
            saved_at = now
    return tensors["best"]


def _rank(client: Client, scores: Scores) -> tuple[float, float]:
    """By the run's metric, then by loss. With no validation rows all tie, and the last wins."""
    metric = client.schema.metric
    return goodness(metric, scores[metric]), goodness("loss", scores["loss"])
