"""The model that a client would have by itself: the yardstick for all the others."""

import time
from typing import NamedTuple

import numpy as np
import torch

from client_app.client import Client
from client_app.passes import Pass
from sarto_core.bundle import Bundle, Weights
from sarto_core.metrics import RANKING, Scores, goodness, row_losses, score

SAVE_EVERY = 4.0
_FEWEST_PASSES = 30
_FOLDS = 4


def passes_alone(rounds: int, rounds_trained: int) -> int:
    """As many as the client trained, and enough to be a fair rival where it was seldom sampled."""
    return max(rounds_trained, min(rounds, _FEWEST_PASSES))


class Alone(NamedTuple):
    weights: Weights
    """Those with the best validation score."""
    val_losses: np.ndarray
    """Each validation row's loss, at the pass that the other folds of rows found best.

    The losses of `weights` would flatter them: they were picked for doing well on those rows.
    """


def train_alone(client: Client, rounds_trained: int) -> Alone:
    """Progress is saved, and picked up again."""
    passes, val = passes_alone(client.config.rounds, rounds_trained), client.rows.val
    plan = {"passes": passes, "train": client.config.train.model_dump(), "folds": _FOLDS}
    path = client.folder / "alone.safetensors"
    progress = Bundle.load(path) if path.exists() else Bundle()
    if progress.values.get("plan") != plan:
        start = {"latest": client.initial, "best": client.initial, "optimizer": {}}
        start["val"] = {"losses": torch.zeros(len(val), dtype=torch.float64)}
        progress = Bundle(start, {"plan": plan, "done": 0, "best": [None] * (_FOLDS + 1)})
    tensors, values, saved_at = progress.tensors, progress.values, time.monotonic()
    fold, losses = np.arange(len(val)) % _FOLDS, tensors["val"]["losses"].numpy()
    for number in range(values["done"] + 1, passes + 1):
        began = time.monotonic()
        work = Pass(tensors["latest"], optimizer=tensors["optimizer"])
        trained = client.run(work, number, passes)
        tensors |= {"latest": trained.weights, "optimizer": trained.optimizer}
        outputs = client.outputs(trained.weights, val)
        for left_out, best in enumerate(values["best"]):  # the last leaves no row out
            out = fold == left_out
            scores = _scores(client, outputs[~out], val.y[~out])
            if best is None or _rank(client, scores) >= _rank(client, best):
                values["best"][left_out] = scores
                losses[out] = row_losses(outputs[out], val.y[out], client.schema)
                if left_out == _FOLDS:
                    tensors["best"] = trained.weights
        values["done"] = number
        if number == passes:
            del tensors["latest"], tensors["optimizer"]
        now = time.monotonic()
        if number == passes or now - saved_at + (now - began) >= SAVE_EVERY:
            client.folder.mkdir(parents=True, exist_ok=True)
            progress.save(path)
            saved_at = now
    return Alone(tensors["best"], losses)


def _scores(client: Client, outputs: np.ndarray, y: np.ndarray) -> Scores:
    return score(outputs, y, client.schema, ranking=_deciding_metric(client) in RANKING)


def _deciding_metric(client: Client) -> str:
    metric = client.schema.metric
    return "loss" if client.schema.outputs == 2 and metric != "accuracy" else metric


def _rank(client: Client, scores: Scores) -> tuple[float, float]:
    """By the run's metric, then by loss. With no validation rows all tie, and the last wins.

    Scores that hang on a rare class, or on a threshold not yet chosen, would pick a lucky early pass.
    That weak `alone` would then show as a gain, so for two classes only accuracy comes before loss.
    """
    metric = _deciding_metric(client)
    return goodness(metric, scores[metric]), goodness("loss", scores["loss"])
