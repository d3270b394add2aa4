"""Accuracy at each width, with five equal tiers, scaled to two cores.

python benchmarks/widths/accuracy.py femnist|shakespeare|cifar10 [KEY=VALUE…]

For the paper's scale, add: partition.clients=null clients_per_round=10 rounds=500 (for CIFAR-10,
data.limit=null partition.clients=100; for Shakespeare, data.window=80 data.stride=1).
"""

import sys
from pathlib import Path
from statistics import fmean

import sarto

TASKS = {
    "femnist": ("partition.clients=30", "rounds=40", "train.batch_size=16", "train.lr=0.1"),
    "shakespeare": ("partition.clients=20", "rounds=15", "data.window=12", "data.stride=15"),
    "cifar10": (
        *("model=resnet18", "data.limit=1000", "partition=iid", "partition.clients=5"),
        *("rounds=8", "train.batch_size=16", "split.val=0.1", "split.test=0.3"),
    ),
}

task, *overrides = sys.argv[1:]
runs = sarto.compare(
    *(f"data={task}", *TASKS[task], f"out=benchmarks/results/widths-{task}", *overrides),
    config=Path(__file__).with_name("methods.yaml"),
).runs
by_method: dict[str, list[dict]] = {}
for cell, run in runs.items():
    by_method.setdefault(cell.rpartition(", seed=")[0], []).append(run.results)
widest = {run["seed"]: run["details"]["tiers"]["1.0"] for run in next(iter(by_method.values()))}

print("| method | 0.2 | 0.4 | 0.6 | 0.8 | 1.0 | mean | the widest tier |")
for method, results in by_method.items():
    widths = [
        run["details"].get("widths") or {"0.2": run["summary"]["federated"]["accuracy"]["mean"]}
        for run in results
    ]
    means = [fmean(by_width[width] for by_width in widths) for width in widths[0]]
    tier = fmean(
        run["clients"][name]["test"]["federated"]["accuracy"]
        for run in results
        for name in widest[run["seed"]]
    )
    cells = (
        [f"{100 * mean:.1f}" for mean in (*means, fmean(means))]
        if len(means) > 1
        else [f"{100 * means[0]:.1f}", *[""] * 5]
    )
    print(f"| {method} | {' | '.join(cells)} | {100 * tier:.1f} |")
