"""What a real federation costs, with every process on this machine and TLS on loopback.

python benchmarks/deployment/costs.py rounds [NODES...]    seconds an exchange, and a round
python benchmarks/deployment/costs.py masked               a round of cnn, with and without masks
python benchmarks/deployment/costs.py cordial              Pairwise-10 on 4 nodes
python benchmarks/deployment/costs.py site FOLDER TARGET   a site's start and memory, on CSV files
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil

from sarto_core.config import compose
from sarto_core.data.sources import open_dataset
from sarto_core.storage import cache_folder
from tests.deployment.federations import Federation, federation

NOTHING_TO_COMPUTE = "algorithm=local", "model=linear", "train.steps=1", "secure=false"


@contextmanager
def serving(names: list[str]) -> Iterator[Federation]:
    with tempfile.TemporaryDirectory() as scratch, federation(Path(scratch), names) as fed:
        fed.serve()
        yield fed


@contextmanager
def nodes_online(count: int, data: str = "digits", **variables: str) -> Iterator[Federation]:
    open_dataset(compose({"data": data}))  # the sites have no network to download it from
    with serving(names := [*map(str, range(count))]) as fed:
        fed.join_all(names, data, SARTO_CACHE=str(cache_folder()), **variables)
        yield fed


def run(fed: Federation, *settings: str):
    process, folder = fed.run(Path(tempfile.mkdtemp(dir=fed.root)).name, *settings)
    process.ends_with(0)
    return folder


def seconds_a_round(fed: Federation, rounds: int, *settings: str) -> float:
    """The median, without the first round."""
    usual = f"partition.clients={len(fed.online())}", "eval_every=0", "baseline=false"
    history = run(fed, *usual, f"rounds={rounds}", *settings).history()
    assert not any(record["dropped"] for record in history)
    return median(record["seconds"] for record in history[1:])


def rounds(*counts: str) -> None:
    print("| nodes | an empty exchange | a round of Ditto | with scoring |")
    for count in map(int, counts or (2, 16, 200)):
        works = NOTHING_TO_COMPUTE, ["algorithm=ditto"], ["algorithm=ditto", "eval_every=1"]
        with nodes_online(count) as fed:
            played = 11 if count < 50 else 3
            times = [seconds_a_round(fed, played, "partition=iid", *work) for work in works]
        print(f"| {count} | {' | '.join(f'{seconds:.2f}' for seconds in times)} |", flush=True)


def masked() -> None:
    print("| workload | plain, s | masked, s | times as long |")
    with nodes_online(8, "fashion_mnist") as fed:
        for algorithm, rows in ("fedavg", 70_000), ("fedavg", 12_000):
            work = "data=fashion_mnist", "model=cnn", f"algorithm={algorithm}", f"data.limit={rows}"
            plain, secure = (
                seconds_a_round(fed, 5, *work, f"secure={on}") for on in ("false", "true")
            )
            times = f"{plain:.1f} | {secure:.1f} | {secure / plain:.2f}"
            print(f"| {algorithm}, {rows:,} rows | {times} |", flush=True)


def cordial() -> None:
    with nodes_online(4, "pairwise10") as fed:
        started = time.monotonic()
        folder = run(fed, "algorithm=cordial", "data=pairwise10", "eval_every=0", "baseline=false")
        accuracy = folder.results()["summary"]["federated"]["accuracy"]["mean"]
        print(f"Accuracy {accuracy:.2%} in {time.monotonic() - started:.0f} s")


def site(source: str, target: str) -> None:
    files = {file.stem: file.absolute() for file in sorted(Path(source).glob("*.csv"))}
    with serving(list(files)) as fed:
        fed.approve_everything()
        starts = []
        for name, file in files.items():
            began = time.monotonic()
            fed.join(name, f"data.target={target}", data=file).await_text("Connected")
            starts.append(time.monotonic() - began)
        print(f"Joined in {median(starts):.1f} s\n| after | resident MB | of which private |")
        for algorithm in (None, "glm", "stack", "ditto"):
            if algorithm:
                run(fed, "data=table", f"data.target={target}", f"algorithm={algorithm}")
            held = max(
                psutil.Process(client.pid).memory_full_info() for client in fed.clients.values()
            )
            print(f"| {algorithm or 'joining'} | {held.rss / 1e6:.0f} | {held.uss / 1e6:.0f} |")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (rounds, masked, cordial, site)}
    if len(sys.argv) < 2 or sys.argv[1] not in measures:
        sys.exit(__doc__)
    measures[sys.argv[1]](*sys.argv[2:])
    print(f"Load average: {os.getloadavg()[0]:.1f}")
