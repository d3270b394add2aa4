"""Made-up sites with each kind of target, all of which follow `u − v` and the ward."""

import numpy as np
import pandas as pd
import pytest

PLAIN = (
    *("algorithm=glm", "algorithm.penalty=0", "algorithm.effects=none"),
    *("split.val=0", "split.test=0"),
)
SETTINGS = {
    "survival": ("data.target=days", "data.event=died"),
    "poisson": ("data.target=visits", "data.exposure=years"),
    "negative_binomial": (
        "data.target=visits",
        "data.exposure=years",
        "data.family=negative_binomial",
    ),
    "labels": ("data.target=[pain,fever,rash]",),
    "regression": ("data.target=y",),
    "classes": ("data.target=y",),
}


def make_sites(kind, rows=300, names="abcd", seed=0):
    """Of several labels, the last site has no `rash` column, and the first has gaps in `fever`."""
    random, sites = np.random.default_rng(seed), {}
    for number, name in enumerate(names):
        table = pd.DataFrame(random.normal(size=(rows, 2)), columns=["u", "v"])
        table["age"] = random.normal(60, 10, rows).round()
        table["ward"] = random.choice(["east", "north", "south"], rows)
        margin = 0.7 * (table.u - table.v) + 0.5 * (table.ward == "north") + 0.2 * (number % 3)
        sites[name] = table.assign(**_target(kind, margin.to_numpy(), random))
    if kind == "labels":
        first = sites[names[0]]
        sites[names[0]] = first.assign(fever=first.fever.mask(first.index % 4 == 0))
        sites[names[-1]] = sites[names[-1]].drop(columns="rash")
    return sites


def pooled(sites):
    return pd.concat(sites, names=["site", "row"]).reset_index("site").reset_index(drop=True)


def _target(kind, margin, random):
    rows = len(margin)
    if kind == "survival":  # whole days, so that many are tied
        ends, leaves = random.exponential(100 / np.exp(margin)), random.exponential(150, rows)
        return {"days": np.minimum(ends, leaves).round(), "died": (ends < leaves).astype(int)}
    if kind in ("poisson", "negative_binomial"):
        years = random.uniform(0.5, 4, rows).round(1)
        luck = random.gamma(2, 0.5, rows) if kind == "negative_binomial" else 1
        return {"visits": random.poisson(np.exp(margin) * years * luck), "years": years}
    if kind == "labels":
        slopes = {"pain": 2, "fever": -1.5, "rash": 1.5}
        return {n: (k * margin > random.logistic(size=rows)).astype(int) for n, k in slopes.items()}
    if kind == "classes":
        return {"y": np.where(1.5 * margin > random.logistic(size=rows), "yes", "no")}
    return {"y": 50 + 10 * (margin + random.normal(size=rows))}


def assert_describes(entry, values):
    """One entry of a description has pandas' figures, and hides none."""
    assert (entry["rows"], entry["missing"]) == (len(values), values.isna().sum())
    if "counts" in entry:
        counts = {name: count for name, count in entry["counts"].items() if count != 0}
        assert counts == {str(name): count for name, count in values.value_counts().items()}
        return
    assert [entry["mean"], entry["sd"]] == pytest.approx([values.mean(), values.std()], rel=1e-9)
    quartiles = values.quantile([0.25, 0.5, 0.75]).tolist()
    found = [entry[name] for name in ("q1", "median", "q3")]
    assert found == pytest.approx(quartiles, abs=0.01 * values.std())
