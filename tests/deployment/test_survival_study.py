"""A study at real sites: Table 1, hazard ratios, a formula, and each site left out."""

import json

import pandas as pd
import pytest

import sarto
from tests.deployment.federations import federation
from tests.outcomes import SETTINGS, assert_describes, make_sites, pooled
from tests.processes import assert_same_scores, command
from tests.views import saved

pytestmark = pytest.mark.slow
SITES = make_sites("survival", 120)
TARGET = SETTINGS["survival"]


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    saved(SITES, root / "data")
    with federation(root, SITES) as fed:
        for name in SITES:
            flags = ["--share-description"] * (name != "d")
            fed.join(name, *TARGET, *flags, data=root / "data" / f"{name}.csv")
        fed.serve()
        fed.await_online(SITES)
        yield fed


def both(fed, train, out, *settings):
    process, folder = fed.run(out, "data=table", *TARGET, *settings)
    return process, folder, train("data=table", f"data.path={fed.root}/data", *TARGET, *settings)


def test_table_1_has_all_rows_and_the_sites_that_allow_it(fed):
    engine = "engine=deployment", "engine.dir=fed", "engine.wait=600"
    fed.sarto("describe", *engine, "out=table").ends_with(0)
    table = pd.read_csv(fed.root / "table" / "describe.csv").query("column == 'age'")
    assert_describes(table[table.client.isna()].iloc[0], pooled(SITES).age)
    own = table.dropna(subset=["client", "mean"]).set_index("client")
    # One more is hidden, or d's figures would follow from the total.
    assert len(own) == 2
    for name, entry in own.iterrows():
        assert_describes(entry, SITES[name].age)
    releases = [pair for line in fed.sent("d") for pair in line["releases"].items()]
    assert {part["masked"] for name, part in releases if name == "tensors.description"} == {True}
    told = {name: "own_description" in json.dumps(fed.sent(name)) for name in "ad"}
    assert told == {"a": True, "d": False}


def test_a_cox_model_is_the_simulated_one_and_needs_no_approval(fed, train):
    process, folder, local = both(fed, train, "cox", "algorithm=glm")
    process.ends_with(0)
    assert_same_scores(results := folder.results(), local.results)
    assert results["secure"]
    assert results["details"]["survival"]["all"] == local.results["details"]["survival"]["all"]
    assert "d" not in results["details"]["survival"]["clients"]
    assert results["validation"]["c_index"] == pytest.approx(local.results["validation"]["c_index"])
    for run, name in (folder.path, None), (fed.site("d"), "d"):
        pd.testing.assert_frame_equal(
            sarto.load(run).coefficients(), local.coefficients(name), atol=1e-6
        )


def test_a_formula_and_leaving_sites_out_wait_for_approval(fed, train):
    settings = "algorithm.formula=bs(u, knots=[0]) + v*ward", "split.folds=clients"
    process, folder, local = both(fed, train, "formula", *settings)
    process.await_text("Each of a, b, c, d waits for `sarto approve`")
    for name in SITES:
        shown = " ".join(command("approve", "--dir", fed.site(name), "--yes").split())
        assert "v*ward" in shown
        assert "leaves this site out" in shown
    process.ends_with(0)
    assert_same_scores(folder.results(), local.results)
