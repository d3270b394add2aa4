"""What a client pays for `resnet18` at each width: bytes, the time of a step, and peak memory.

python benchmarks/widths/costs.py

Each width has a fresh process, which answers FjORD's training message on one core.
"""

import multiprocessing
import resource
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from client_app.client import Client
from client_app.rounds.train import run_solver
from client_app.solvers.fjord import Fjord
from client_app.training.network import Network
from sarto_core.bundle import Bundle
from sarto_core.config import compose
from sarto_core.data.inputs import ImageInputs
from sarto_core.data.rows import Rows, Splits
from sarto_core.data.schema import Schema
from sarto_core.methods.widths import WEIGHTS, parted, statistics_at
from sarto_core.models import build_model, weights_of
from sarto_core.protocol.messages import Request

STEPS, BATCH = 3, 32


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(width: float) -> tuple[int, float, float]:
    """A step is that of the client's own width, with no student beside it."""
    torch.set_num_threads(1)
    settings = {"model": "resnet18", "train.steps": STEPS, "train.batch_size": BATCH}
    config = compose({"algorithm": "fjord", **settings}).with_model(width=width)
    inputs = ImageInputs(height=32, width=32, channels=3, mean=120, std=64)
    schema = Schema(
        task="classification", inputs=inputs, metric="accuracy", classes=[*"0123456789"]
    )
    random, before = np.random.default_rng(0), peak_megabytes()
    rows = Rows(
        random.integers(256, size=(96, 32, 32, 3), dtype=np.uint8), random.integers(10, size=96)
    )
    model = build_model(config.model, schema, 0)
    network = Network(config, schema, model, torch.device("cpu"))
    source = SimpleNamespace(rows=lambda *_: Splits(rows, rows, rows))
    solver = Fjord(Client("a", Path(), config, schema, source, network, lambda *_: network))
    received = Bundle(
        dict(zip((WEIGHTS, statistics_at(width)), parted(weights_of(model)), strict=True)),
        {"widths": [width], "width": width},
    )
    for _ in range(2):  # the first warms up
        began = time.perf_counter()
        _, reply, _ = run_solver(solver, Request(round=1), received, Bundle())
    return reply.nbytes, (time.perf_counter() - began) / STEPS, peak_megabytes() - before


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        costs = {width: pool.apply(measure, (width,)) for width in (1.0, 0.6, 0.2)}
    for width, cost in costs.items():
        shares = [f"{part / whole:.1%}" for part, whole in zip(cost, costs[1.0], strict=True)]
        print(
            f"width {width}: {cost[0] / 1e6:.2f} MB sent ({shares[0]}), {1000 * cost[1]:.0f} ms a step "
            f"({shares[1]}), {cost[2]:.0f} MB above the idle process ({shares[2]})"
        )
