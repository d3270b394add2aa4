"""Accuracy at each width, with five equal tiers, scaled to two cores.

python benchmarks/widths/accuracy.py femnist|shakespeare|cifar10 [KEY=VALUE…]

Each task's file beside this one says how to run the paper's scale.
"""

import sys
from pathlib import Path
from statistics import fmean

import sarto

if __name__ == "__main__":
    task, *overrides = sys.argv[1:]
    config, out = Path(__file__).with_name(f"{task}.yaml"), f"out=benchmarks/results/widths-{task}"
    compared = sarto.compare(out, *overrides, config=config)
    print(compared, "| method | 0.2 | 0.4 | 0.6 | 0.8 | 1.0 | mean |", sep="\n")
    for row in compared.rows:
        widths = [
            run["details"].get("widths") or {"0.2": run["summary"]["federated"]["accuracy"]["mean"]}
            for run in (sarto.load(path).results for path in row.runs)
        ]
        means = [fmean(by_width[width] for by_width in widths) for width in widths[0]]
        cells = [f"{100 * mean:.1f}" for mean in (*means, *[fmean(means)] * (len(means) > 1))]
        print(f"| {row.method} {row.setting} | {' | '.join(cells)} |")
