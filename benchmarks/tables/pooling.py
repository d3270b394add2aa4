"""The default on real tables, beside scikit-learn at each site and on the pooled rows.

python benchmarks/tables/pooling.py DATA [TABLE...] [--seeds 2] [--trees] [--flower]

A quarter of each site's rows is kept from everyone. Each yardstick is the best of its models on
those rows, which favours it. With --trees, algorithm=trees stands beside LightGBM instead.
--flower adds Flower's XGBoost strategy.
"""

import argparse
import logging
import tempfile
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import sources
from sklearn import ensemble, linear_model
from sklearn.base import clone, is_classifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.preprocessing import StandardScaler

import sarto

MOST_ROWS, FEWEST_AT_A_SITE = 20_000, 12


def divide(table, seed):
    table = table.sample(frac=1, random_state=seed).head(MOST_ROWS).astype({"site": str})
    table = table[table.site.map(table.site.value_counts()) >= FEWEST_AT_A_SITE]
    table = table.reset_index(drop=True)
    return table, (table.groupby("site").cumcount() % 4 == 0).to_numpy()


def error(table, kept, guesses):
    if table.y.nunique() == 2:
        return log_loss(table.y[kept], np.clip(guesses[kept], 0.001, 0.999))
    return root_mean_squared_error(table.y[kept], guesses[kept])


def with_sarto(table, kept, *settings):
    task = "classification" if table.y.nunique() == 2 else "regression"
    settings += "data.target=y", "data.client_column=site", f"data.task={task}"
    if table.shape[1] > 500:  # a phone's tilt does tell sitting from standing
        settings += (f"data.known={','.join(table.columns.drop(['site', 'y']))}",)
    guesses, began = pd.Series(np.nan, table.index), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        run = sarto.run(*settings, out=f"{folder}/run", data=table[~kept], progress=False)
        seconds = time.perf_counter() - began
        for site, rows in table[kept].groupby("site"):
            found = run.predict(site, rows)
            guesses[rows.index] = found.prediction if "low" in found else found.iloc[:, -1]
    return error(table, kept, guesses), seconds, run.results["traffic"]


def candidates(two_classes):
    forest = {"min_samples_leaf": 3, "max_features": 1 / 3, "random_state": 0}
    boosting = {"learning_rate": 0.05, "max_iter": 400, "early_stopping": True, "random_state": 0}
    if two_classes:
        yield from (linear_model.LogisticRegression(C=c, max_iter=300) for c in (0.01, 0.1, 1))
        yield ensemble.RandomForestClassifier(**forest)
        yield ensemble.HistGradientBoostingClassifier(**boosting)
    else:
        yield linear_model.RidgeCV(np.geomspace(0.01, 10_000, 13))
        yield ensemble.RandomForestRegressor(**forest)
        yield ensemble.HistGradientBoostingRegressor(**boosting)


def fit_and_guess(model, x, y, given):
    if y[given].nunique() == 1:
        return (
            (y[given].sum() + 0.5) / (given.sum() + 1) if is_classifier(model) else y[given].mean()
        )
    model = clone(model).fit(x[given], y[given])
    return model.predict_proba(x)[:, 1] if is_classifier(model) else model.predict(x)


def yardsticks(table, kept):
    columns = pd.get_dummies(table.drop(columns=["site", "y"]), dtype=float).to_numpy()
    x = SimpleImputer(add_indicator=True).fit(columns[~kept]).transform(columns)
    scaler = StandardScaler().fit(x[~kept])
    x = (x - scaler.mean_) / np.maximum(scaler.scale_, 0.1)
    with_site, alone, pooled = np.c_[x, pd.get_dummies(table.site)], [], []
    for model in candidates(table.y.nunique() == 2):
        pooled.append(error(table, kept, fit_and_guess(model, with_site, table.y, ~kept)))
        if not hasattr(model, "early_stopping"):  # a small site has no rows to spare for it
            guesses = np.zeros(len(table))
            for rows in table.groupby("site").indices.values():
                guesses[rows] = fit_and_guess(model, x[rows], table.y[rows], ~kept[rows])
            alone.append(error(table, kept, guesses))
    return min(alone), min(pooled)


def with_lightgbm(table, kept):
    """It is told each row's site, stops early on 5 folds, and is then fitted on all its rows."""
    x = table.drop(columns="y")
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    x.columns, two_classes = [f"x{n}" for n in range(x.shape[1])], table.y.nunique() == 2
    settings = {
        "objective": "binary" if two_classes else "l2",
        "learning_rate": 0.05,
        "verbose": -1,
    }
    rows, stop = (
        lightgbm.Dataset(x[~kept], table.y[~kept]),
        lightgbm.early_stopping(30, verbose=False),
    )
    curves = lightgbm.cv(settings, rows, 2000, stratified=two_classes, callbacks=[stop])
    model = lightgbm.train(settings, rows, len(next(iter(curves.values()))))
    return error(table, kept, model.predict(x))


def measure(table, seed, trees, flower):
    (table, kept), further = divide(table, seed), {}
    ours, seconds, traffic = with_sarto(table, kept, *["algorithm=trees"] * trees)
    with warnings.catch_warnings(action="ignore"):
        if trees:
            began = time.perf_counter()
            others = {"LightGBM": with_lightgbm(table, kept)}
            further["LightGBM's seconds"] = time.perf_counter() - began
        else:
            others = dict(zip(("alone", "pooled"), yardsticks(table, kept), strict=True))
    if flower:
        from flower_bagging import with_flower

        found = with_flower(table, kept, error)
        further |= zip(("Flower", "Flower's seconds", "Flower's rounds"), found, strict=True)
    return {
        "sites": table.site.nunique(),
        "sarto": ours,
        **others,
        "against the better, %": 100 * (ours / min(others.values()) - 1),
        "seconds": seconds,
        "exchanges": traffic["exchanges"],
        "MB up, each site": traffic["up_bytes"] / table.site.nunique() / 1e6,
        **further,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=sources.NAMES)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--trees", action="store_true")
    parser.add_argument("--flower", action="store_true")
    options = parser.parse_args()
    logging.getLogger("sarto").addHandler(logging.NullHandler())
    for name in options.names:
        whole = sources.read(options.data, name)
        found = pd.DataFrame(
            measure(whole, seed, options.trees, options.flower) for seed in range(options.seeds)
        )
        print(f"{name}:", "; ".join(f"{k} {v:.4g}" for k, v in found.mean().items()), flush=True)
