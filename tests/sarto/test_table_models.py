"""`glm`, `trees` and `stack`, through the whole of a run."""

import json
import subprocess
import sys
from io import StringIO

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.metrics import log_loss

import sarto
from sarto.flower.grid import LocalGrid
from sarto_core.config import compose, parse_overrides
from sarto_core.errors import UserError
from sarto_core.evaluation.summary import Conclusion, ResultSummary
from strategies.runtime.dispatch import Dispatcher
from tests.processes import command
from tests.toys import stopped_in_round

pytestmark = pytest.mark.slow
ALGORITHMS = "glm", "trees", "stack"
PLAIN = (
    "algorithm=glm",
    "algorithm.penalty=0",
    "algorithm.effects=none",
    "split.val=0",
    "split.test=0",
)
TARGETS = {
    "number": lambda margin: 50 + 10 * margin,
    "two": lambda margin: np.where(margin > 0, "yes", "no"),
    "rare": lambda margin: np.where(margin > 4, "yes", "no"),
    "three": lambda margin: np.array(["a", "b", "c"])[np.digitize(margin, [-1, 1])],
}


def make_sites(target, rows=200, names="abcd", seed=0, gaps=True):
    random, sites = np.random.default_rng(seed), {}
    for number, name in enumerate(names):
        table = pd.DataFrame(random.normal(size=(rows, 6)), columns=list("uvwxzt"))
        table["ward"] = random.choice(["north", "south", "east"], rows)
        margin = table.u - table.v + 2 * (table.w * table.x > 0) + (table.ward == "east") - 1.3
        table["y"] = TARGETS[target](margin + 0.3 * (number % 3 - 1) + random.logistic(size=rows))
        sites[name] = table.assign(z=table.z.mask(gaps & (random.random(rows) < 0.1)))
    return sites


@pytest.fixture
def fit(train):
    return lambda *settings, **values: train("data.target=y", "rounds=20", *settings, **values)


def configured(*settings):
    return compose(parse_overrides(["data=table", "data.target=y", *settings]))


@pytest.mark.parametrize(
    ("target", "model"), [("number", sm.OLS), ("two", sm.Logit), ("three", sm.MNLogit)]
)
def test_the_plain_glm_equals_statsmodels_on_the_pooled_rows(fit, target, model):
    sites = make_sites(target, gaps=False)
    sites["a"].loc[0, "t"] = 30  # far out, where other models would clip it
    pooled = pd.concat(sites.values(), ignore_index=True)
    x = sm.add_constant(pd.get_dummies(pooled.drop(columns="y"), drop_first=True, dtype=float))
    y = pooled.y if target == "number" else pooled.y.astype("category").cat.codes
    expected = model(y, x).fit(**{} if target == "number" else {"disp": 0, "tol": 1e-12}).predict(x)
    run = fit(*PLAIN, data={name: t.assign(both=t.u + t.v) for name, t in sites.items()})
    found = run.predict("b", pooled.assign(both=pooled.u + pooled.v))
    found = found[{"number": "prediction", "two": "p_yes", "three": ["p_a", "p_b", "p_c"]}[target]]
    np.testing.assert_allclose(found, expected, atol=1e-6, rtol=1e-6)
    assert run.results["converged"] and not any("separated" in w for w in run.results["warnings"])


@pytest.mark.parametrize(
    ("settings", "chosen"),
    [
        ((), "stack"),
        (
            ("algorithm=auto", "rounds=5", "device=cpu", "privacy=none", "algorithm.depth=3"),
            "stack",
        ),
        *[((setting,), "ditto") for setting in ("model=linear", "train.lr=0.1", "algorithm.lam=1")],
        *[((setting,), "ditto") for setting in ("aggregator=median", "clients_per_round=2")],
    ],
)
def test_auto_gives_a_table_the_stack_unless_a_setting_needs_a_network(settings, chosen):
    assert configured(*settings).algorithm.name == chosen
    assert compose({}).algorithm.name == "finetune"


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("algorithm=glm train.lr=0.5", "train.lr is a setting of networks"),
        ("algorithm=trees model=mlp", "model is a setting of networks"),
        ("algorithm=stack aggregator=median", "aggregator is a setting of networks"),
        ("algorithm=stack algorithm.last_pass=1", "last_pass is a setting of networks"),
        ("algorithm=ditto split.folds=5", "ditto trains on one split"),
        ("split.folds=5 split.by=order", "split.by asks for one split"),
        ("split.folds=5 split.test=0.1", "split.test asks for one split"),
        ("split.folds=99", "split.folds"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(settings, said):
    with pytest.raises(UserError, match=said):
        configured(*settings.split())


def test_it_is_for_tables_only():
    with pytest.raises(UserError, match="algorithm=glm is for data=table"):
        compose({"algorithm": "glm"})


def test_a_default_run_scores_every_row_and_says_who_gains(fit, monkeypatch):
    trips, push = [], LocalGrid.push_messages
    monkeypatch.setattr(LocalGrid, "push_messages", lambda g, m: trips.append(1) or push(g, m))
    run = fit(data=make_sites("two", names="abcdefgh"))
    results, summary = run.results, ResultSummary(run.results)
    assert (results["algorithm"], results["metric"], results["folds"]) == ("stack", "log_loss", 5)
    assert results["traffic"]["exchanges"] == len(trips) <= 150
    assert "algorithm=auto chose stack" in (run.path / "run.log").read_text()
    assert summary.lead.startswith("On average, clients gain")
    assert Conclusion.TOO_FEW not in summary.counts
    assert (
        "Mean log loss goes from" in summary.average and "Mean AUROC goes from" in summary.average
    )
    assert sum(point["rows"] for point in results["clients"]["a"]["calibration"]) == 200
    assert "What the model is made of" in (run.path / "report.html").read_text()

    # What the folds said holds on new rows, whose probabilities need no recalibration.
    new = make_sites("two", 4000, "abcdefgh", seed=1)
    losses = [run.evaluate(name, rows)["log_loss"] for name, rows in new.items()]
    assert np.mean(losses) == pytest.approx(
        results["summary"]["final"]["log_loss"]["mean"], abs=0.03
    )
    chances = pd.concat(run.predict(name, rows).p_yes for name, rows in new.items()).to_numpy()
    y = pd.concat(new.values()).y.to_numpy() == "yes"
    line = sm.Logit(y, sm.add_constant(np.log(chances / (1 - chances)))).fit(disp=0).params
    np.testing.assert_allclose(line, [0, 1], atol=0.15)


def test_a_target_of_noise_shows_no_skill_even_with_copied_rows(fit):
    random = np.random.default_rng(0)
    sites = {n: t.assign(y=random.random(200) < 0.5) for n, t in make_sites("two").items()}
    summary = fit(data={name: pd.concat([t] * 3) for name, t in sites.items()}).results["summary"]
    assert all(summary[role]["auroc"]["mean"] < 0.56 for role in ("final", "alone", "global"))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("target", TARGETS)
def test_an_export_predicts_what_sarto_does(fit, algorithm, target, tmp_path):
    run = fit(f"algorithm={algorithm}", "baseline=false", data=make_sites(target))
    new = make_sites(target, seed=1)["a"]
    new.assign(ward=new.ward.mask(new.u > 1)).to_csv(file := tmp_path / "new.csv", index=False)
    command = [sys.executable, run.export("a", tmp_path / "out") / "predict.py", file]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    expected = run.predict("a", file)
    pd.testing.assert_frame_equal(
        pd.read_csv(StringIO(printed)), expected, atol=1e-4, check_dtype=False
    )
    assert expected.prediction.nunique() > 1
    assert json.loads((tmp_path / "out/model.json").read_text())["model"] == {"name": algorithm}


def test_the_model_is_callable_on_encoded_rows(fit):
    sites = {name: table[["u", "v", "y"]] for name, table in make_sites("number").items()}
    run = fit("algorithm=glm", data=sites)
    model, schema = run.model("a"), run.model("a").schema
    at_the_means = {name: feature.mean for name, feature in schema.inputs.features.items()}
    expected = (
        run.predict("a", at_the_means).prediction[0] - schema.target_mean
    ) / schema.target_std
    assert model(np.zeros((1, 2)))[0, 0] == pytest.approx(expected)
    assert model.parts["glm"]["coefficients"][0, 0] == pytest.approx(expected)


def test_a_rare_class_is_found_and_its_probability_stays_true(fit):
    run, new = fit(data=make_sites("rare", 500)), make_sites("rare", 5000, seed=1)["b"]
    assert run.predict("b", new).p_yes.mean() == pytest.approx((new.y == "yes").mean(), abs=0.02)
    assert run.evaluate("b", new)["sensitivity"] > 0.6


def test_one_split_tests_on_test_rows_only(fit):
    run = fit("split.folds=1", data=make_sites("two", 400))
    client = run.results["clients"]["a"]
    assert run.results["folds"] == 1 and client["test"]["final"]["auroc"] > 0.7
    assert sum(point["rows"] for point in client["calibration"]) == client["rows"]["test"]


def test_tiny_and_one_class_clients_get_models(fit):
    sites = make_sites("two")
    sites |= {"c": sites["c"][:3], "d": sites["d"][sites["d"].y == "yes"][:25]}
    run = fit(data=sites)
    assert run.results["clients"].keys() == sites.keys()
    assert run.predict("d", sites["a"]).p_yes.between(0.3, 0.9999).all()
    assert run.evaluate("c", sites["a"])["auroc"] > 0.7


def test_a_client_of_one_row_does_not_predict_it_from_itself(fit):
    sites = make_sites("number", names="ab")
    run = fit("algorithm=glm", data=sites | {"one": sites["a"][:1].assign(u=9, y=90)})
    assert run.table().alone["one"] > 20


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_stopped_run_resumes_to_the_same_models(fit, algorithm, tmp_path):
    sites = make_sites("two")
    unbroken = fit(f"algorithm={algorithm}", data=sites).results
    with stopped_in_round(2):
        fit(f"algorithm={algorithm}", data=sites, out=tmp_path / "stopped")
    resumed = sarto.resume(tmp_path / "stopped", data=sites, progress=False).results
    assert (resumed["clients"], resumed["details"]) == (unbroken["clients"], unbroken["details"])


def test_a_short_run_warns_and_more_rounds_finish_it(fit):
    sites = make_sites("number")
    short, whole = fit("rounds=1", data=sites), fit(data=sites)
    assert any("has not converged in 7 steps" in text for text in short.results["warnings"])
    with pytest.raises(UserError, match="train.lr is a setting of networks"):
        sarto.resume(short.path, "rounds=20", "train.lr=1", data=sites)
    longer = sarto.resume(short.path, rounds=20, data=sites, progress=False).results
    assert (longer["clients"], longer["warnings"]) == (whole.results["clients"], [])


def test_a_client_that_misses_exchanges_still_gets_its_model(fit, monkeypatch):
    sites, send = make_sites("number"), Dispatcher.send
    whole = fit(data=sites).table()
    monkeypatch.setattr(Dispatcher, "send", lambda d: send(d)[d.record.round in (1, 3) :])
    run = fit(data=sites)
    assert run.history[0]["dropped"] and run.results["converged"]
    np.testing.assert_allclose(run.table().federated, whole.federated, rtol=0.03)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_newcomer_adapts_the_shared_model_at_home(fit, algorithm):
    sites = make_sites("number", 300, "abcde")
    sites["e"] = sites["e"].assign(y=sites["e"].y + 15)[:80]
    first = fit(f"algorithm={algorithm}", data={name: sites[name] for name in "abcd"})
    run = sarto.onboard(first.path, data=sites, progress=False)
    assert run.results["traffic"]["up_bytes"] == first.results["traffic"]["up_bytes"]
    assert run.results["clients"]["a"]["digest"] == first.results["clients"]["a"]["digest"]
    scores = run.table().loc["e"]
    assert scores.federated < min(0.9 * scores["global"], 1.05 * scores.alone)


def test_init_keeps_the_encoding_and_passes_between_kinds_of_model(fit, train):
    sites = make_sites("two")
    first = fit(data=sites)
    more = {name: pd.concat([t, make_sites("two", seed=1)[name]]) for name, t in sites.items()}
    later = fit(f"init={first.path}", "algorithm=auto", data=more)
    assert later.model("a").schema.inputs == first.model("a").schema.inputs
    assert later.table().federated.mean() < first.table().federated.mean()
    network = train(f"init={later.path}", "train.lr=0.1", data=more)
    assert [network.results[key] for key in ("algorithm", "metric", "folds")] == [
        "ditto",
        "accuracy",
        1,
    ]
    assert fit(f"init={network.path}", "algorithm=glm", data=more).results["folds"] == 5


def test_a_comparison_with_networks_has_one_split_and_one_metric(tmp_path):
    (tmp_path / "sites").mkdir()
    for name, table in make_sites("two").items():
        table.to_csv(tmp_path / "sites" / f"{name}.csv", index=False)
    data = "data=table", f"data.path={tmp_path}/sites", "data.target=y", "rounds=3"
    command("compare", *data, "algorithm=glm,ditto", "train.lr=0.1,0.3", f"out={tmp_path}/out")
    runs = [sarto.load(path).results for path in (tmp_path / "out" / "cells").iterdir()]
    assert sorted((r["algorithm"], r["folds"]) for r in runs) == [("ditto", 1)] * 2 + [("glm", 1)]
    listed = pd.read_csv(tmp_path / "out" / "cells.csv").test_alone
    assert listed.nunique() == 3
    assert sorted(listed) == pytest.approx(
        sorted(r["summary"]["alone"]["log_loss"]["mean"] for r in runs)
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("spread", [0, 0.5])
def test_clients_with_unrelated_rules_are_seldom_told_that_they_gain(fit, spread):
    told = 0
    for seed in range(20):
        random, sites = np.random.default_rng(seed), {}
        for name in "abcd":
            x = random.normal(size=(200, 8))
            y = x @ random.normal(0, spread, 8) + random.logistic(size=200) > 0
            sites[name] = pd.DataFrame(x).add_prefix("x").assign(y=y)
        told += ResultSummary(fit(data=sites).results).counts[Conclusion.BETTER]
    assert told <= 4


def test_on_real_hospitals_it_beats_pooled_logistic_regression(fit, real_data):
    names = [*(f"x{n}" for n in range(13)), "y"]
    files = sorted((real_data / "heart_disease").glob("processed.*"))
    table = pd.concat(pd.read_csv(f, names=names, na_values="?").assign(site=f.name) for f in files)
    table = table.assign(y=table.y.clip(upper=1)).reset_index(drop=True)
    new = table.index % 3 == 0
    run = fit("data.client_column=site", data=table[~new])
    ours = pd.concat(run.predict(site, rows).p_1 for site, rows in table[new].groupby("site"))
    x = sm.add_constant(table[names[:-1]].fillna(table[names[:-1]].mean()))
    pooled = sm.Logit(table.y[~new], x[~new]).fit(disp=0).predict(x[new])
    assert log_loss(table.y[ours.index], ours) < 0.97 * log_loss(table.y[new], pooled)
