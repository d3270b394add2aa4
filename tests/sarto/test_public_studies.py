"""Whole studies of public tables, against other libraries on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import CoxPHFitter

import sarto
from tests.outcomes import PLAIN, assert_describes
from tests.processes import ROOT

pytestmark = pytest.mark.slow
BY_SITE = "data.client_column=site"


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "tables")
    return __import__("tasks")


def assert_fit_equals(run, rows, family):
    ours = run.coefficients().dropna(subset="estimate")
    x = pd.get_dummies(rows.drop(columns="site"), prefix_sep="=", dtype=float).assign(intercept=1)
    fit = sm.GLM(rows.y, x[ours.index], family).fit(tol=1e-13)
    assert np.linalg.matrix_rank(x.drop(columns="y")) == len(ours)
    np.testing.assert_allclose(ours[["estimate", "se"]], np.c_[fit.params, fit.bse], atol=1e-6)


def test_gusto_has_the_odds_ratios_of_statsmodels(train, benchmark, real_data):
    rows = benchmark.sources.read(real_data, "gusto")
    run = train("data.target=y", BY_SITE, *PLAIN, data=rows)
    assert_fit_equals(run, rows, sm.families.Binomial())


def test_gusto_has_the_table_1_of_pandas(benchmark, real_data):
    rows = benchmark.sources.read(real_data, "gusto")
    columns = sarto.describe(BY_SITE, data=rows)["columns"]
    for name in rows.columns.drop("site"):
        assert_describes(columns[name]["all"], rows[name])


def test_vietnam_has_the_rate_ratios_of_statsmodels(train, benchmark, real_data):
    rows = benchmark.sources.read(real_data, "vietnam")
    run = train("data.target=y", "data.task=count", BY_SITE, *PLAIN, data=rows)
    assert_fit_equals(run, rows, sm.families.Poisson())


@pytest.mark.parametrize("days", [1, 90])
def test_tcga_has_the_hazard_ratios_of_lifelines(train, real_data, days):
    """Without a penalty, a rare flag or one that repeats others has no estimate in either."""
    rows = pd.read_csv(real_data / "tcga_brca" / "tcga_brca.csv").drop(columns="split")
    flags = rows.columns[1:-3]
    common = [name for name in flags if 5 <= rows[name][rows.E == 1].sum() <= rows.E.sum() - 5]
    rows = rows.drop(columns=[*flags.difference(common), "synchronous_malignancy_Not Reported"])
    rows["T"] //= days  # in quarters, deaths are tied
    settings = "data.target=T", "data.event=E", "data.client_column=region"
    ours = train(*settings, *PLAIN, data=rows).coefficients().dropna(subset="estimate")
    assert len(ours) > 15
    theirs = CoxPHFitter().fit(
        rows[[*ours.index, "T", "E", "region"]],
        "T",
        "E",
        strata="region",
        fit_options={"precision": 1e-12, "r_precision": 1e-16},
    )
    expected = theirs.summary[["coef", "se(coef)"]]
    np.testing.assert_allclose(ours[["estimate", "se"]], expected, atol=1e-5)


def test_the_default_passes_the_published_c_index_of_training_alone(benchmark, real_data):
    assert benchmark.survival(real_data, 0)["sarto"] > 0.79


def test_the_default_ranks_18_targets_as_well_as_pooled_logistic_regression(benchmark, real_data):
    found = benchmark.labels(real_data, 0)
    assert found["sarto"] >= found["pooled logistic"]


def test_the_default_has_no_more_deviance_than_pooled_boosting(benchmark, real_data):
    found = benchmark.counts(real_data, 0)
    assert found["sarto"] <= found["pooled boosting"]


@pytest.mark.parametrize("table", ["school", "king_county"])
def test_nine_in_ten_new_rows_lie_in_their_intervals(benchmark, real_data, table):
    assert 0.88 <= benchmark.intervals(real_data, 0, tables=[table])[table] <= 0.92
