"""Tables of coefficients and formulas, against statsmodels and lifelines on the pooled rows."""

import re
import runpy

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter

import sarto
from sarto_core.config import compose, parse_overrides
from sarto_core.errors import UserError
from tests.outcomes import PLAIN, SETTINGS, make_sites, pooled

pytestmark = pytest.mark.slow
TERMS = "u + v + age + C(ward, Treatment('south'))"
SOUTH = "algorithm.reference=[ward=south]"


def as_ours(values):
    names = (re.sub(r"(?:C\()?(\w+)[^:\[]*\[T\.(\w+)]", r"\1=\2", name) for name in values.index)
    return values.set_axis([name.replace("Intercept", "intercept") for name in names])


def assert_equal(ours, fit, tolerance=1e-6):
    ends = fit.conf_int()
    columns = {"estimate": fit.params, "se": fit.bse, "low": ends[0], "high": ends[1]}
    theirs = as_ours(pd.DataFrame(columns | {"p": fit.pvalues})).drop("alpha", errors="ignore")
    assert set(ours.index) == set(theirs.index)
    np.testing.assert_allclose(ours.loc[theirs.index, theirs.columns], theirs, atol=tolerance)


def logistic(formula, rows):
    return smf.glm(f"I((y == 'yes') * 1) ~ {formula}", rows, family=sm.families.Binomial()).fit(
        tol=1e-13
    )


@pytest.fixture
def plain(train):
    def fit(kind, *settings, sites=None):
        return train(*SETTINGS[kind], *PLAIN, "rounds=9", *settings, data=sites or make_sites(kind))

    return fit


@pytest.mark.parametrize("secure", [False, True])
def test_odds_ratios_are_against_the_named_reference(plain, secure):
    run = plain("classes", SOUTH, f"secure={secure}")
    assert_equal(ours := run.coefficients(), logistic(TERMS, pooled(make_sites("classes"))))
    np.testing.assert_allclose(ours.ratio_low, np.exp(ours.low))
    assert ours.reference["ward=east"] == "south"
    written = pd.read_csv(run.path / "coefficients.csv", index_col=0)
    np.testing.assert_allclose(written.se, ours.se)
    pd.testing.assert_frame_equal(sarto.load(run.path).coefficients("a"), ours)


def test_a_linear_regression_has_t_intervals_in_the_targets_units(plain):
    sites = make_sites("regression", 20)
    ours = plain("regression", SOUTH, sites=sites).coefficients()
    assert_equal(ours, smf.ols(f"y ~ {TERMS}", pooled(sites)).fit(), 2e-5)
    assert "ratio" not in ours


def test_rate_ratios_allow_for_the_exposure(plain):
    rows = pooled(make_sites("poisson"))
    fit = smf.glm(f"visits ~ {TERMS}", rows, family=sm.families.Poisson(), exposure=rows.years)
    run = plain("poisson", SOUTH)
    assert_equal(run.coefficients(), fit.fit(tol=1e-13))
    assert not run.results["warnings"]


def test_the_negative_binomial_estimates_its_overdispersion(plain):
    rows = pooled(sites := make_sites("negative_binomial"))
    model = smf.negativebinomial(f"visits ~ {TERMS}", rows, exposure=rows.years)
    fit = model.fit(model.fit(disp=0, maxiter=300).params, method="newton", disp=0)
    run = plain("negative_binomial", SOUTH)
    assert_equal(run.coefficients(), fit, 1e-5)
    assert run.results["details"]["glm"]["overdispersion"] == pytest.approx(
        fit.params["alpha"], 1e-5
    )
    (warning,) = plain("poisson", sites=sites).results["warnings"]
    assert "data.family=negative_binomial" in warning


def test_hazard_ratios_are_those_of_a_cox_model_with_strata_and_ties(plain):
    rows = pd.get_dummies(pooled(make_sites("survival")), columns=["ward"], prefix_sep="=")
    assert rows.duplicated(["site", "days"]).mean() > 0.3
    fit = CoxPHFitter().fit(
        rows.drop(columns="ward=south"),
        "days",
        "died",
        strata="site",
        fit_options={"precision": 1e-12},
    )
    ours, theirs = plain("survival", SOUTH).coefficients(), fit.summary
    assert set(ours.index) == set(theirs.index)
    np.testing.assert_allclose(
        ours.loc[theirs.index, ["estimate", "se", "ratio", "p"]],
        theirs[["coef", "se(coef)", "exp(coef)", "p"]],
        atol=1e-5,
    )


def test_further_classes_are_set_against_the_first(plain):
    sites = {
        name: table.assign(y=pd.cut(table.y, [-np.inf, 45, 60, np.inf], labels=[*"abc"]))
        for name, table in make_sites("regression").items()
    }
    rows = pooled(sites)
    fit = smf.mnlogit(f"code ~ {TERMS}", rows.assign(code=rows.y.cat.codes)).fit(disp=0)
    ours = plain("classes", SOUTH, sites=sites).coefficients()
    for place, outcome in enumerate("bc"):
        theirs = as_ours(pd.DataFrame({"estimate": fit.params[place], "se": fit.bse[place]}))
        np.testing.assert_allclose(
            ours.loc[outcome].loc[theirs.index, [*theirs]], theirs, atol=1e-6
        )


def test_each_of_several_targets_is_fitted_on_the_rows_that_record_it(plain):
    rows, ours = pooled(make_sites("labels")), plain("labels", SOUTH).coefficients()
    for name in "pain", "fever", "rash":
        fit = smf.glm(f"{name} ~ {TERMS}", rows, family=sm.families.Binomial()).fit(tol=1e-13)
        assert_equal(ours.loc[name], fit)


def test_a_term_that_repeats_others_has_no_figures_and_spoils_none(plain):
    sites = {name: t.assign(w=t.u + 2 * t.v) for name, t in make_sites("classes").items()}
    ours = plain("classes", SOUTH, sites=sites).coefficients()
    assert ours.loc["w", ["estimate", "se", "p"]].isna().all()
    assert_equal(ours.drop("w"), logistic(TERMS, pooled(sites)), 1e-5)


@pytest.mark.parametrize(("reference", "lost"), [("east", 1), ("rare", 4)])
def test_a_category_that_separates_the_outcomes_gets_no_p_value(plain, reference, lost):
    sites = make_sites("classes")
    sites["a"].loc[:11, ["ward", "y"]] = "rare", "no"
    run = plain("classes", f"algorithm.reference=ward={reference}", sites=sites)
    ours, rows = run.coefficients(), pooled(sites)
    assert ours.estimate.isna().sum() == ours.p.isna().sum() == lost
    assert "ward, so those coefficients have no finite" in run.results["warnings"][0]
    others = logistic("u + v + age + ward", rows[rows.ward != "rare"])
    assert ours.se[["u", "v"]].tolist() == pytest.approx(others.bse[["u", "v"]].tolist(), abs=1e-6)


def test_a_missing_number_is_the_mean_with_a_term_of_its_own(plain):
    sites = {n: t.assign(u=t.u.mask(t.index % 5 == 0)) for n, t in make_sites("classes").items()}
    rows = pooled(sites).pipe(lambda t: t.assign(gap=t.u.isna() * 1, u=t.u.fillna(t.u.mean())))
    ours = plain("classes", SOUTH, sites=sites).coefficients()
    assert_equal(ours.rename({"u=(missing)": "gap"}), logistic(f"{TERMS} + gap", rows))


@pytest.mark.parametrize("algorithm", ["glm", "stack"])
def test_a_shrunk_fit_has_no_p_values_and_gives_the_spread_between_clients(train, algorithm):
    random, slopes = (
        np.random.default_rng(0),
        dict(zip("abcdefgh", np.linspace(1, 5, 8), strict=True)),
    )
    sites = {}
    for name, slope in slopes.items():
        x, z = random.normal(size=(2, 400)) * [[1], [10]]
        sites[name] = pd.DataFrame(
            {"x": x, "z": z, "y": slope * x + z / 10 + random.normal(size=400)}
        )
    run = train("data.target=y", f"algorithm={algorithm}", data=sites)
    shared = run.coefficients()
    assert shared.p.isna().all()
    assert shared.low["x"] < 2.7 < 3.3 < shared.high["x"]  # eight clients say little of the mean
    assert shared.spread["x"] > 5 * shared.spread["z"]
    for name, slope in slopes.items():
        assert run.coefficients(name).estimate["x"] == pytest.approx(slope, abs=0.15)
        assert run.coefficients(name).se["x"] == pytest.approx(400**-0.5, rel=0.2)
    assert "no p-values" in (run.path / "report.html").read_text()


def test_a_run_with_no_linear_model_says_so(train):
    with pytest.raises(UserError, match="algorithm=glm"):
        train("data.target=y", "algorithm=trees", data=make_sites("classes", 60)).coefficients()


def test_a_formula_gives_interactions_and_logs(plain):
    run = plain(
        "classes",
        "algorithm.formula=log(age) + u*ward + I(v**2) + v:u",
        "algorithm.reference=ward=east",
    )
    fit = logistic("np.log(age) + u*ward + I(v**2) + v:u", pooled(make_sites("classes")))
    names = {"log(age)": "np.log(age)"}
    assert_equal(run.coefficients().rename(names), fit, 2e-5)


def test_a_formula_takes_numbers_as_categories_and_names_with_spaces(plain):
    sites = {n: t.assign(stage=t.age // 20 % 3) for n, t in make_sites("classes").items()}
    named = {name: table.rename(columns={"u": "heart rate"}) for name, table in sites.items()}
    ours = plain("classes", "algorithm.formula=C(stage) + `heart rate`", sites=named).coefficients()
    fit = logistic("C(stage) + u", pooled(sites).astype({"stage": int}))
    assert_equal(ours.rename({"heart rate": "u"}), fit)


@pytest.mark.parametrize(
    "spline", ["bs(age, knots=[55, 65])", "bs(age, 5)", "bs(age, 3, degree=1)"]
)
def test_a_spline_predicts_as_patsys_and_is_exported(plain, tmp_path, spline):
    rows = pooled(make_sites("classes"))
    run = plain("classes", f"algorithm.formula={spline} + u*ward")
    found = run.predict("a", rows.drop(columns="v"))
    np.testing.assert_allclose(
        found.p_yes, logistic(f"{spline} + u*ward", rows).predict(), atol=1e-5
    )
    pytest.importorskip("onnxruntime")
    odd = rows.head(4).assign(age=[None, 5, 200, 60], ward=["east", None, "west", "north"])
    exported = runpy.run_path(str(run.export("a", tmp_path / "export") / "predict.py"))
    for some in rows, odd:
        pd.testing.assert_frame_equal(exported["predict"](some), run.predict("a", some), atol=1e-5)


def test_a_formula_alone_gives_a_personalised_glm_that_resumes_and_is_rerun(train):
    sites = make_sites("survival")
    run = train(*SETTINGS["survival"], "algorithm.formula=bs(u, 4) + v", "rounds=1", data=sites)
    run = sarto.resume(run.path, "rounds=9", data=sites, progress=False)
    assert run.results["algorithm"] == "glm"
    assert run.results["summary"]["final"]["c_index"]["mean"] > 0.7
    assert set(run.results["clients"]["a"]["importance"]) == {"bs(u, 4)", "v"}
    again = train(f"init={run.path}", "rounds=9", data=sites)
    pd.testing.assert_frame_equal(again.coefficients(), run.coefficients())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("algorithm.formula=agee", "agee.*age"),
        ("algorithm.formula=log(u)", r"log\(u\)"),
        ("algorithm.formula=log(ward)", "ward"),
        ("algorithm.formula=u + y", "y"),
        ("algorithm.reference=ward=west", "west"),
        ("algorithm.reference=age=60", "age"),
    ],
)
def test_a_formula_or_reference_that_does_not_fit_the_columns_is_named(plain, setting, message):
    with pytest.raises(UserError, match=message):
        plain("classes", setting)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ u",
        "u - 1",
        "u +",
        "(1 | site)",
        "I(open('made', 'w'))",
        "{__import__('os').mkdir('made')}",
        "I(u.__class__)",
        "bs(u, len(open('made', 'w').name))",
        "bs(u, 4000)",
        "(a + b + c)**99",
        "*".join("abcdefghijklmnopqrstuvwxyz"),
    ],
)
def test_a_formula_is_never_code_and_never_huge(tmp_path, monkeypatch, formula):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"algorithm\.formula"):
        compose(parse_overrides(["data=table", "data.target=y", f"algorithm.formula={formula}"]))
    assert not list(tmp_path.iterdir())
