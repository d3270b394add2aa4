"""How common each class is in some rows, as an offset to a model's logits."""

import math

import numpy as np
import torch
from torch import Tensor

from sarto_core.data.rows import Rows
from sarto_core.data.schema import Schema
from sarto_core.tasks.classification.calibration import log_softmax

_PRIOR_ROWS = 0.1
"""Added to each class, so that one which the rows lack has a finite logit."""
_PRIOR_GRID = 0.1, 0.3, 1, 3, 10, 100, 1000
_ITERATIONS = 50


def log_shares(rows: Rows, schema: Schema) -> Tensor:
    """Return the log of each class's share over an equal share, or zeros for other targets.

    A row counts with the weight that its class has in the loss.
    """
    if not schema.classes:
        return torch.zeros(schema.outputs)
    counts = np.bincount(rows.y, minlength=schema.outputs) + _PRIOR_ROWS
    counts = counts * np.array(schema.class_weights or 1)
    return torch.tensor(np.log(counts / counts.mean())).float()


def label_shift(logits: np.ndarray, y: np.ndarray, schema: Schema) -> Tensor:
    """Return the offsets log g with which a model expects each class about as often as `y` has it.

    With n rows of a class where the model expects m, g is near (n + κ) / (m + κ). The κ is the one under
    which the counts are likeliest, if g is Gamma(κ, κ): large where they differ only by chance.
    """
    probabilities = np.exp(log_softmax(logits)).clip(min=1e-30)
    weights = np.array(schema.class_weights or np.ones(schema.outputs))[y]
    weights /= weights.mean()
    counts, expected = np.bincount(y, weights, schema.outputs), weights @ probabilities

    def likelihood(k: float) -> float:
        terms = np.vectorize(math.lgamma)(counts + k) - math.lgamma(k) + k * np.log(k)
        return (terms - (counts + k) * np.log(expected + k)).sum()

    prior, gains = max(_PRIOR_GRID, key=likelihood), np.ones(schema.outputs)
    for _ in range(_ITERATIONS):  # each lowers the penalised cross-entropy
        gains = (counts + prior) / ((weights / (probabilities @ gains)) @ probabilities + prior)
    return torch.tensor(np.log(gains)).float()
