"""Time and server memory on a Ray cluster, a model of both, and its forecast for 100,000 clients.

python benchmarks/cluster.py           fit on four runs, and check on two more
python benchmarks/cluster.py --smoke   two tiny runs, whose figures mean nothing

The cluster is a head and two workers of one CPU, each in a network namespace on this machine.
docs/results/clusters.md explains the formulas.
"""

import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import torch
from scipy.optimize import nnls

from sarto.flower.grid import claim_task_identity
from sarto_core.config import compose, parse_overrides
from sarto_core.data.inputs import ImageInputs
from sarto_core.data.schema import Schema
from sarto_core.models import build_model
from sarto_core.runs.folder import RunFolder
from tests.deployment.federations import Process
from tests.processes import ROOT, SARTO
from tests.ray_cluster import ADDRESS, RayCluster, has_namespaces

MB = 1e6
BATCH, WORKERS, MOST_WORKERS = 16, 2, 32
LIGHT = (
    *("algorithm=fedavg", "partition=iid", "baseline=false", "eval_every=0", "rounds=5"),
    *("train.steps=1", f"train.batch_size={BATCH}", "threads=1", "device=cpu"),
)
# Clients in all, clients a round, and the width of an MLP's two hidden layers.
FITTED = [(8, 2, 32), (400, 40, 32), (12, 3, 1400), (16, 16, 1000)]
HELD_OUT = [(160, 24, 400), (10, 8, 2000)]


@dataclass(frozen=True)
class Point:
    clients: int
    cohort: int
    megabytes: float
    step: float
    """Seconds of one client's training."""
    workers: int


@dataclass(frozen=True)
class Formula:
    """A sum of fitted coefficients times `terms`, plus a part that is measured apart from the runs."""

    name: str
    terms: Callable[[Point], dict[str, float]]
    known: Callable[[Point, float], float]
    """Of a point, and the seconds of Flower's look at one message."""

    def fit(self, runs: dict[Point, dict[str, float]], look: float) -> np.ndarray:
        """Least squares of the relative error, with no negative coefficient."""
        seen = np.array([figures[self.name] for figures in runs.values()])
        rest = seen - [self.known(point, look) for point in runs]
        terms = np.array([list(self.terms(point).values()) for point in runs])
        return nnls(terms / seen[:, None], rest / seen)[0]

    def predict(self, point: Point, coefficients: np.ndarray, look: float) -> float:
        return float(coefficients @ list(self.terms(point).values())) + self.known(point, look)


FORMULAS = [
    Formula(
        "round s",
        lambda p: {"fixed": 1, "a message": p.cohort, "a MB": p.cohort * p.megabytes},
        lambda p, look: (
            p.cohort * p.step / min(p.workers, p.cohort) + look * p.clients * p.cohort / 2
        ),
    ),
    Formula(
        "server MB",
        lambda p: {"base": 1, "a client": p.clients, "copies": p.cohort * p.megabytes},
        lambda p, look: 0,
    ),
    Formula(
        "registration s",
        lambda p: {"fixed": 1, "a client": p.clients},
        lambda p, look: look * p.clients**2 / 4,
    ),
    Formula(
        "evaluation s",
        lambda p: {"fixed": 1, "a client": p.clients, "a MB": p.clients * p.megabytes},
        lambda p, look: look * p.clients**2 / 2,
    ),
]


def weigh(settings: Sequence[str], side: int, channels: int) -> tuple[float, float]:
    """A model's megabytes, and the seconds of one step on one thread."""
    inputs = ImageInputs(height=side, width=side, channels=channels, mean=0, std=1)
    schema = Schema(
        task="classification", inputs=inputs, metric="accuracy", classes=list("0123456789")
    )
    model = build_model(compose(parse_overrides(settings)).model, schema, seed=0)
    optimizer, x = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(BATCH, *inputs.shape)

    def step() -> None:
        optimizer.zero_grad()
        model(x).logsumexp(1).mean().backward()
        optimizer.step()

    size = sum(tensor.nbytes for tensor in model.state_dict().values())
    return size / MB, min(timeit.repeat(step, number=1, repeat=3))


def seconds_of_a_look(count: int = 200) -> float:
    """To find a node's message, Flower looks through all that are open, and it asks for every node.

    That is lost in the noise of a small run and rules a large one, so Flower's store is timed alone.
    """
    from flwr.app import Message, RecordDict
    from flwr.server.superlink.fleet.vce.vce_api import _register_nodes
    from flwr.server.superlink.linkstate import LinkStateFactory
    from flwr.server.superlink.linkstate.in_memory_linkstate import RunRecord
    from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID
    from flwr.supercore.object_store import ObjectStoreFactory
    from flwr.supercore.run import Run
    from flwr.superlink.federation import NoOpFederationManager

    claim_task_identity(run_id=1)
    factory = LinkStateFactory(
        FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory()
    )
    state, run = factory.state(), Run.create_empty(1)
    run.federation_id = NOOP_FEDERATION_ID
    state.run_ids[1] = RunRecord(run=run)
    idle, *busy = _register_nodes(count + 1, factory)
    state.message_ins_store |= {str(node): Message(RecordDict(), node, "train") for node in busy}
    seconds = min(timeit.repeat(lambda: state.get_message_ins(idle, 1), number=10, repeat=5))
    assert len(state.message_ins_store) == count, "Flower has dropped the messages as invalid"
    return seconds / 10 / count


def measure(
    cluster: RayCluster, clients: int, cohort: int, width: int
) -> tuple[Point, dict[str, float]]:
    model = "model=mlp", f"model.hidden=[{width},{width}]"
    point = Point(clients, cohort, *weigh(model, side=8, channels=1), WORKERS)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = RunFolder(Path(scratch, "run"))
        command = [
            *(*cluster.head.prefix, *SARTO, "run", "engine=simulation", *LIGHT, *model),
            *(f"partition.clients={clients}", f"clients_per_round={cohort}"),
            *(f"engine.address={ADDRESS}", f"out={folder.path}"),
        ]
        run = Process(command, Path(scratch, "log"), scratch, **cluster.variables)
        stack.callback(run.stop)
        called_at, peak = watch(run, folder)
        run.ends_with(0)
        history = folder.history()
        assert not any(record["dropped"] for record in history), run.output
        return point, {
            "round s": median(record["seconds"] for record in history[1:]),
            "server MB": peak,
            "registration s": folder.federation_file.stat().st_mtime - called_at,
            "evaluation s": folder.results_file.stat().st_mtime
            - folder.history_file.stat().st_mtime,
        }


def watch(run: Process, folder: RunFolder) -> tuple[float, float]:
    """When the ServerApp began the registration, and the most megabytes that its process held."""
    while run.poll() is None and "algorithm" not in folder.results():
        time.sleep(0.02)
    assert run.poll() is None, run.output
    called_at, peak = time.time(), 0.0
    status = Path(f"/proc/{run.descendant('flwr-simulation').pid}/status")
    # The line is gone once the process has ended.
    with suppress(OSError, IndexError):
        while True:
            peak = int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / MB
            time.sleep(0.05)
    return called_at, peak


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main(fitted: list[tuple[int, int, int]], held_out: list[tuple[int, int, int]]) -> None:
    if not has_namespaces():
        sys.exit("This needs Linux's network and mount namespaces, with bridges and veth.")
    torch.set_num_threads(1)
    look = seconds_of_a_look()
    with ExitStack() as stack:
        cluster = RayCluster(stack)
        cluster.variables["PYTHONPATH"] = str(ROOT)  # without the start-up tuning of the tests
        for _ in range(WORKERS):
            cluster.add_worker()
        known = dict(measure(cluster, *sizes) for sizes in fitted)
        unseen = dict(measure(cluster, *sizes) for sizes in held_out)
    fits = {formula.name: formula.fit(known, look) for formula in FORMULAS}

    def predict(point: Point) -> dict[str, float]:
        return {
            formula.name: formula.predict(point, fits[formula.name], look) for formula in FORMULAS
        }

    heading(f"Coefficients. Flower's look at one message takes {look * 1e6:.2f} µs.", "of", "are")
    for formula in FORMULAS:
        pairs = zip(formula.terms(next(iter(known))), fits[formula.name], strict=True)
        row(formula.name, ", ".join(f"{name} {figure(value)}" for name, value in pairs))
    heading("Measured (and the model's error)", "run", "clients", "a round", "model MB", *fits)
    for point, seen in (known | unseen).items():
        cells = [f"{figure(seen[k])} ({v / seen[k] - 1:+.0%})" for k, v in predict(point).items()]
        kind = "fitted" if point in known else "held out"
        row(kind, point.clients, point.cohort, figure(point.megabytes), *cells)
    title = f"Forecast: 100,000 clients, {MOST_WORKERS} workers, one step on 32×32 colour images"
    heading(title, "model", "a round", "model MB", *fits)
    for name in ("mlp", "cnn", "resnet18"):
        megabytes, step = weigh([f"model={name}"], side=32, channels=3)
        for cohort in (100, 1000):
            forecast = predict(Point(100_000, cohort, megabytes, step, MOST_WORKERS))
            row(name, cohort, figure(megabytes), *map(figure, forecast.values()))


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["--smoke"]):
        sys.exit(__doc__)
    main(*(([(8, 2, 32)], [(4, 4, 200)]) if sys.argv[1:] else (FITTED, HELD_OUT)))
