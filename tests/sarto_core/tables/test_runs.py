import numpy as np
import pytest

import sarto
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from tests.processes import digests

TABLE = ("data=table", "data.target=outcome", "eval_every=0")
BOTH = pytest.mark.parametrize("algorithm", ["algorithm=ditto", "algorithm=stack"])


@pytest.mark.slow
@BOTH
def test_odd_clients_train_and_predict(algorithm, patients, save, train):
    a = patients(120).assign(patient_id=range(120))
    b = patients(seed=1).assign(patient_id=range(60), dose=None, city="Oslo")
    run = train(*TABLE, algorithm, f"data.path={save(a=a, b=b, one=a[:1], none=a[:0])}", "rounds=4")
    assert list(run.results["clients"]) == ["a", "b", "one"]
    assert "none" in run.results["skipped"]
    assert "patient_id looks like an identifier" in " ".join(run.results["warnings"])
    new = patients(2).assign(age=[20, 80], city="Atlantis")
    assert run.predict("b", new)["prediction"].tolist() == ["no", "yes"]


@BOTH
def test_clients_with_opposite_labels_get_their_own_models(algorithm, patients, save, train):
    a, b = patients(400), patients(400, 1)
    b["outcome"] = np.where(b.outcome == "yes", "no", "yes")
    summary = train(*TABLE, algorithm, f"data.path={save(a=a, b=b)}", "rounds=4").results["summary"]
    assert summary["final"]["accuracy"]["mean"] > 0.8
    assert summary["global"]["accuracy"]["mean"] < 0.62


@BOTH
@pytest.mark.slow
def test_shuffled_test_labels_change_no_model(algorithm, patients, save, train, agreed):
    a, b = patients(), patients(seed=1)
    before = train(*TABLE, algorithm, "split.folds=1", f"data.path={save(a=a, b=b)}").results
    test = agreed(save(a=a)).source.row_numbers("a")[2]
    a.loc[test, "outcome"] = np.random.default_rng(0).permutation(a.outcome[test])
    after = train(*TABLE, algorithm, "split.folds=1", f"data.path={save(a=a, b=b)}").results
    assert digests(after) == digests(before)
    assert after["clients"]["a"]["chosen"] == before["clients"]["a"]["chosen"]
    assert after["clients"]["a"]["test"] != before["clients"]["a"]["test"]


def test_next_month(patients, save, train):
    a, b = patients(200), patients(seed=1)
    folder = save(a=a[:150], b=b)
    first = train(*TABLE, "algorithm=ditto", f"data.path={folder}", "rounds=3")
    first_rows = first.results["clients"]["a"]["rows"]["train"]
    b.to_csv(folder / "b.csv", index=False, sep=";", decimal=",")
    assert sarto.resume(first.path, rounds=4, progress=False).results["rounds"] == 4
    a.to_csv(folder / "a.csv", index=False)
    with pytest.raises(sarto.UserError, match=r"has changed since this run began, at a\."):
        sarto.resume(first.path, rounds=5, progress=False)
    second = train(f"init={first.path}", "rounds=1", "train.lr=0")
    before, after = (Federation.load(RunFolder(run.path)).data_schema for run in (first, second))
    assert after == before
    assert second.results["clients"]["a"]["rows"]["train"] > first_rows
    assert sum(second.results["clients"]["a"]["rows"].values()) == 200
    assert second.results["summary"]["global"]["accuracy"]["mean"] > 0.7
    for changed, message in (
        (a.drop(columns="age"), "a.csv has no column 'age'"),
        (a.replace("no", "maybe"), r"cannot predict \(maybe\)"),
    ):
        with pytest.raises(sarto.UserError, match=message):
            train(f"init={first.path}", f"data.path={save(a=changed, b=b)}")


@pytest.mark.slow
@BOTH
def test_regression_on_many_alike_columns_does_not_diverge(algorithm, patients, save, train):
    random = np.random.default_rng(0)
    tables = {name: patients(200, seed)[["income"]] for seed, name in enumerate("ab")}
    for name, table in tables.items():
        noisy = {f"x{n}": table.income + random.normal(0, 5000, 200) for n in range(60)}
        tables[name] = table.assign(**noisy)
    run = train(
        "data=table", "data.target=income", algorithm, f"data.path={save(**tables)}", "rounds=20"
    )
    assert run.results["summary"]["final"]["rmse"]["mean"] < 2500  # the mean alone gives 26,000


def test_a_short_run_from_an_earlier_one_shows_no_gain_that_is_only_its_head_start(three, train):
    first = train(*TABLE, "algorithm=ditto", f"data.path={three()}", "rounds=10", "baseline=true")
    second = train(f"init={first.path}", "rounds=1")
    before, after = (run.results["summary"]["alone"]["loss"]["mean"] for run in (first, second))
    assert after <= before
