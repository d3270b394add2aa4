"""Cordial learning on tables that share a key."""

import io
import runpy

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import sarto
from sarto.cli import app
from sarto_core.data.sources import open_dataset
from sarto_core.data.tables.keys import Secret
from sarto_core.errors import UserError
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from tests.processes import digests
from tests.views import SETTINGS, saved, sides


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("aligned")
    where = f"data.path={saved(sides(), root / 'sites')}", f"out={root / 'run'}"
    return sarto.run(*SETTINGS, *where, "engine.workers=1", "threads=1", progress=False)


@pytest.fixture
def on(train, tmp_path):
    return lambda tables, *more: train(
        *SETTINGS, f"data.path={saved(tables, tmp_path / 'sites')}", *more
    )


def rmse(predictions, table):
    return np.sqrt(((predictions["prediction"].to_numpy() - table["ozone"]) ** 2).mean())


def test_a_client_gains_from_the_peer_that_sees_what_it_lacks(run):
    air = run.results["clients"]["air"]
    assert air["test"]["alone"]["rmse"] == pytest.approx(1, abs=0.15)  # the deviation of `cars`
    assert air["test"]["final"]["rmse"] < 0.5
    assert air["peers"]["road"]["only"] > 0.3 > 0.02 > abs(air["peers"]["sea"]["only"])
    assert "Who helps whom" in (run.path / "report.html").read_text()


def test_final_is_alone_where_peers_do_not_help(on):
    tables = sides(200)
    # In the training rows, and only there, the swell follows the cars.
    tables["sea"]["swell"] += tables["road"]["cars"] * (np.arange(200) < 120)
    run = on(tables, "split.by=order")
    assert run.results["clients"]["sea"]["chosen"] == "alone"
    assert len(run.predict("sea", tables["sea"])) == 200


def test_the_order_of_rows_and_the_spelling_of_keys_change_nothing(run, on):
    tables = sides()
    tables["road"] = tables["road"].sample(frac=1, random_state=0)
    tables["sea"]["hour"] = tables["sea"]["hour"].dt.strftime("%d/%m/%Y %H:%M")
    assert digests(on(tables).results) == digests(run.results)


@pytest.mark.slow
@pytest.mark.parametrize("split", ["split.by=random", "split.by=order", "split.by=hour"])
def test_with_rows_missing_a_key_is_on_the_same_side_everywhere(split, on):
    tables = sides()
    tables["air"], tables["road"] = tables["air"][100:], tables["road"].drop(range(0, 600, 5))
    run = on(tables, split)
    federation = Federation.load(RunFolder(run.path))
    source = open_dataset(run.config.with_cuts(federation.cuts))
    air, road, sea = (source.rows(name, federation.schema_of(name)) for name in tables)
    for first, second, whole in zip(air, road, sea, strict=True):
        assert set(first.keys) | set(second.keys) <= set(whole.keys)
    if "random" not in split:
        assert [len(frame) for frame in air] == [360 - 100, 90, 150]
        assert run.results["clients"]["air"]["peers"]["road"]["rows"] == 120
    assert run.results["clients"]["air"]["gain"]["low"] > 0.2


def test_a_repeated_key_is_refused_by_name(on):
    tables = sides(50)
    tables["road"].loc[7, "hour"] = tables["road"].loc[2, "hour"]
    with pytest.raises(UserError, match=r"road.csv.*row 4.*row 9.*same key: hour 2024-01-01T02"):
        on(tables)


def test_tables_with_no_key_in_common_are_refused(on):
    tables = {name: frame[50 * n : 50 * (n + 1)] for n, (name, frame) in enumerate(sides().items())}
    with pytest.raises(UserError, match="No two clients have a training row with the same key"):
        on(tables)


def test_tables_without_a_key_are_refused(on):
    with pytest.raises(UserError, match=r"as in data\.key="):
        on(sides(50), "data.key=null")


def test_it_runs_without_validation_rows(on):
    run = on(sides(100), "split.by=order", "split.val=0", "rounds=2")
    assert run.results["clients"]["air"]["rows"] == {"train": 75, "val": 0, "test": 25}


@pytest.mark.slow
def test_each_clients_settings_come_back_from_the_runs_config(run, train):
    again = train("rounds=8", config=run.path / "config.yaml")
    assert digests(again.results) == digests(run.results)
    further = train(f"init={run.path}", "rounds=1", "train.lr=1e-6")
    assert further.results["clients"]["air"]["test"]["federated"]["rmse"] < 0.5


def test_prediction_takes_peers_by_key_and_says_who_is_absent(run, caplog):
    new = sides(200, seed=1)
    peers = {"road": new["road"][::-1], "sea": new["sea"].set_index("hour")}
    helped = run.predict("air", new["air"], peers=peers)
    assert rmse(helped, new["air"]) < 0.5
    assert not caplog.messages
    assert 0.85 < rmse(run.predict("air", new["air"]), new["air"]) < 1.15
    assert "Answering without road, sea" in caplog.text
    some = run.predict("air", new["air"], peers=peers | {"road": new["road"][:150]})
    assert "road lacks 50 of the 200 rows" in caplog.text
    np.testing.assert_allclose(some[:150], helped[:150], atol=1e-5)
    with pytest.raises(UserError, match="raod is not a peer of air"):
        run.predict("air", new["air"], peers={"raod": new["road"]})


def test_the_command_takes_a_file_for_each_client_or_their_folder(run, tmp_path):
    new = sides(200, seed=1)
    folder = saved(new, tmp_path / "new")

    def predict(*more):
        arguments = map(str, ("predict", run.path, "--client", "air", *more))
        return CliRunner().invoke(app, list(arguments), catch_exceptions=False).stdout

    named = predict(folder / "air.csv", *(f"--peer={n}={folder}/{n}.csv" for n in ("road", "sea")))
    assert named == predict(folder)
    assert rmse(pd.read_csv(io.StringIO(named)), new["air"]) == pytest.approx(
        run.evaluate("air", folder)["rmse"], abs=1e-4
    )


@pytest.mark.slow
def test_an_export_answers_as_the_model_does_without_peers(run, tmp_path, caplog):
    new = sides(20, seed=1)["air"]
    script = runpy.run_path(str(run.export("air", tmp_path / "model") / "predict.py"))
    assert "peers" in caplog.text
    np.testing.assert_allclose(script["predict"](new), run.predict("air", new), atol=1e-4)


def test_a_secret_is_the_same_however_its_file_was_saved(tmp_path):
    words, hashes = "correct horse battery staple", set()
    for coding, end in ("utf-8", ""), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n\r\n"):
        (tmp_path / "secret").write_bytes((words + end).encode(coding))
        hashes.update(Secret.read(tmp_path / "secret").hashes(["key"]))
    assert len(hashes) == 1
    assert hashes != set(Secret(b"another secret entirely").hashes(["key"]))
    (tmp_path / "secret").write_text("short")
    with pytest.raises(UserError, match="16 to 4,096 characters"):
        Secret.read(tmp_path / "secret")
