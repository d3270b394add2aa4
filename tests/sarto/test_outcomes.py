"""Survival, counts, several targets and prediction intervals, through the whole of a run."""

import json
import logging
import runpy
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from lifelines.utils import concordance_index
from sklearn.metrics import mean_poisson_deviance, roc_auc_score

import sarto
from sarto_core.config import compose, parse_overrides
from sarto_core.config.groups import choices
from sarto_core.errors import UserError
from tests.outcomes import SETTINGS, make_sites, pooled
from tests.processes import command
from tests.views import saved

pytestmark = pytest.mark.slow
KINDS = "survival", "poisson", "negative_binomial", "labels"
METRICS = {"survival": "c_index", "labels": "auroc"}


def independent_score(kind, rows, found):
    if kind == "survival":
        return concordance_index(rows.days, -found.prediction, rows.died)
    if kind == "labels":
        return roc_auc_score(
            rows[["pain", "fever", "rash"]], found[["p_pain", "p_fever", "p_rash"]]
        )
    return mean_poisson_deviance(rows.visits, found.prediction)


@pytest.mark.parametrize("algorithm", ["glm", "trees", "stack", "ditto"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_task_trains_predicts_evaluates_and_exports(train, tmp_path, kind, algorithm):
    run = train(*SETTINGS[kind], f"algorithm={algorithm}", "rounds=20", data=make_sites(kind))
    rows, metric = make_sites(kind, 2000, seed=1)["b"], METRICS.get(kind, "deviance")
    options = {"at": 60} if kind == "survival" else {}
    found = run.predict("b", rows, **options)
    score = independent_score(kind, rows, found)
    assert run.results["metric"] == metric
    assert run.evaluate("b", rows)[metric] == pytest.approx(score, rel=1e-5)
    if metric == "deviance":
        flat = rows.years * rows.visits.sum() / rows.years.sum()
        assert score < 0.6 * mean_poisson_deviance(rows.visits, flat)
        assert found.prediction.sum() == pytest.approx(rows.visits.sum(), rel=0.15)
    else:
        assert score > 0.7
    if kind == "survival":
        by_then = 1 - KaplanMeierFitter().fit(rows.days, rows.died).predict(60)
        assert found.risk.mean() == pytest.approx(by_then, abs=0.06)
    assert run.results["validation"][metric]["clients"] == 4
    assert list(run.results["clients"]["b"]["importance"])[:2] in (["u", "v"], ["v", "u"])
    assert 'id="methods"' in (run.path / "report.html").read_text()
    pytest.importorskip("onnxruntime")
    exported = runpy.run_path(str(run.export("b", tmp_path / "export", **options) / "predict.py"))
    pd.testing.assert_frame_equal(exported["predict"](rows), found, rtol=1e-4, atol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("algorithm", choices("algorithm"))
def test_every_algorithm_takes_a_task_or_says_why_not(train, kind, algorithm):
    network = ("model=mlp",) * (algorithm not in ("glm", "trees", "stack"))
    try:
        run = train(*SETTINGS[kind], f"algorithm={algorithm}", *network, data=make_sites(kind, 150))
    except UserError as error:
        assert algorithm in ("cordial", "feddistill", "pefll", "pfeddsh", "dapa"), error
    else:
        assert run.results["summary"]["final"][run.results["metric"]]["mean"] is not None


@pytest.mark.parametrize("algorithm", ["stack", "ditto"])
def test_a_site_predicts_a_target_that_it_has_never_recorded(train, algorithm):
    run = train(
        *SETTINGS["labels"], f"algorithm={algorithm}", "rounds=20", data=make_sites("labels")
    )
    rows = make_sites("labels", 3000, seed=1)["a"]
    chances = run.predict("d", rows).p_rash
    assert roc_auc_score(rows.rash, chances) > 0.78
    assert chances.mean() == pytest.approx(rows.rash.mean(), abs=0.08)
    assert list(run.results["clients"]["d"]["targets"]) == ["pain", "fever"]
    assert "rash is not recorded at d." in run.results["warnings"]


def test_the_commands_give_a_risk_and_curves_that_follow_kaplan_and_meier(train, tmp_path, caplog):
    sites = make_sites("survival", 500)
    worded = {name: t.assign(died=t.died.map({1: "Dead", 0: "alive"})) for name, t in sites.items()}
    run = train(*SETTINGS["survival"], "data.positive=dead", "algorithm=glm", data=worded)
    worded["a"].to_csv(file := tmp_path / "new.csv", index=False)

    def predict(*options):
        return pd.read_csv(StringIO(command("predict", run.path, "--client", "a", file, *options)))

    assert list(predict()) == ["prediction"]
    early, late = (predict("--at", time).risk for time in (10, 100))
    assert ((early > 0) & (early < late) & (late <= 1)).all()
    scores = json.loads(command("evaluate", run.path, "--client", "a", file, "--json", "--at", 50))
    assert 0.1 < scores["brier"] < 0.22
    with caplog.at_level(logging.WARNING, "sarto"):
        run.predict("a", file, at=1e6)
    assert "follow-up ends" in caplog.text
    curves = run.results["details"]["survival"]
    for points, rows in ((curves["all"], pooled(sites)), (curves["clients"]["b"], sites["b"])):
        ours = pd.DataFrame(points).set_index("time")
        theirs = KaplanMeierFitter().fit(rows.days, rows.died)
        np.testing.assert_allclose(ours.survival, theirs.predict(ours.index), atol=0.006)
        ends = theirs.confidence_interval_.reindex(ours.index, method="ffill")
        np.testing.assert_allclose(ours[["low", "high"]], ends, atol=0.008)


def test_a_site_with_no_event_is_not_told_that_it_has_no_risk(train, caplog):
    sites = make_sites("survival", 100)
    sites["c"] = sites["c"].head(12).assign(died=0, days=80)
    run = train(*SETTINGS["survival"], "algorithm=glm", data=sites)
    with caplog.at_level(logging.WARNING, "sarto"):
        assert run.predict("c", sites["c"], at=80).risk.sum() == pytest.approx(0.5, rel=0.1)
    assert "few events" in caplog.text


@pytest.mark.parametrize("setting", ["algorithm.formula=bs(u, 4) + v", "split.folds=clients"])
def test_a_site_can_join_a_finished_study(train, tmp_path, setting):
    sites = make_sites("survival", 200, "abcde")
    late, folder = sites.pop("e"), tmp_path / "sites"
    saved(sites, folder)
    run = train(
        "data=table", f"data.path={folder}", *SETTINGS["survival"], "algorithm=glm", setting
    )
    late.to_csv(folder / "e.csv", index=False)
    run = sarto.onboard(run.path, progress=False)
    assert independent_score("survival", late, run.predict("e", late)) > 0.7
    assert run.coefficients("e").estimate["v"] == pytest.approx(-0.7, abs=0.15)


def test_the_expected_count_follows_the_exposure_of_a_new_row(train):
    run = train(*SETTINGS["poisson"], "algorithm=glm", data=(sites := make_sites("poisson")))
    rows = sites["a"].drop(columns="visits")
    once, thrice = (run.predict("a", rows.assign(years=n)).prediction for n in (1, 3))
    np.testing.assert_allclose(thrice, 3 * once)
    with pytest.raises(UserError, match="column years.*is no exposure"):
        run.predict("a", rows.assign(years=rows.years.mask(rows.index == 7)))
    with pytest.raises(UserError, match="--at is for a model of survival"):
        run.predict("a", rows, at=3)


def test_counts_can_be_the_labels_of_arrays(train):
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 400, 2)).astype(np.float32)
    data = {str(n): (rows, random.poisson(40 * np.exp(rows[:, 0] / 2))) for n, rows in enumerate(x)}
    run = train("data.task=count", "model=linear", "rounds=10", data=data)
    np.testing.assert_allclose(run.predict("0", [[0, 0], [1, 0]]).prediction, [40, 66], rtol=0.1)


@pytest.mark.parametrize("kind", ["poisson", "labels"])
def test_a_private_run_takes_a_network_for_a_task_with_no_private_glm(train, tmp_path, kind):
    task = {"poisson": "count\ntarget_mean: 2", "labels": "multilabel"}[kind]
    (schema := tmp_path / "schema.yaml").write_text(
        f"task: {task}\nfeatures: {{u: {{type: number}}, v: {{type: number}}}}"
    )
    settings = *SETTINGS[kind], "privacy=dp_sgd", "privacy.epsilon=8", f"data.schema={schema}"
    run = train(*settings, data=make_sites(kind))
    assert run.results["algorithm"] == "ditto" and run.results["details"]["privacy"]["epsilon"] <= 8
    assert not run.results["validation"]


@pytest.mark.parametrize("algorithm", ["stack", "ditto"])
def test_intervals_cover_at_each_site_however_much_its_rows_scatter(train, tmp_path, algorithm):
    def scattered(rows, seed):
        sites, random = make_sites("regression", rows, seed=seed), np.random.default_rng(seed + 9)
        return sites | {"d": sites["d"].assign(y=sites["d"].y + 15 * random.standard_t(3, rows))}

    run = train("data.target=y", f"algorithm={algorithm}", "rounds=20", data=scattered(1500, 0))
    for name, rows in scattered(4000, 1).items():
        found = run.predict(name, rows)
        assert rows.y.between(found.low, found.high).mean() == pytest.approx(0.9, abs=0.045)
    pytest.importorskip("onnxruntime")
    exported = runpy.run_path(str(run.export("d", tmp_path / "export") / "predict.py"))
    pd.testing.assert_frame_equal(exported["predict"](rows), found, rtol=1e-4, atol=1e-4)


def test_a_survival_run_goes_on_and_is_the_same_under_masks(train):
    settings, sites = (*SETTINGS["survival"], "algorithm=glm"), make_sites("survival", 150)
    stopped = train(*settings, "rounds=1", data=sites)
    assert not stopped.results["converged"]
    resumed = sarto.resume(stopped.path, "rounds=9", data=sites, progress=False)
    masked = train(*settings, "secure=true", "rounds=9", data=sites)
    pd.testing.assert_frame_equal(resumed.coefficients(), masked.coefficients(), atol=1e-8)
    assert resumed.results["details"]["survival"] == masked.results["details"]["survival"]


def changed(column, value):
    return lambda table: table.assign(
        **{column: table[column].astype(object).mask(table.index == 3, value)}
    )


@pytest.mark.parametrize(
    ("kind", "change", "more", "message"),
    [
        ("survival", changed("days", -2), (), "row 4, column days: '-2' does not fit"),
        ("survival", changed("died", 2), (), "row 4, column died.*data.positive=dead"),
        ("survival", None, ("data.positive=deceased",), "No row of died is an event"),
        ("survival", None, ("data.ignore=died",), "died is ignored, and also part of the target"),
        ("survival", lambda t: t.assign(status=t.died), (), "status is all but a copy"),
        ("poisson", changed("visits", 1.5), (), "row 4, column visits: '1.5' does not fit"),
        ("poisson", changed("years", 0), (), "row 4, column years: '0' is no exposure"),
        ("labels", changed("pain", "maybe"), (), "row 4, column pain: 'maybe' is neither"),
        ("labels", None, ("data.target=[pain,feverr]",), "No client has recorded feverr"),
    ],
)
def test_a_wrong_target_is_named(train, kind, change, more, message):
    sites = {name: change(t) if change else t for name, t in make_sites(kind, 100).items()}
    with pytest.raises(UserError, match=message):
        train(*SETTINGS[kind], *more, data=sites)


def test_times_in_another_unit_at_one_site_get_a_warning_and_no_rescaling(train):
    sites = make_sites("survival")
    sites["c"] = sites["c"].assign(days=sites["c"].days / 365.25)
    run = train(*SETTINGS["survival"], "algorithm=glm", data=sites)
    assert any("days is on another scale at c" in text for text in run.results["warnings"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("data.target=t data.task=survival", "needs data.event"),
        ("data.target=t data.event=t", "Name each column once"),
        ("data.target=t data.event=e data.exposure=x", "data.exposure is for data.task=count"),
        ("data.target=t data.task=regression data.family=poisson", "is for data.task=count"),
        ("data.target=[a,b] data.positive=yes", "Leave it out for multilabel"),
        ("data=images data.task=survival", "Give data=table"),
    ],
)
def test_settings_that_do_not_fit_a_task_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        compose(parse_overrides(["data=table", *settings.split()]))


def test_survival_has_no_private_form(tmp_path):
    (schema := tmp_path / "schema.yaml").write_text("task: survival\nfeatures: {u: {type: number}}")
    with pytest.raises(UserError, match="compares rows with each other"):
        settings = *SETTINGS["survival"], "data=table", "privacy=dp_sgd", f"data.schema={schema}"
        compose(parse_overrides(settings))
