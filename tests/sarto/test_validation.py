"""Validation by client and with each client left out, and a user's own loss and metric."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import logit
from sklearn.metrics import brier_score_loss, mean_pinball_loss, roc_auc_score

import sarto
from sarto_core.errors import UserError
from tests.outcomes import SETTINGS, make_sites, pooled

pytestmark = pytest.mark.slow
LEFT_OUT = "split.folds=clients"
FUNCTIONS = """
import torch
from sklearn.metrics import mean_pinball_loss

def upper(outputs, y):
    gaps = y - outputs[:, 0]
    return torch.maximum(0.9 * gaps, -0.1 * gaps)

def upper_error(y, predictions):
    return mean_pinball_loss(y, predictions, alpha=0.9)

def focal(outputs, y):
    each = torch.nn.functional.cross_entropy(outputs, y, reduction="none")
    return ((1 - (-each).exp()) * each).mean()

def broadcast(outputs, y):
    return ((outputs - y) ** 2).mean()

def detached(outputs, y):
    return (outputs[:, 0].detach() - y) ** 2

def three(a, b, c):
    return 1
"""


def test_a_client_that_is_left_out_is_predicted_by_the_fit_of_the_others(train):
    rows = pooled(sites := make_sites("classes")).assign(y=lambda t: (t.y == "yes") * 1)
    plain = "algorithm=glm", "algorithm.penalty=0", "algorithm.effects=none"
    run = train("data.target=y", LEFT_OUT, *plain, data=sites)
    for name, own in rows.groupby("site"):
        fit = smf.logit("y ~ u + v + age + ward", rows[rows.site != name]).fit(disp=0)
        chances, found = fit.predict(own), run.results["clients"][name]["estimates"]
        slope = smf.logit("y ~ margin", own.assign(margin=logit(chances))).fit(disp=0)
        assert found["auroc"]["value"] == pytest.approx(roc_auc_score(own.y, chances), abs=1e-4)
        assert found["brier"]["value"] == pytest.approx(brier_score_loss(own.y, chances), abs=1e-6)
        ends = [found["calibration_slope"][end] for end in ("low", "high")]
        assert ends == pytest.approx(slope.conf_int().loc["margin"].tolist(), abs=1e-4)
    combined = run.results["validation"]["auroc"]
    assert combined["new_low"] < combined["low"] < combined["value"] < combined["high"]
    assert "Each client was left out in turn" in (run.path / "report.html").read_text()


@pytest.mark.parametrize("algorithm", ["glm", "trees", "stack"])
def test_no_part_adapts_to_a_client_while_it_is_left_out(train, algorithm):
    sites = make_sites("regression", names="abcdef")
    sites["f"] = sites["f"].assign(y=sites["f"].y + 8)
    left_out, within = (
        train("data.target=y", f"algorithm={algorithm}", folds, "rounds=20", data=sites)
        for folds in (LEFT_OUT, "split.folds=5")
    )

    def bias(run):
        return run.results["clients"]["f"]["estimates"]["calibration_intercept"]["value"]

    assert bias(left_out) == pytest.approx(8 + 4 - 1.6, abs=1.7)
    assert abs(bias(within)) < 1
    rows = make_sites("regression", 3000, "abcdef", seed=1)["f"]
    found = left_out.predict("f", rows)
    assert (rows.y + 8 - found.prediction).mean() == pytest.approx(0, abs=2)
    assert (rows.y + 8).between(found.low, found.high).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("kind", ["survival", "poisson", "labels"])
def test_every_task_can_leave_clients_out(train, kind):
    run = train(*SETTINGS[kind], LEFT_OUT, "rounds=20", data=make_sites(kind))
    assert run.results["validation"]["calibration_slope"]["value"] == pytest.approx(1, abs=0.15)


def test_many_clients_are_left_out_in_twenty_groups(train):
    sites = make_sites("regression", 30, [f"s{number}" for number in range(45)])
    run = train("data.target=y", LEFT_OUT, "algorithm=glm", data=sites)
    assert run.results["folds"] == 20
    assert "Each of 20 groups of clients was left out" in (run.path / "report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "names", "message"),
    [(("algorithm=ditto",), "abc", "split.folds"), ((), "a", "split.folds=clients")],
)
def test_leaving_out_needs_a_model_for_tables_and_several_clients(train, settings, names, message):
    with pytest.raises(UserError, match=message):
        train("data.target=y", LEFT_OUT, *settings, data=make_sites("classes", 50, names))


def test_importance_follows_the_size_of_an_effect_and_not_the_unit_of_a_column(train):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(2000, 3)) * [1000, 1, 1], columns=["a", "b", "idle"])
    table = table.assign(
        y=table.a / 1000 + 3 * table.b + random.normal(size=2000), site=table.index % 4
    )
    run = train("data.target=y", "data.client_column=site", "algorithm=glm", data=table)
    shares = pd.DataFrame(c["importance"] for c in run.results["clients"].values()).fillna(0).mean()
    assert shares[["b", "a"]].tolist() == pytest.approx([0.75, 0.25], abs=0.03)


@pytest.fixture
def mine(tmp_path):
    (file := tmp_path / "mine.py").write_text(FUNCTIONS)
    return file


def test_a_network_lowers_the_users_loss_and_is_judged_by_their_metric(train, mine):
    functions = f"train.loss={mine}:upper", f"metric={mine}:upper_error"
    run = train("data.target=y", *functions, "rounds=20", data=make_sites("regression"))
    rows = make_sites("regression", 3000, seed=1)["a"]
    found = sarto.load(run.path).predict("a", rows).prediction
    assert (rows.y < found).mean() == pytest.approx(0.9, abs=0.04)
    assert run.results["metric"] == "custom_error"
    expected = mean_pinball_loss(rows.y, found, alpha=0.9)
    assert run.evaluate("a", rows)["custom_error"] == pytest.approx(expected, rel=1e-5)
    client = run.results["clients"]["a"]
    final, alone = (client["test"][role]["custom_error"] for role in ("final", "alone"))
    assert client["gain"]["value"] == pytest.approx(alone - final)
    mine.unlink()
    assert run.predict("a", rows).prediction.equals(found)


def test_a_loss_may_be_a_batchs_mean_and_a_metric_may_come_from_a_package(train, mine):
    functions = f"train.loss={mine}:focal", "metric=sklearn.metrics:roc_auc_score"
    run = train("data.target=y", *functions, data=make_sites("classes"))
    scores = run.results["clients"]["a"]["test"]["final"]
    assert scores["custom_score"] == pytest.approx(scores["auroc"], abs=1e-6)
    assert scores["auroc"] > 0.7


def test_a_metric_of_the_users_own_leaves_a_table_its_stack(train, mine):
    run = train("data.target=y", f"metric={mine}:upper_error", data=make_sites("regression", 100))
    assert run.results["algorithm"] == "stack"
    assert run.results["summary"]["final"]["custom_error"]["mean"] == pytest.approx(4.2, abs=0.7)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.loss={}:broadcast", "use outputs"),
        ("train.loss={}:detached", "has a gradient"),
        ("train.loss={}:absent", "absent"),
        ("metric={}:three", "must take two"),
    ],
)
def test_a_function_that_cannot_work_is_refused_before_training(train, mine, setting, message):
    with pytest.raises(UserError, match=message):
        train("data.target=y", setting.format(mine), data=make_sites("regression", 50))
