"""What the results say of each width of a nested model."""

import time
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

import torch

from sarto_core.config import Config
from sarto_core.data.schema import Schema
from sarto_core.methods.widths import label
from sarto_core.models import build_model
from sarto_core.models.parts import example_inputs

_REPEATS = 30


def mean_scores(
    clients: Iterable[Mapping[str, Any]], widths: Iterable[float], metric: str
) -> dict[str, float]:
    """Average each width's test score over the same honest clients: those that scored the most."""
    grid = [label(width) for width in widths]
    scored = [
        {p: score for p in grid if (score := client["widths"].get(p, {}).get(metric)) is not None}
        for client in clients
        if client["honest"]
    ]
    most = max(scored, key=len, default={})
    return {p: fmean(scores[p] for scores in scored if scores.keys() == most.keys()) for p in most}


@torch.no_grad()
def latency(config: Config, schema: Schema, width: float) -> float:
    """Return the seconds that this machine's processor takes to answer one row, at best."""
    model = build_model(
        config.with_model(width=width).model, schema, config.seed, blank=True
    ).eval()
    row, times = example_inputs(schema)[:1], []
    for _ in range(_REPEATS):
        began = time.perf_counter()
        model(row)
        times.append(time.perf_counter() - began)
    return round(min(times), 7)
