"""The default on survival, counts and several targets, and its prediction intervals.

python benchmarks/tables/tasks.py DATA [survival] [counts] [labels] [intervals] [KEY=VALUE...]

But for survival, which has FLamby's split, a quarter of each site's rows is kept from everyone.
"""

import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import sources
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import mean_poisson_deviance, roc_auc_score

import sarto


def split(table, seed):
    test = table.groupby("site").sample(frac=0.25, random_state=seed)
    return table.drop(test.index), test


@contextmanager
def trained(train, *settings):
    with tempfile.TemporaryDirectory() as folder:
        settings = "data.client_column=site", f"out={folder}/run", *settings
        yield sarto.run(*settings, data=train, progress=False)


def predicted(run, test):
    return pd.concat(run.predict(site, rows) for site, rows in test.groupby("site")).loc[test.index]


def survival(data, seed, *settings):
    """The C-index, as a mean over the sites."""
    table = pd.read_csv(data / "tcga_brca" / "tcga_brca.csv").rename(columns={"region": "site"})
    train, test = (table[table.split == side].drop(columns="split") for side in ("train", "test"))
    with trained(train, "data.target=T", "data.event=E", f"seed={seed}", *settings) as run:
        risks = {"sarto": predicted(run, test).prediction}
    cox = CoxPHFitter(penalizer=0.1).fit(train, "T", "E", strata="site")
    risks["pooled Cox"] = cox.predict_log_partial_hazard(test)
    sites = [rows for _, rows in test.groupby("site")]
    return {
        name: np.mean([concordance_index(rows["T"], -risk[rows.index], rows.E) for rows in sites])
        for name, risk in risks.items()
    }


def counts(data, seed, *settings):
    """The mean Poisson deviance of all kept rows."""
    train, test = split(sources.read(data, "vietnam"), seed)
    with trained(train, "data.target=y", "data.task=count", f"seed={seed}", *settings) as run:
        means = {"sarto": predicted(run, test).prediction}
    for name, unused in (("pooled boosting", ["y", "site"]), ("told the site", ["y"])):
        x = pd.concat([train, test]).drop(columns=unused)
        x = x.astype({column: "category" for column in ("sex", "site") if column in x})
        model = HistGradientBoostingRegressor(
            loss="poisson", early_stopping=True, random_state=seed
        )
        means[name] = model.fit(x.loc[train.index], train.y).predict(x.loc[test.index])
    return {name: mean_poisson_deviance(test.y, mean) for name, mean in means.items()}


def labels(data, seed, *settings):
    """The AUROC of all kept rows, as a mean over the 18 substances."""
    table = pd.read_csv(data / "drug_use" / "drug_use.csv")
    drugs = list(table.columns[sources.TRAITS :])
    train, test = split(table.rename(columns={"country": "site"}), seed)
    with trained(train, f"data.target=[{','.join(drugs)}]", f"seed={seed}", *settings) as run:
        chances = {"sarto": predicted(run, test)}
    x = pd.get_dummies(pd.concat([train, test]).drop(columns=drugs), columns=["site"], dtype=float)
    tuned = LogisticRegressionCV(
        Cs=8, l1_ratios=[0], scoring="neg_log_loss", max_iter=1000, use_legacy_attributes=False
    )
    for name, model in (("pooled logistic", LogisticRegression(max_iter=1000)), ("tuned", tuned)):
        fitted = (model.fit(x.loc[train.index], train[drug]) for drug in drugs)
        chances[name] = np.transpose([one.predict_proba(x.loc[test.index])[:, 1] for one in fitted])
    return {name: roc_auc_score(test[drugs], found) for name, found in chances.items()}


def intervals(data, seed, *settings, tables=("school", "king_county")):
    """The share of kept rows within the 90% interval: of all, and at the site at the lowest tenth."""
    found = {}
    for name in tables:
        train, test = split(sources.read(data, name), seed)
        with trained(train, "data.target=y", f"seed={seed}", *settings) as run:
            ends = predicted(run, test)
        within = test.y.between(ends.low, ends.high)
        found[name] = within.mean()
        found[f"{name}, lowest tenth"] = within.groupby(test.site).mean().quantile(0.1)
    return found


if __name__ == "__main__":
    seeds = {survival: 5, counts: 2, labels: 5, intervals: 2}
    overrides = [argument for argument in sys.argv[2:] if "=" in argument]
    chosen = [measure for measure in seeds if measure.__name__ in sys.argv] or seeds
    for measure in chosen:
        runs = [measure(Path(sys.argv[1]), seed, *overrides) for seed in range(seeds[measure])]
        print(
            measure.__doc__, pd.DataFrame(runs).agg(["mean", "std"]).round(4), sep="\n", flush=True
        )
