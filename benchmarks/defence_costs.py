"""What the defences cost: Krum and the median beside Flower's own, and a private step beside a plain one.

python benchmarks/defence_costs.py
"""

import logging
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedMedian, Krum

from client_app.passes import Pass
from client_app.privacy.mechanism import Mechanism
from client_app.training.trainer import Trainer
from sarto.flower.grid import claim_task_identity
from sarto_core.config import compose
from sarto_core.data.inputs import ImageInputs
from sarto_core.data.rows import Rows
from sarto_core.data.schema import Schema
from sarto_core.devices import computing
from sarto_core.models import build_model
from strategies.aggregators import aggregator_for
from strategies.aggregators.updates import Updates


def seconds(prepare: Callable[[], object], work: Callable[..., object]) -> float:
    times = []
    for _ in range(3):
        given, began = prepare(), time.perf_counter()
        work(given)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def aggregation() -> None:
    updates = torch.randn(100, 1_000_000, generator=torch.Generator().manual_seed(0))
    models, base = [[row] for row in updates], [torch.zeros(1_000_000)]
    claim_task_identity()
    logging.getLogger("flwr").setLevel(logging.ERROR)

    def replies() -> list[Message]:
        asked, count = Message(RecordDict(), 2, "train"), MetricRecord({"num-examples": 1})
        records = (ArrayRecord({"w": Array(row.numpy())}) for row in updates)
        return [
            Message(RecordDict({"arrays": r, "metrics": count}), reply_to=asked) for r in records
        ]

    for name, flowers in (("krum", Krum(num_malicious_nodes=25)), ("median", FedMedian())):
        rule = aggregator_for(compose({"aggregator": name}).aggregator)
        theirs = seconds(
            replies, lambda given, strategy=flowers: strategy.aggregate_train(1, given)
        )
        ours = seconds(
            lambda: models, lambda given, aggregate=rule: aggregate(Updates(given, base), [1] * 100)
        )
        print(
            f"{name}: Flower {theirs:.2f} s, sarto {ours:.2f} s, {theirs / ours:.1f} times as fast"
        )


def private_step(model: str, batch: int, steps: int) -> None:
    config = compose({"model": model, "train.batch_size": batch, "train.steps": steps})
    inputs = ImageInputs(height=28, width=28, channels=1, mean=128, std=64)
    schema = Schema(
        task="classification", inputs=inputs, metric="accuracy", classes=list("0123456789")
    )
    trainer = Trainer(
        build_model(config.model, schema, 0), schema, config.train, torch.device("cpu")
    )
    random = np.random.default_rng(0)
    rows = Rows(
        random.integers(256, size=(2048, 28, 28, 1), dtype=np.uint8), random.integers(10, size=2048)
    )
    with computing(1):
        plain, private = (
            seconds(
                lambda way=way: way,
                lambda mechanism: trainer.run(Pass(trainer.initial), rows, 0.01, 0, mechanism),
            )
            for way in (None, Mechanism(noise=1, rate=batch / len(rows), clip=1))
        )
    each = f"plain {1000 * plain / steps:.2f} ms, private {1000 * private / steps:.2f} ms"
    print(f"{model}, batch {batch}: {each}, {private / plain:.1f} times the cost")


aggregation()
for case in (("mlp", 32, 100), ("mlp", 256, 50), ("cnn", 32, 15)):
    private_step(*case)
