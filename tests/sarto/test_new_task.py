"""A task is added by putting one module into `sarto_core/tasks/`."""

import runpy
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance

from sarto_core import tasks
from sarto_core.errors import UserError
from tests.processes import ROOT

COUNTS = "data.target=visits", "data.task=toy_count", "algorithm=fedavg", "model=linear"


@pytest.fixture
def count_task(tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests" / "count_task.py", tmp_path / "toy_count.py")
    monkeypatch.setattr(tasks, "__path__", [*tasks.__path__, str(tmp_path)])
    for found in tasks.all_tasks, tasks.all_metrics:
        found.cache_clear()
    yield
    sys.modules.pop("sarto_core.tasks.toy_count", None)
    for found in tasks.all_tasks, tasks.all_metrics:
        found.cache_clear()


def visits(seed, rows=600):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 2))
    return pd.DataFrame(x, columns=["u", "v"]).assign(
        visits=random.poisson(np.exp(1 + x @ [0.5, -0.3]))
    )


@pytest.mark.slow
def test_it_trains_is_reported_predicts_and_exports(count_task, train, tmp_path):
    sites, new = {name: visits(seed) for seed, name in enumerate("abc")}, visits(9)
    run = train(*COUNTS, "rounds=10", data=sites)
    assert run.results["metric"] == "mean_deviance"
    assert all(client["gain"]["low"] is not None for client in run.results["clients"].values())
    assert "Deviance (twice the misfit)" in (run.path / "report.html").read_text()
    ours, pooled = run.predict("a", new)["prediction"], pd.concat(sites.values())
    theirs = PoissonRegressor(alpha=0).fit(pooled[["u", "v"]], pooled.visits)
    assert ours.to_numpy() == pytest.approx(theirs.predict(new[["u", "v"]]), rel=0.25)
    deviance = mean_poisson_deviance(new.visits, ours)
    assert run.evaluate("a", new)["mean_deviance"] == pytest.approx(deviance, rel=1e-4)
    exported = runpy.run_path(str(run.export("a", tmp_path / "out") / "predict.py"))["predict"]
    assert exported(new)["prediction"].to_numpy() == pytest.approx(ours.to_numpy(), rel=1e-5)


def test_it_refuses_what_it_cannot_encode_and_other_tasks_metrics(count_task, train):
    sites = {"a": visits(0), "b": visits(1)}
    with pytest.raises(UserError, match="not defined for toy_count. Choose from mean_deviance"):
        train(*COUNTS, "metric=rmse", data=sites)
    with pytest.raises(UserError, match=r"row \d+, column visits: '-1' does not fit data.task"):
        train(
            *COUNTS,
            data={name: rows.assign(visits=rows.visits - 1) for name, rows in sites.items()},
        )


def test_a_task_that_is_not_there_is_refused_with_those_that_are(train):
    with pytest.raises(UserError, match="'auto', 'classification', 'count', "):
        train(*COUNTS, data={"a": visits(0), "b": visits(1)})
