"""Runs passes at home, and keeps the one with the best validation score."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from client_app.client import Client
from client_app.passes import Trained
from sarto_core.bundle import Bundle, Weights
from sarto_core.evaluation.selection import Gap
from sarto_core.tasks import all_metrics, goodness
from sarto_core.tasks.base import Predictions, Scores

SAVE_EVERY = 4.0
_FOLDS = 4


class Best(NamedTuple):
    """The weights that early stopping kept, with their outputs on the validation rows."""

    weights: Weights
    """Those with the best validation score."""
    val_outputs: np.ndarray
    """Each validation row's outputs, at the pass that the other folds of rows found best.

    Those of `weights` would flatter them: they were picked for doing well on those rows.
    """


def best_of_passes(
    client: Client,
    name: str,
    plan: dict[str, Any],
    start: Weights,
    step: Callable[[int, Weights, Weights], Trained],
    *,
    prefer_last: bool = False,
) -> Best:
    """Run `plan["passes"]` passes, and keep the one with the best validation score.

    `step` makes each from its number, the weights and the optimiser's state.

    With `prefer_last`, the last pass is kept unless the best is clearly better. Progress is saved
    under `name`, and picked up again while `plan` is the same.
    """
    passes, val = plan["passes"], client.rows.val
    plan = plan | {
        "train": client.config.train.model_dump(),
        "folds": _FOLDS,
        "prefer_last": prefer_last,
    }
    path = client.folder / f"{name}.safetensors"
    progress = Bundle.load(path) if path.exists() else Bundle()
    if progress.values.get("plan") != plan:
        first = {"latest": start, "best": start, "optimizer": {}, "outputs": {}}
        progress = Bundle(first, {"plan": plan, "done": 0, "best": [None] * (_FOLDS + 1)})
    tensors, values, saved_at = progress.tensors, progress.values, time.monotonic()
    fold, at_best = np.arange(len(val)) % _FOLDS, tensors["outputs"]
    for number in range(values["done"] + 1, passes + 1):
        began = time.monotonic()
        trained = step(number, tensors["latest"], tensors["optimizer"])
        tensors |= {"latest": trained.weights, "optimizer": trained.optimizer}
        outputs = client.outputs(trained.weights, val)
        for left_out, best in enumerate(values["best"]):  # the last leaves no row out
            kept, key = fold != left_out, str(left_out)
            scores = _scores(client, outputs[kept], val.y[kept])
            better = best is None or rank(client, scores) >= rank(client, best)
            if not better and prefer_last and number == passes:
                earlier = np.asarray(at_best[key])[kept]
                better = not _clearly_better(client, earlier, outputs[kept], val.y[kept])
            if better:
                values["best"][left_out], at_best[key] = scores, outputs.copy()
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
    by_fold = np.stack([np.asarray(at_best[str(left_out)]) for left_out in range(_FOLDS)])
    return Best(tensors["best"], by_fold[fold, np.arange(len(val))])


def _clearly_better(client: Client, earlier: np.ndarray, last: np.ndarray, y: np.ndarray) -> bool:
    """Whether the best-ranked pass should replace the last, given the outputs of both.

    A score that counts rows is noisy, and its best pass is mostly a lucky, undertrained one. That
    pass must therefore lead by over a standard error, in mistakes and in loss.
    """
    schema, task = client.schema, client.task
    if (
        all_metrics()[_deciding_metric(client)].is_error
        or not schema.classes
        or not np.isfinite(last).all()
    ):
        return True
    mistakes = (last.argmax(axis=1) != y).astype(float) - (earlier.argmax(axis=1) != y)
    if schema.metric == "balanced_accuracy":
        mistakes /= np.bincount(y)[y]
    losses = task.row_losses(last, y) - task.row_losses(earlier, y)
    leads = Gap.between(mistakes, np.zeros(len(y))), Gap.between(losses, np.zeros(len(y)))
    # A lead of one row is exactly one standard error, but for rounding.
    return len(y) > 1 and all(lead and lead.mean > 1.000001 * lead.error for lead in leads)


def _scores(client: Client, outputs: np.ndarray, y: np.ndarray) -> Scores:
    slow = all_metrics()[_deciding_metric(client)].is_slow
    return client.task.score(Predictions(outputs), y, slow=slow)


def _deciding_metric(client: Client) -> str:
    return client.task.stopping_metric(client.schema.metric)


def rank(client: Client, scores: Scores) -> tuple[float, float]:
    """Order models by the task's stopping metric, then by loss. With no validation rows all tie."""
    metric = _deciding_metric(client)
    return goodness(metric, scores[metric]), goodness("loss", scores["loss"])
