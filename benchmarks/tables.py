"""Default settings on real tables, beside scikit-learn at each client and on the pooled rows.

python benchmarks/tables.py DATA [heart] [school] [rare] [air] [--seeds 5] [--set KEY=VALUE]

DATA holds heart_disease/ (UCI), school/school.mat (MALSAR) and beijing_air_quality/ (UCI).
scikit-learn gets the same encoded rows, and picks its penalty on the same validation rows.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from scipy.io import loadmat
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score

import sarto
from sarto_core.data.sources import open_dataset
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder

HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
PENALTIES = (0.1, 1, 10, 100, 1000)


def fit(train, val, schema):
    """The linear model with the least validation loss."""
    x, y = (np.concatenate([getattr(rows, part) for rows in train]) for part in "xy")
    val_x, val_y = (np.concatenate([getattr(rows, part) for rows in val]) for part in "xy")
    if schema.task == "regression":
        models = [Ridge(penalty).fit(x.astype(float), y) for penalty in PENALTIES]
        return min(models, key=lambda m: np.mean((m.predict(val_x) - val_y) ** 2)).predict
    if len(set(y)) == 1:
        return lambda new: np.full(len(new), float(y[0]))
    weights = "balanced" if schema.class_weights else None
    models = [
        LogisticRegression(C=1 / penalty, class_weight=weights, max_iter=1000).fit(x, y)
        for penalty in PENALTIES
    ]
    row_weights = np.array(schema.class_weights or [1, 1])[val_y]
    best = min(
        models,
        key=lambda m: row_weights @ np.logaddexp(0, (1 - 2 * val_y) * m.decision_function(val_x)),
    )
    return lambda new: best.predict_proba(new)[:, 1]


def measure(predict, rows, metric, schema):
    guess = predict(rows.x)
    if metric == "rmse":
        return np.sqrt(np.mean((guess - rows.y) ** 2)) * schema.target_std
    if metric == "accuracy":
        return np.mean((guess > 0.5) == rows.y)
    return average_precision_score(rows.y, guess) if len(set(rows.y)) > 1 else None


def scores(run, metric):
    """A row for each client, and a column for each model."""
    schema, source = Federation.load(RunFolder(run.path)).data_schema, open_dataset(run.config)
    rows = {name: source.rows(name, schema) for name in run.results["clients"]}
    pooled = fit(
        [splits.train for splits in rows.values()], [splits.val for splits in rows.values()], schema
    )
    return pd.DataFrame(
        {
            **{
                role: by_metric[metric]
                for role, by_metric in run.results["clients"][name]["test"].items()
            },
            "sklearn each": measure(fit([train], [val], schema), test, metric, schema),
            "sklearn pooled": measure(pooled, test, metric, schema),
        }
        for name, (train, val, test) in rows.items()
    ).astype(float)


def over_seeds(title, metric, settings_for):
    lines = []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        out = SCRATCH / f"{title}-{seed}"
        settings = ["data=table", *settings_for(seed), f"seed={seed}", f"out={out}", *options.set]
        run = sarto.run(*settings, progress=False)
        table = scores(run, metric)
        gain = (table["final"] - table["alone"]) * (-1 if metric == "rmse" else 1)
        over_sklearn = (table["final"] - table["sklearn each"]) * (-1 if metric == "rmse" else 1)
        extra = {
            "worse than alone": (gain < 0).mean(),
            "than sklearn each": (over_sklearn < 0).mean(),
        }
        lines.append({**table.mean(), **extra})
        print(f"seed {seed}:", *(f"{k} {v:.4f};" for k, v in lines[-1].items()), file=sys.stderr)
    summary = pd.DataFrame(lines).agg(["mean", "std"]).round(4).to_string()
    print(
        f"{title}: test {metric}, mean over clients, {options.seeds} seeds\n{summary}\n", flush=True
    )


def heart():
    files = f"data.path={options.data}/heart_disease/*.data"
    settings = [files, f"data.columns={HEART}", "data.target=num", "data.positive=1,2,3,4"]
    over_seeds("heart", "accuracy", lambda seed: settings)


def school():
    stored = loadmat(options.data / "school" / "school.mat")
    pd.concat(
        pd.DataFrame(x).add_prefix("x").assign(school=number, score=y.ravel())
        for number, (x, y) in enumerate(zip(stored["X"][0], stored["Y"][0], strict=True))
    ).to_csv(path := SCRATCH / "school.csv", index=False)
    settings = [f"data.path={path}", "data.client_column=school", "data.target=score"]
    over_seeds("school", "rmse", lambda seed: settings)


def rare():
    """Hours of heavy smog, from the weather alone: 1,500 hours at each station, 3% of them smoggy."""
    weather = ["month", "hour", "TEMP", "PRES", "DEWP", "RAIN", "wd", "WSPM", "station"]
    files = sorted((options.data / "beijing_air_quality").glob("*.csv.gz"))
    hours = pd.concat(map(pd.read_csv, files)).dropna(subset="PM2.5")
    hours = hours[weather].assign(smog=np.where(hours["PM2.5"] > 150, "yes", "no"))

    def thinned(seed):
        kept = [
            hours[hours["smog"] == label].groupby("station").sample(count, random_state=seed)
            for label, count in (("no", 1455), ("yes", 45))
        ]
        path = SCRATCH / f"smog-{seed}.csv"
        pd.concat(kept).sample(frac=1, random_state=seed).to_csv(path, index=False)
        return [f"data.path={path}", "data.client_column=station", "data.target=smog"]

    over_seeds("rare", "auprc", thinned)


def air():
    """The whole command with an empty cache, on the first quarter, half and all of each file."""
    for share in (0.25, 0.5, 1):
        folder, rows = SCRATCH / f"air-{share}", 0
        folder.mkdir()
        for file in (options.data / "beijing_air_quality").glob("*.csv.gz"):
            table = pd.read_csv(file, dtype=str, keep_default_na=False)
            rows += len(part := table[: int(share * len(table))])
            part.to_csv(
                folder / file.name, index=False, compression={"method": "gzip", "compresslevel": 1}
            )
        settings = ["data=table", f"data.path={folder}", "data.target=PM2.5", "split.by=order"]
        seconds, memory = watch([*settings, f"out={folder}/run", *options.set], folder / "cache")
        summary = json.loads((folder / "run" / "results.json").read_text())["summary"]
        rmse = ", ".join(
            f"{role} {by_metric['rmse']['mean']:.2f}" for role, by_metric in summary.items()
        )
        print(
            f"air: {rows:,} rows, {seconds:.0f} s, {memory / 1e9:.2f} GB; RMSE {rmse}", flush=True
        )
    print(scores(sarto.load(folder / "run"), "rmse").mean().round(2).to_string())


def watch(settings, cache):
    """Seconds, and the peak memory of all the run's processes, with shared pages counted once."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "sarto", "run", *settings],
        env=os.environ | {"SARTO_CACHE": str(cache)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        except psutil.Error:
            pass  # one has just ended
        time.sleep(0.5)
    assert process.returncode == 0, f"sarto run {' '.join(settings)} failed"
    return time.perf_counter() - began, peak


BENCHMARKS = {function.__name__: function for function in (heart, school, rare, air)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("names", nargs="*", default=list(BENCHMARKS))
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--first-seed", type=int, default=0)
parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
options = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    SCRATCH = Path(scratch)
    os.environ["SARTO_CACHE"] = str(SCRATCH / "cache")
    for chosen in options.names:
        BENCHMARKS[chosen]()
