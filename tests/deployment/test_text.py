"""Sites with free text and their own copies of a pretrained model, over gRPC."""

import shutil

import pytest

import sarto
from tests.deployment.federations import federation
from tests.pretrained import reviews, tiny_bert
from tests.processes import assert_same_scores
from tests.views import saved

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]


def test_sites_train_masked_adapters_on_the_models_that_they_allow(tmp_path, train):
    pytest.importorskip("peft")
    tables = {name: reviews(120, seed).drop(columns="site") for seed, name in enumerate("abc")}
    saved(tables, tmp_path / "data")
    model = tiny_bert(tmp_path / "server" / "bert")
    copy = shutil.copytree(model, tmp_path / "copies" / "bert")
    table = "data=table", "data.target=liked", "rounds=3"
    adapters = *table, "model=hf", f"model.name={model}", "model.lora=2"
    embedded = *table, f"data.embed={model}"
    with federation(tmp_path, tables) as fed:
        for name in tables:
            fed.join(name, "data.target=liked", "--allow-backbone", copy, data=f"data/{name}.csv")
        fed.serve()
        fed.await_online(tables)
        said = fed.run("unapproved", *table, "engine.wait=3")[0].ends_with(2)
        assert "sarto approve" in said
        assert all(
            "note" in str(fed.sent(name)) and "lovely" not in str(fed.sent(name)) for name in tables
        )

        fed.approve_everything()
        for out, settings in ("adapters", adapters), ("embedded", embedded):
            process, folder = fed.run(out, *settings)
            process.ends_with(0)
            local = train(*settings, f"data.path={tmp_path / 'data'}", "secure=true")
            assert folder.results()["secure"]
            assert_same_scores(folder.results(), local.results)
            at_site = sarto.load(fed.site("a")).predict(None, tables["a"])
            assert at_site.p_1.tolist() == pytest.approx(
                local.predict("a", tables["a"]).p_1, abs=1e-5
            )

        other = tiny_bert(tmp_path / "server" / "other")
        said = fed.run("other", *table, "model=hf", f"model.name={other}")[0].ends_with(2)
        assert "--allow-backbone FOLDER/other" in said
        tiny_bert(model, seed=1)
        assert "other weights here" in fed.run("changed", *adapters)[0].ends_with(1)
