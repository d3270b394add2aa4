"""Training at home, kept at the pass with the best validation score."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from client_app.client import Client
from client_app.passes import Trained
from sarto_core.bundle import Bundle, Weights
from sarto_core.metrics import RANKING, Scores, goodness, score

SAVE_EVERY = 4.0
_FOLDS = 4


class Best(NamedTuple):
    weights: Weights
    """Those with the best validation score."""
    val_losses: np.ndarray
    """Each validation row's loss, at the pass that the other folds of rows found best.

    The losses of `weights` would flatter them: they were picked for doing well on those rows.
    """


def best_of_passes(
    client: Client,
    name: str,
    plan: dict[str, Any],
    start: Weights,
    step: Callable[[int, Weights, Weights], Trained],
) -> Best:
    """`step` makes each of `plan["passes"]` from its number, the weights and the optimiser's state.

    Progress is saved under `name`, and picked up again while `plan` is the same.
    """
    passes, val = plan["passes"], client.rows.val
    plan = plan | {"train": client.config.train.model_dump(), "folds": _FOLDS}
    path = client.folder / f"{name}.safetensors"
    progress = Bundle.load(path) if path.exists() else Bundle()
    if progress.values.get("plan") != plan:
        first = {"latest": start, "best": start, "optimizer": {}}
        first["val"] = {"losses": torch.zeros(len(val), dtype=torch.float64)}
        progress = Bundle(first, {"plan": plan, "done": 0, "best": [None] * (_FOLDS + 1)})
    tensors, values, saved_at = progress.tensors, progress.values, time.monotonic()
    fold, losses = np.arange(len(val)) % _FOLDS, tensors["val"]["losses"].numpy()
    for number in range(values["done"] + 1, passes + 1):
        began = time.monotonic()
        trained = step(number, tensors["latest"], tensors["optimizer"])
        tensors |= {"latest": trained.weights, "optimizer": trained.optimizer}
        outputs = client.outputs(trained.weights, val)
        for left_out, best in enumerate(values["best"]):  # the last leaves no row out
            out = fold == left_out
            scores = _scores(client, outputs[~out], val.y[~out])
            if best is None or rank(client, scores) >= rank(client, best):
                values["best"][left_out] = scores
                losses[out] = client.costs(outputs[out], val.y[out])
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
    return Best(tensors["best"], losses)


def _scores(client: Client, outputs: np.ndarray, y: np.ndarray) -> Scores:
    return score(outputs, y, client.schema, ranking=_deciding_metric(client) in RANKING)


def _deciding_metric(client: Client) -> str:
    metric = client.schema.metric
    return "loss" if client.schema.outputs == 2 and metric != "accuracy" else metric


def rank(client: Client, scores: Scores) -> tuple[float, float]:
    """By the run's metric, then by loss. With no validation rows all tie, and the last wins.

    Scores that hang on a rare class, or on a threshold not yet chosen, would pick a lucky early pass.
    That weak `alone` would then show as a gain, so for two classes only accuracy comes before loss.
    """
    metric = _deciding_metric(client)
    return goodness(metric, scores[metric]), goodness("loss", scores["loss"])
