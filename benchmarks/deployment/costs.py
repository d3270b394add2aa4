"""What a real federation costs, with every process on this machine and TLS on loopback.

python benchmarks/deployment.py rounds [NODES...]   seconds a round, and a client's memory
python benchmarks/deployment.py masked              a round of cnn on 8 nodes, with and without masks
python benchmarks/deployment.py stock               the same round with Flower's own SuperNodes
python benchmarks/deployment.py cordial             Pairwise-10 on 4 nodes
python benchmarks/deployment.py size                the installed size of a client
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path
from statistics import median

import psutil
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from client_app.policy import Policy
from sarto.deploy import keys
from sarto.deploy.kit import Kit
from sarto.deploy.membership import initialise
from sarto.deploy.status import await_server
from sarto.flower.launch import free_port
from sarto_core.runs.folder import RunFolder

SARTO = [sys.executable, "-m", "sarto"]
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
MB = 1e6


@contextmanager
def federation(
    nodes: int, stock: bool = False, data: str = "digits"
) -> Iterator[tuple[Path, list[psutil.Process]]]:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        root, names = Path(scratch), [str(number) for number in range(nodes)]
        folder = initialise(root / "fed", "127.0.0.1", free_port(), names)

        def start(*command: object) -> psutil.Process:
            process = subprocess.Popen(
                list(map(str, command)),
                env=ENVIRONMENT | {"FLWR_HOME": str(root / "flwr")},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return psutil.Process(process.pid)

        def join(name: str) -> psutil.Process:
            site = root / name
            if not stock:
                return start(*SARTO, "join", folder.kit(name), "--data", data, "--dir", site)
            site.mkdir()
            Policy(name=name, data=data).save(site)
            kit = Kit.load(folder.kit(name))
            keys.write_secret(site / "key", keys.private_text(kit.key))
            return start(
                *("flower-supernode", "--superlink", kit.address, "--port", free_port()),
                *("--root-certificates", folder.ca_file, "--node-config", f'site="{site}"'),
                *("--auth-supernode-private-key", site / "key"),
            )

        start(*SARTO, "serve", folder.path)
        await_server(folder)
        yield root, [join(name) for name in names]


def seconds_a_round(root: Path, nodes: int, rounds: int, eval_every: int, *more: str) -> float:
    """The median, without the first round. Without `more` it is of Ditto with `mlp` on `digits`."""
    out = Path(tempfile.mkdtemp(dir=root))
    settings = {"engine": "deployment", "engine.dir": root / "fed", "engine.wait": 600, "out": out}
    settings |= {"partition.clients": nodes, "rounds": rounds, "eval_every": eval_every}
    settings |= {"algorithm": "ditto", "threads": 1, "device": "cpu", "baseline": False}
    command = [*SARTO, "run", *(f"{key}={value}" for key, value in settings.items()), *more]
    subprocess.run(command, check=True, capture_output=True)
    history = RunFolder(out).history()
    assert not any(record["dropped"] for record in history)
    return median(record["seconds"] for record in history[1:])


def rounds(*counts: str) -> None:
    print("nodes  s a round  with scoring  resident MB  of it private")
    for nodes in map(int, counts or (2, 8, 16)):
        with federation(nodes) as (root, clients):
            plain, scored = (seconds_a_round(root, nodes, 11, every) for every in (0, 1))
            memory = max((client.memory_full_info() for client in clients), key=lambda m: m.rss)
        print(
            f"{nodes:5} {plain:10.2f} {scored:13.2f} {memory.rss / MB:12.0f} {memory.uss / MB:14.0f}"
        )


def masked() -> None:
    print("| workload | plain, s | masked, s | times as long |")
    with federation(8, data="fashion_mnist") as (root, _):
        for algorithm, rows in ("ditto", 70_000), ("fedavg", 70_000), ("fedavg", 12_000):
            work = "data=fashion_mnist", "model=cnn", f"algorithm={algorithm}", f"data.limit={rows}"
            plain, secure = (
                seconds_a_round(root, 8, 5, 0, *work, f"secure={on}") for on in ("false", "true")
            )
            times = f"{plain:.1f} | {secure:.1f} | {secure / plain:.2f}"
            print(f"| {algorithm}, {rows:,} rows | {times} |", flush=True)


def stock() -> None:
    for name, is_stock in (("sarto join", False), ("flower-supernode", True)):
        with federation(2, is_stock) as (root, _):
            print(f"{name:17} {seconds_a_round(root, 2, 6, 0):.2f} s a round, 2 nodes")


def cordial() -> None:
    with federation(4, data="pairwise10") as (root, _):
        settings = "algorithm=cordial", "data=pairwise10", "eval_every=0", "baseline=false"
        engine = "engine=deployment", f"engine.dir={root / 'fed'}", "engine.wait=600", "threads=1"
        started, command = time.monotonic(), [*SARTO, "run", *settings, *engine, f"out={root}/run"]
        subprocess.run(command, check=True, capture_output=True)
        accuracy = RunFolder(root / "run").results()["summary"]["federated"]["accuracy"]["mean"]
        print(f"Accuracy {accuracy:.2%} in {time.monotonic() - started:.0f} s")


def size() -> None:
    files: dict[str, dict[Path, int]] = {}
    wanted, seen = [Requirement("sarto")], set()
    while wanted:
        requirement = wanted.pop()
        name, extras = canonicalize_name(requirement.name), frozenset({"", *requirement.extras})
        if (name, extras) in seen:
            continue
        seen.add((name, extras))
        package = max(metadata.distributions(name=name), key=lambda found: len(found.files or ()))
        paths = [Path(str(file.locate())) for file in package.files or ()]
        files[name] = {path: path.stat().st_size for path in paths if path.is_file()}
        for needed in map(Requirement, package.requires or ()):
            if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in extras):
                wanted.append(needed)
    for_gpus = ("nvidia", "cuda", "triton")
    on_cpu = {
        name: sum(
            size
            for path, size in by_path.items()
            if not (".so" in path.name and "cuda" in path.name)
        )
        for name, by_path in files.items()
        if not name.startswith(for_gpus)
    }
    total = sum(sum(by_path.values()) for by_path in files.values())
    print(f"{total / MB:.0f} MB in {len(files)} packages, with torch {metadata.version('torch')}")
    print(f"{sum(on_cpu.values()) / MB:.0f} MB without CUDA's packages and libraries, of which")
    for name in sorted(on_cpu, key=lambda name: -on_cpu[name])[:8]:
        print(f"{on_cpu[name] / MB:6.0f}  {name}")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (rounds, masked, stock, cordial, size)}
    if len(sys.argv) < 2 or sys.argv[1] not in measures:
        sys.exit(__doc__)
    measures[sys.argv[1]](*sys.argv[2:])
    print(f"Load average: {os.getloadavg()[0]:.1f}")
