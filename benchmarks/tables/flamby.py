"""FLamby's Fed-Heart-Disease on its own split: each site's test accuracy, and their mean.

python benchmarks/tables/flamby.py DATA

DATA/heart_disease/flamby_split.csv lists each row's site, number and side.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
import sources

import sarto

data = Path(sys.argv[1])
sides = pd.read_csv(data / "heart_disease" / "flamby_split.csv")
table = sides.merge(sources.heart(data).reset_index()).drop(columns=["row", "slope", "ca", "thal"])
train, test = (table[table.split == side].drop(columns="split") for side in ("train", "test"))
found = []
for seed in range(5):
    with tempfile.TemporaryDirectory() as folder:
        settings = "data.target=y", "data.client_column=site", f"seed={seed}", f"out={folder}/run"
        run = sarto.run(*settings, *sys.argv[2:], data=train, progress=False)
        found.append(
            {site: run.evaluate(site, rows)["accuracy"] for site, rows in test.groupby("site")}
        )
accuracy = pd.DataFrame(found)
print(accuracy.assign(mean=accuracy.mean(axis=1)).agg(["mean", "std"]).round(3))
