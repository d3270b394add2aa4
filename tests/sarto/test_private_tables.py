"""The private glm and statistics, shared noise, and an audit of ε with planted rows."""

import math

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from client_app.privacy.randomness import SecureRandom
from sarto_core.accounting import epsilon_of
from sarto_core.bundle import Bundle
from sarto_core.config.tables import NumberFeature
from sarto_core.data.inputs import TableInputs
from sarto_core.data.merging.ranges import range_terms
from sarto_core.errors import UserError
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from sarto_core.tabular.fitting import Problem
from sarto_core.tabular.folds import FoldedRows
from sarto_core.tabular.glm.private import bounded_terms
from sarto_core.tasks.families import Binomial, Gaussian, Multinomial

PRIVATE = ("privacy=dp_sgd", "privacy.epsilon=1")
RANGES = {"age": {"type": "number", "range": [0, 120]}, "dose": {"type": "number", "range": [0, 9]}}


def declared(folder, rows, features, **schema):
    rows.to_csv(folder / "rows.csv", index=False)
    schema = schema or {"task": "classification", "classes": [0, 1]}
    (folder / "schema.yaml").write_text(yaml.safe_dump(schema | {"features": features}))
    data = f"data.path={folder}/rows.csv", f"data.schema={folder}/schema.yaml"
    return "data=table", *data, "data.target=y", "data.client_column=site", "baseline=false"


def patients(count):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"age": random.normal(70, 10, count), "dose": random.uniform(0, 4, count)})
    rows["risk"] = 1 / (1 + np.exp(1 - (rows.age - 70) / 10 + 0.5 * (rows.dose - 2)))
    return rows.assign(y=(random.random(count) < rows.risk) * 1, site=np.arange(count) % 4)


@pytest.mark.parametrize("family", [Gaussian(), Binomial(), Multinomial(3)])
@pytest.mark.parametrize("wanted", ["means", "moments", "gradient"])
@given(st.integers(0, 2**16), st.sampled_from([0, 1e-3, 1, 1e3, 1e200, np.nan]))
def test_whatever_the_server_sends_a_row_moves_a_sum_by_at_most_1(family, wanted, seed, scale):
    random = np.random.default_rng(seed)
    problem = Problem(family, TableInputs(features=dict.fromkeys("ab", NumberFeature())), 1, 0)
    x, y = random.normal(size=(4, 2)) * 5, random.integers(2, size=4)
    request = {wanted: None, "whitening": random.normal(size=(3, 3)) * scale}
    request["whitened"] = random.normal(size=(family.size, 3)) * 3

    def terms(count):
        rows = FoldedRows([x[:count]], family.response(y[:count]), np.full(count, -1), 1)
        return bounded_terms(problem, rows, request)[1]

    assert np.linalg.norm(terms(4) - terms(3)) <= 1 + 1e-9
    assert not terms(0).any()


def test_a_value_is_held_within_its_range_and_a_missing_one_adds_nothing():
    # z is −1, 0.5 and 1.
    terms = range_terms(np.array([-1e99, 7.5, np.inf, np.nan]), (0, 10))
    assert terms.tolist() == [3, 0.5, 1 - 0.5 + 1]


@pytest.mark.slow
def test_ranges_are_enough_for_a_calibrated_private_model(train, tmp_path):
    rows = patients(40_000)
    run = train(*declared(tmp_path, rows, RANGES), *PRIVATE)
    assert run.results["algorithm"] == "glm"
    assert 0.99 <= run.results["details"]["privacy"]["epsilon"] <= 1
    age = Federation.load(RunFolder(run.path)).data_schema.inputs.features["age"]
    assert (age.mean, age.std) == pytest.approx((70, 10), abs=2.5)
    assert (run.predict("0", rows).p_1 - rows.risk).abs().mean() < 0.03


def test_without_privacy_ranges_give_the_exact_scale(train, tmp_path):
    rows = patients(200).assign(y=lambda rows: rows.age * 2 + rows.index % 50)
    table = declared(tmp_path, rows, RANGES, task="regression", target_range=[0, 300])
    run = train(*table, "algorithm=glm", "split.val=0", "split.test=0", "rounds=1")
    schema = Federation.load(RunFolder(run.path)).data_schema
    assert schema.inputs.features["dose"].mean == pytest.approx(rows.dose.mean())
    assert (schema.target_mean, schema.target_std) == pytest.approx(
        (rows.y.mean(), rows.y.std(ddof=0))
    )


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["glm", "fedavg"])
def test_clients_share_the_noise_and_state_both_epsilons(train, tmp_path, algorithm):
    table = (*declared(tmp_path, patients(400), RANGES), *PRIVATE, f"algorithm={algorithm}")
    run = train(*table, "privacy.shared_by=4")
    spent = run.results["clients"]["0"]["privacy"]
    ledger = Bundle.load(RunFolder(run.path).client("0") / "privacy.safetensors").values["runs"]
    own = [tuple(spending) for of_run in ledger.values() for spending in of_run]
    assert run.results["secure"]
    assert len(own) == 2 and all(rate == 1 for _, rate, _ in own)
    assert 0.99 <= spent["epsilon"] == epsilon_of([(2 * n, 1, s) for n, _, s in own], 1e-5) <= 1
    assert spent["epsilon_colluding"] == epsilon_of(own, 1e-5) > 2
    assert "collude" in run.report().read_text()
    with pytest.raises(Exception, match="no sum of under 5 clients"):
        train(*table, "privacy.shared_by=5")


@pytest.mark.parametrize(
    "setting", ["secure=false", "algorithm=scaffold", "train.momentum=0.9", "aggregator=median"]
)
def test_noise_is_shared_only_where_it_adds_up(train, setting):
    with pytest.raises(UserError, match=f"{setting.removesuffix('=0.9')} is against that"):
        train(*PRIVATE, "privacy.shared_by=3", setting)


def lower_bound(right, guesses):
    """The ε that so many right guesses rule out at 99.9% (Steinke, Nasr and Jagielski, 2023)."""
    epsilons = np.arange(0, 10, 0.01)
    ruled_out = binom.sf(right - 1, guesses, 1 / (1 + np.exp(-epsilons))) < 0.001
    return epsilons[ruled_out].max(initial=0)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["glm", "fedavg"])
@pytest.mark.parametrize("noise", [True, False])
def test_an_audit_with_planted_rows(train, tmp_path, monkeypatch, algorithm, noise):
    """Each planted row has a category of its own, and is in the data by the toss of a coin."""
    planted = [f"c{number}" for number in range(300)]
    present = np.random.default_rng(0).random(len(planted)) < 0.5
    marks = [*np.compress(present, planted), *["usual"] * 300]
    rows = pd.DataFrame({"mark": marks, "y": [int(mark != "usual") for mark in marks], "site": "a"})
    table = declared(
        tmp_path, rows, {"mark": {"type": "category", "categories": [*planted, "usual"]}}
    )
    if not noise:
        monkeypatch.setattr(
            SecureRandom, "normal", lambda self, count, std=1.0: np.zeros(count, "f4")
        )
    run = train(*table, *PRIVATE, f"algorithm={algorithm}", "split.val=0", "split.test=0")
    held = Bundle.load(RunFolder(run.path).checkpoint_file).tensors  # what the server has
    if algorithm == "glm":
        scores = held["glm"]["coefficients"][0, 0, 1:-1]
    else:
        start = train(*table, "algorithm=fedavg", "train.lr=0", "rounds=1").model("a").state_dict()
        (name,) = (name for name in start if name.endswith("weight"))
        scores = (held["shared"][name] - start[name]).numpy()[1, :-1]
    order = np.argsort(scores)
    right = int((~present[order[:100]]).sum() + present[order[-100:]].sum())
    stated, found = run.results["details"]["privacy"]["epsilon"], lower_bound(right, 200)
    print(f"{algorithm}, noise={noise}: {right} of 200 right, ε ≥ {found:.2f}, stated {stated:.2f}")
    assert stated == pytest.approx(1, abs=0.01)
    assert found < stated if noise else found > math.e
