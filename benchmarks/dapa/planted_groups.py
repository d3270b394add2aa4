"""Four rotations of MNIST among 20 clients: who finds them, and where DAPA stops finding them.

python benchmarks/dapa/planted_groups.py [data.path=FOLDER]
"""

import sys
from pathlib import Path
from statistics import fmean

from sklearn.metrics import adjusted_rand_score

import sarto

OUT = Path("benchmarks/results/planted-groups")
SETTINGS = (
    *(
        "data=mnist",
        "model=mlp",
        "partition=rotation",
        "partition.groups=4",
        "partition.clients=20",
    ),
    *("seed=0,1,2", "eval_every=0", "baseline=false", "algorithm.last_pass=0", *sys.argv[1:]),
)


def rand_index(run: sarto.Run) -> float:
    clusters = run.results["details"].get("clusters", [list(run.results["clients"])])
    found = {int(name): number for number, names in enumerate(clusters) for name in names}
    return adjusted_rand_score([client % 4 for client in found], list(found.values()))


def show(out: str, *swept: str) -> None:
    by_setting: dict[str, list[sarto.Run]] = {}
    for cell, run in sarto.compare(*SETTINGS, *swept, out=OUT / out).runs.items():
        by_setting.setdefault(cell.rpartition(", seed=")[0], []).append(run)
    for setting, runs in by_setting.items():
        accuracy = fmean(run.results["summary"]["federated"]["accuracy"]["mean"] for run in runs)
        indices = ", ".join(f"{rand_index(run):.2f}" for run in runs)
        print(f"{setting}: accuracy {accuracy:.1%}, adjusted Rand index {indices}", flush=True)


show(
    "methods",
    "data.limit=6000",
    "rounds=15",
    "algorithm=dapa,cfl,ifca,fedavg,local",
    "algorithm.k=4",
)
# 60% of the rows train: 45, 180 and 600 at each client. The run ends once the sketches are in.
show(
    "budgets",
    *("algorithm=dapa", "rounds=4", "algorithm.warmup=3"),
    *("data.limit=1500,6000,20000", "algorithm.epsilon=0.5,1,2,4,8"),
)
