import runpy

import numpy as np
import pandas as pd
import pytest
import torch

from client_app.evaluation.early_stopping import best_of_passes
from client_app.evaluation.local_baseline import train_alone
from client_app.passes import Trained
from sarto_core.data.rows import Splits
from sarto_core.data.sources import open_dataset
from tests import toys


def test_alone_is_kept_at_its_best_pass_and_judged_by_rows_that_did_not_pick_it(tmp_path):
    # The passes end at v = 0.5, 0.75 and 0.875. Each validation row would pick the nearest.
    train, val = toys.quadratic(1.0), toys.rows([[1], [1]], [0.5, 0.9])
    toy = toys.Toy({"a": train}, toys.one_weight(), "rounds=3", "train.lr=0.5", folder=tmp_path)
    toy.rows = lambda *_: Splits(train, val, val)
    for _ in ("trained", "read back"):
        _, weights, losses = train_alone(toy.clients["a"], 3)
        assert weights["1.weight"].item() == pytest.approx(0.75)
        assert losses == pytest.approx([(0.875 - 0.5) ** 2, (0.5 - 0.9) ** 2], abs=1e-6)


@pytest.mark.parametrize(("lead", "kept"), [(1, "last"), (2, "first")])
def test_an_earlier_pass_must_win_more_than_one_row_to_replace_the_last(lead, kept, tmp_path):
    # Of n rows, a lead of one is one standard error, and a lead of two about 1.45.
    val = toys.rows(np.eye(20), np.zeros(20, dtype=np.int64))
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(20, 3, bias=False))
    toy = toys.Toy({"a": val}, model, encoding=toys.schema(20, 3), folder=tmp_path)
    passes = {"first": torch.zeros(3, 20), "last": torch.zeros(3, 20)}
    passes["first"][0], passes["last"][0], passes["last"][1, :lead] = 1, 1, 2

    def step(number, *_):
        return Trained({"1.weight": [*passes.values()][number - 1]}, {}, 0, 0, 1, 0, False)

    client = toy.clients["a"]
    best = best_of_passes(client, "alone", {"passes": 2}, client.initial, step, prefer_last=True)
    assert torch.equal(best.weights["1.weight"], passes[kept])


def site(seed, rows=160, share=0.5):
    random = np.random.default_rng(seed)
    glucose, ward = random.normal(100, 15, rows), random.choice(["east", "west"], rows)
    risk = (glucose - 100) / 15 + (ward == "east") + random.normal(0, 0.7, rows)
    return pd.DataFrame(
        {
            "glucose": glucose.round(1),
            "age": random.normal(60, 10, rows).round(1),
            "ward": ward,
            "stay": (10 + 2 * risk).round(2),
            "ill": np.where(risk > np.quantile(risk, 1 - share), "yes", "no"),
        }
    )


def unlike(seed):
    """Other scales, categories, gaps and class sizes than `site` gives, and the opposite effects."""
    frame = site(seed, 600, share=0.04)
    return frame.assign(
        glucose=(260 - 1.5 * frame["glucose"]).mask(frame.index % 9 == 0),
        ward=frame["ward"].map({"east": "west", "west": "north"}),
        stay=frame["stay"] * 1.5,
    )


TASKS = {
    "classes": ("data.target=ill", "data.ignore=stay", "metric=auroc"),
    "numbers": ("data.target=stay", "data.ignore=ill"),
}


def without_loss(scores):
    """A loss is in the run's terms: it has the run's class weights, or its target's scale."""
    return {name: value for name, value in scores.items() if name != "loss"}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("model", [("model=linear",), ("model=mlp", "model.freeze=true")])
@pytest.mark.slow
def test_alone_is_what_a_site_gets_with_no_others(task, model, train):
    settings = (*TASKS[task], *model, "algorithm=fedavg")
    scores = [
        train(*settings, data={"a": site(0), **others}).results["clients"]["a"]["test"]["alone"]
        for others in ({}, {"b": site(1).drop(columns="age")}, {"b": unlike(1)})
    ]
    assert without_loss(scores[1]) == without_loss(scores[2]) == without_loss(scores[0])


def test_a_model_of_fixed_inputs_is_scaled_by_the_sites_own_rows(train):
    def alone(shift):
        other = site(1).assign(ward="north")
        data = {"a": site(0), "b": other.assign(age=other["age"] + shift)}
        run = train(*TASKS["classes"], data=data, model=lambda: torch.nn.Linear(5, 2))
        return run.results["clients"]["a"]["test"]["alone"]

    assert alone(0) == alone(15)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_alone_as_the_final_model_is_used_with_its_own_scaling(task, train, tmp_path):
    (tmp_path / "sites").mkdir()
    for name, frame in {"a": site(0), "b": unlike(1)}.items():
        frame.to_csv(tmp_path / "sites" / f"{name}.csv", index=False)
    settings = ("data=table", f"data.path={tmp_path / 'sites'}", *TASKS[task], "rounds=8")
    run = train(*settings, "algorithm=fedavg")
    client = run.results["clients"]["a"]
    assert client["chosen"] == "alone"
    rows = site(0).iloc[open_dataset(run.config).row_numbers("a")[2]]
    scores = run.evaluate("a", rows)
    assert scores.pop("rows") == client["rows"]["test"]
    assert without_loss(scores) == pytest.approx(without_loss(client["test"]["alone"]), rel=1e-5)
    if task == "numbers":  # both losses are squared errors over the same variance
        ratios = [tested["loss"] / tested["rmse"] ** 2 for tested in client["test"].values()]
        assert ratios == pytest.approx([ratios[0]] * 4, rel=1e-4)
        exported = runpy.run_path(str(run.export("a", tmp_path / "export") / "predict.py"))
        predicted = run.predict("a", rows)["prediction"]
        assert list(exported["predict"](rows)["prediction"]) == pytest.approx(predicted, rel=1e-4)

    # Its weights would mean nothing under the run's scaling, so a later run starts from `federated`.
    later = train(*settings, "algorithm=local", "train.lr=0", "rounds=1", f"init={run.path}")
    assert later.results["clients"]["a"]["digest"] == client["digest"]
