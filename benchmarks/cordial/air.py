"""Twelve stations in Beijing each predict their PM2.5 from their other sensors.

python benchmarks/cordial/air.py FOLDER [KEY=VALUE…]

FOLDER has the PRSA_Data_*.csv files of UCI's Beijing Multi-Site Air Quality, gzipped or not.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import sarto

KEY, TARGET = ["year", "month", "day", "hour"], "PM2.5"
folder, *overrides = sys.argv[1:]
SETTINGS = (
    *(f"data.key={','.join(KEY)}", f"data.target={TARGET}", "split.by=order", "eval_every=0"),
    *("model=mlp", "model.hidden=32", "train.optimizer=adam", "train.lr=0.01", "train.steps=20"),
    *overrides,
)
stations = {
    file.name.split("_")[2]: pd.read_csv(file, index_col=KEY).drop(columns=["No", "station"])
    for file in sorted(Path(folder).glob("PRSA_Data_*"))
}
sensors = pd.concat(
    [frame.drop(columns=TARGET).add_prefix(f"{name} ") for name, frame in stations.items()], axis=1
)


def train(tables: dict[str, pd.DataFrame], *more: str) -> dict[str, dict]:
    with TemporaryDirectory() as scratch:
        data = {name: frame.reset_index() for name, frame in tables.items()}
        run = sarto.run(*SETTINGS, *more, data=data, out=Path(scratch, "run"))
        return {name: client["test"] for name, client in run.results["clients"].items()}


cordial = train(stations, "algorithm=cordial")
central = train(
    {name: sensors.join(frame[TARGET]) for name, frame in stations.items()}, "algorithm=local"
)
table = pd.DataFrame(
    {
        name: {model: scores[model]["rmse"] for model in ("alone", "federated", "final")}
        | {"central": central[name]["final"]["rmse"]}
        for name, scores in cordial.items()
    }
).T
print(table.round(2), table.mean().round(2), sep="\n")
print(f"Cordial is better than alone at {(table.federated < table.alone).sum()} stations.")
