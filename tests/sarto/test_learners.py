"""Methods whose model is not a network, or that have none, through the whole of a run."""

import shutil
import subprocess
import sys
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import sarto
from sarto_core.errors import RunError, UserError
from tests.processes import ROOT

FOLDER = ROOT / "tests/row_count"
LEAST_SQUARES = (
    f"algorithm={ROOT}/examples/least_squares/least_squares.yaml",
    "data.target=y",
    "rounds=20",
)


@pytest.fixture(scope="module")
def sites():
    random, tables = np.random.default_rng(0), {}
    for name, count in zip("abc", (60, 90, 150), strict=True):
        table = pd.DataFrame(random.normal(size=(count, 2)), columns=["u", "v"])
        tables[name] = table.assign(y=10 + 3 * table.u - table.v + random.normal(size=count))
    return tables


def test_newton_steps_on_sums_give_the_pooled_fit_and_stop(train, sites, caplog):
    run = train(*LEAST_SQUARES, "split.val=0", "split.test=0", "baseline=false", data=sites)
    pooled = pd.concat(sites.values())
    expected = LinearRegression().fit(pooled[["u", "v"]], pooled.y).predict(sites["a"][["u", "v"]])
    np.testing.assert_allclose(run.predict("a", sites["a"]).prediction, expected, atol=1e-4)
    assert (run.results["rounds"], run.results["converged"], len(run.history)) == (2, True, 2)
    assert sarto.resume(run.path).results == run.results
    assert sarto.resume(run.path, rounds=30).results == run.results
    assert "has converged" in caplog.text


def test_it_is_compared_with_its_own_local_fit_and_exported(train, sites, tmp_path):
    run = train(*LEAST_SQUARES, data=sites)
    scores = run.table()
    assert scores[["alone", "final"]].stack().between(0.5, 1.6).all()
    assert (scores.alone != scores.federated).all()
    assert run.model("a")["beta"].shape == (3,)
    assert (run.path / "report.html").is_file()

    sites["a"].to_csv(tmp_path / "new.csv", index=False)
    command = [
        sys.executable,
        run.export("a", tmp_path / "out") / "predict.py",
        tmp_path / "new.csv",
    ]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    exported = pd.read_csv(StringIO(printed)).prediction
    np.testing.assert_allclose(exported, run.predict("a", sites["a"]).prediction, atol=1e-4)


def test_a_method_may_give_a_result_and_no_model(train, sites):
    run = train(f"algorithm={FOLDER}/count.yaml", "data.target=y", data=sites)
    counts = [client["rows"]["train"] for client in run.results["clients"].values()]
    assert run.results["details"] == {"rows": sum(counts)}
    assert "makes no model" in (run.path / "report.html").read_text()
    assert not list(run.path.rglob("model.safetensors"))
    with pytest.raises(UserError, match="makes no model"):
        run.predict("a", sites["a"])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("{count:", "{other:", "'count', which .* does not declare"),
        ("SendCount", "SendAnotherGroup", "does not expect"),
    ],
)
def test_the_gate_refuses_what_is_not_declared_in_a_simulation_too(
    old, new, said, train, sites, tmp_path
):
    file = shutil.copytree(FOLDER, tmp_path / "method") / "count.yaml"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(RunError, match=f"a refused: .*{said}"):
        train(f"algorithm={file}", "data.target=y", data=sites)


def test_a_category_does_not_slow_the_steps_and_an_unknown_one_is_named(train, sites, caplog):
    towns = {
        name: rows.assign(town=np.where(rows.u > 0, "Bern", "Chur")) for name, rows in sites.items()
    }
    run = train(*LEAST_SQUARES, "baseline=false", data=towns)
    assert run.results["rounds"] == 2
    new = towns["a"][:4].assign(u=0.0, v=0.0, town=["bern", None, "Bern.", "Bern."])
    caplog.clear()
    predicted = run.predict("a", new).prediction
    assert predicted[0] != predicted[1] == predicted[2]
    assert caplog.messages == [
        "Warning: Column town holds 'Bern.', for which the model has no category. "
        "Such cells count as missing: 2."
    ]
