"""Ditto against its shared model (which is FedAvg's, bit for bit) and against training alone.

python benchmarks/ditto_accuracy.py [KEY=VALUE ...]

Run it again to resume. Add data.path=FOLDER to use a local copy of the data.
"""

import sys
from pathlib import Path

import sarto

TASK = "data=fashion_mnist", "partition=dirichlet", "partition.alpha=0.1", "partition.clients=20"

overrides = sys.argv[1:]
given = dict(override.split("=", 1) for override in overrides)
out = Path(given.get("out", Path(__file__).parent / "results" / "ditto-fashion_mnist"))
run = (
    sarto.resume(out) if out.exists() else sarto.run("algorithm=ditto", *TASK, *overrides, out=out)
)

print("| model | mean | weighted | spread | worst decile |\n| --- | --- | --- | --- | --- |")
for role in ("alone", "global", "federated", "final"):
    figures = run.results["summary"][role]["accuracy"].values()
    print(f"| `{role}` | {' | '.join(f'{100 * figure:.1f}' for figure in figures)} |")
traffic, seconds = run.results["traffic"], run.results["seconds"]
print(f"{traffic['up_bytes']:,} bytes up, {traffic['down_bytes']:,} down, {seconds['total']:.0f} s")
