"""The last pass: a client fits a model's output biases to its classes, and then fine-tunes it."""

import numpy as np

from client_app.class_shares import label_shift
from client_app.client import Client
from client_app.evaluation.early_stopping import Best, best_of_passes
from client_app.passes import Pass, Trained
from sarto_core.bundle import Weights, digest
from sarto_core.models.parts import output_bias

_FIRST_RATE = 0.5
"""As a share of `train.lr`. It falls evenly from there."""
_CHECKED_ROWS = 2


def last_pass(client: Client, start: Weights, slot: int) -> Best:
    """Fine-tune `start` for `algorithm.last_pass` epochs. Each candidate has its own `slot`."""
    epochs = client.config.algorithm.last_epochs

    def step(number: int, weights: Weights, optimizer: Weights) -> Trained:
        epoch = number - 2  # the first two train nothing, so that their models are in the running
        if epoch < 1:
            weights = shifted(client, weights) if epoch == 0 else weights
            return Trained(weights, {}, loss=0, first_loss=0, steps=0, lr=0, diverged=False)
        lr = client.config.train.lr * _FIRST_RATE * (epochs + 1 - epoch) / epochs
        work = Pass(weights, optimizer=optimizer, epochs=1, lr=lr, stream="last pass")
        return client.run(work, epoch + 1, epochs + 1)

    plan = {"passes": epochs + 2, "start": digest(start)}
    return best_of_passes(client, f"last-pass-{slot}", plan, start, step)


def shifted(client: Client, weights: Weights) -> Weights:
    """Return a classifier with its output biases moved to the client's mix of classes.

    A few epochs of SGD would move them only part of the way. Any other model is returned as it is.
    """
    trainer, rows = client.trainer, client.rows.train
    bias = output_bias(trainer.model)
    if bias is None or not (client.schema.classes and len(rows) and bias in trainer.trainable):
        return weights
    logits = trainer.outputs(weights, rows.x)
    if weights[bias].shape != logits.shape[1:] or not np.isfinite(logits).all():
        return weights
    shift = label_shift(logits, rows.y, client.schema)
    moved = weights | {bias: weights[bias] + shift.to(weights[bias].dtype)}
    # Layers after the head may rescale its outputs. An equal change to all classes does not count.
    change = trainer.outputs(moved, rows.x[:_CHECKED_ROWS]) - logits[:_CHECKED_ROWS]
    return moved if np.ptp(change - shift.numpy(), axis=1).max() < 0.01 else weights
