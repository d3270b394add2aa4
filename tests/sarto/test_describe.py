"""`sarto describe`, against pandas."""

import json

import numpy as np
import pandas as pd
import pytest

import sarto
from sarto_core.errors import UserError
from tests.browser import measure_pages
from tests.outcomes import SETTINGS, assert_describes, make_sites, pooled
from tests.processes import command
from tests.views import saved

pytestmark = pytest.mark.slow


def varied(rows=200):
    sites, random = make_sites("classes", rows, "abcde"), np.random.default_rng(1)
    for name, table in sites.items():
        table["cost"] = random.lognormal(8, 2, rows).round(2)
        table["stamp"] = 1.7e9 + random.integers(0, 50, rows)
        table["smoker"] = random.choice(["yes", "no"], rows)
        table.loc[:19, ["u", "ward"]] = None
        table["age"] += 8 * (name == "c")
    return sites


@pytest.mark.parametrize("settings", [(), ("secure=true",), ("data.target=y",)])
def test_the_figures_are_those_of_pandas(settings):
    rows = pooled(sites := varied())
    columns = sarto.describe(*settings, data=sites)["columns"]
    assert set(columns) == set(rows) - {"site"}
    assert next(iter(columns)) == "age"
    for name, column in columns.items():
        assert_describes(column["all"], rows[name])
        for site, table in sites.items():
            assert_describes(column["clients"][site], table[name])
        assert len(column.get("outcomes", ())) == 2 * ("data.target=y" in settings)
        for outcome, entry in column.get("outcomes", {}).items():
            assert_describes(entry, rows[rows.y == outcome][name])
    own, rest = rows.age[rows.site == "c"], rows.age[rows.site != "c"]
    expected = (own.mean() - rest.mean()) / np.sqrt((own.var() + rest.var()) / 2)
    assert columns["age"]["smd"] == pytest.approx(expected, abs=0.005)


def test_the_command_writes_a_table_and_a_page_in_which_text_stays_text(tmp_path):
    sites = {
        name: table.assign(
            **{"<b>": np.where(table.v > 0, "=SUM(A1)", "<script>")},
            seen=pd.Timestamp("2024-01-01") + pd.to_timedelta(table.index % 101, "D"),
        )
        for name, table in make_sites("survival", 202).items()
    }
    saved(sites, tmp_path / "sites")
    settings = "data=table", f"data.path={tmp_path / 'sites'}", *SETTINGS["survival"]
    printed = json.loads(command("describe", "--json", *settings, f"out={tmp_path / 'out'}"))
    seen = printed["columns"]["seen"]["all"]
    assert (seen["q1"], seen["median"]) == ("2024-01-26", "2024-02-20")
    assert printed["by"] == "died"
    assert printed["survival"]["all"][0]["survival"] < 1
    table = pd.read_csv(tmp_path / "out" / "describe.csv").set_index("column")
    assert set(table.category["<b>"]) == {"'=SUM(A1)", "<script>"}
    assert table["mean"]["age"].astype(float).iloc[0] == pytest.approx(pooled(sites).age.mean())
    page = (tmp_path / "out" / "describe.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "age: mean (SD)" in command("describe", *settings)


def test_a_small_cell_is_hidden_with_others_that_would_give_it_away():
    sites = make_sites("classes", 100, "abcde")
    sites["a"]["ward"] = ["east"] * 3 + ["north"] * 47 + ["south"] * 50
    sites["b"].loc[:1, "age"] = None
    columns = sarto.describe(data=sites)["columns"]
    wards = pd.DataFrame({name: e["counts"] for name, e in columns["ward"]["clients"].items()})
    assert wards.a.isna().sum() == 2
    assert wards.loc["east"].isna().sum() >= 2
    assert wards.notna().all().any()
    assert columns["ward"]["all"]["counts"]["east"] == (pooled(sites).ward == "east").sum()
    assert columns["age"]["all"]["missing"] is columns["age"]["clients"]["b"]["missing"] is None
    assert columns["age"]["all"]["mean"] == pytest.approx(pooled(sites).age.mean(), abs=0.1)


def test_a_column_that_one_site_lacks_is_missing_there():
    sites = make_sites("classes", 100)
    sites["d"] = sites["d"].drop(columns="v")
    column = sarto.describe(data=sites)["columns"]["v"]
    assert_describes(column["all"], pooled(sites).v)
    assert column["clients"]["d"]["missing"] == 100


@pytest.mark.parametrize(
    ("setting", "message"),
    [("data=digits", "Only a table"), ("privacy=dp_sgd", "no noise")],
)
def test_what_a_description_cannot_follow_is_refused(setting, message):
    with pytest.raises(UserError, match=message):
        sarto.describe(setting, data=make_sites("classes", 30))


def test_a_setting_of_training_is_named_as_unused():
    described = sarto.describe("rounds=3", "seed=1", data=make_sites("classes", 30))
    assert described["warnings"] == ["A description has no use for rounds."]


@pytest.mark.parametrize("clients", [4, 45, pytest.param(200, marks=pytest.mark.exhaustive)])
def test_the_pages_of_a_study_are_readable(train, tmp_path, clients):
    long = "<img src=x> days on the ward before the second operation"
    sites = make_sites("survival", 60, [f"St Mary's and St John's {n}" for n in range(clients)])
    sites = {name: table.rename(columns={"u": long}) for name, table in sites.items()}
    sarto.describe(*SETTINGS["survival"], data=sites, out=tmp_path / "table")
    run = train(*SETTINGS["survival"], "algorithm=glm", "baseline=false", data=sites)
    pages = "table/describe", f"{run.path.name}/report"
    for page in measure_pages(tmp_path, [(p, w) for p in pages for w in (1100, 380)]).values():
        assert long in page["text"]
        assert "Kaplan" in page["text"]
        assert (page["active"], page["too_wide"], page["cut_or_overlapping"]) == (0, False, [])
