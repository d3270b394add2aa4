"""Run folders, site folders and exports of every format still give what their release gave."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sarto
from client_app.privacy.ledger import Ledger
from sarto_core.storage import FORMAT
from tests.stored.archives import ARCHIVES, unpack

FINISHED = ["table", "regression", "workbook", "private", "images", "arrays"]
WITH_MODELS = [*(f"runs/{name}" for name in FINISHED), "sites/north"]
PATHS = {"workbook": "workbooks/*.xlsx", "images": "images"}
SITES = ("north", "south")
QUICK = ("engine.workers=1", "threads=1", "device=cpu")
TABLE = ("data=table", "data.target=outcome", "data.ignore=stay", "data.categories=code")
PRIVATE = ("privacy=dp_sgd", "privacy.epsilon=2", "data.schema=schema.yaml", "train.batch_size=16")


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name.split(".")[0])
def expected(request, tmp_path, monkeypatch):
    """What the release answered, by folder. The working directory holds those folders."""
    monkeypatch.chdir(unpack(request.param, tmp_path))
    return json.loads(Path("expected.json").read_text())


def data_of(name):
    if name == "arrays":
        return {"data": {site: tuple(np.load(f"arrays/{site}.npz").values()) for site in SITES}}
    return {"data.path": PATHS.get(name, "tables/*.csv")}


def assert_same(predictions, stored):
    assert list(predictions) == list(stored)
    for column in stored.keys() - {"file"}:
        assert list(predictions[column]) == pytest.approx(stored[column], abs=1e-5), column


def plain_rows():
    """The new rows as every export reads them."""
    rows = pd.read_csv("new.csv", dtype=str)
    days = pd.to_datetime(rows["admitted"], dayfirst=True).dt.strftime("%Y-%m-%d")
    return rows.assign(admitted=days, oxygen=rows["oxygen"].str.rstrip("%"))


def test_every_earlier_format_has_an_archive():
    formats = [int(archive.name.split(".")[0].removeprefix("format-")) for archive in ARCHIVES]
    assert formats == list(range(1, max(FORMAT, len(formats) + 1, 2)))


@pytest.mark.parametrize("folder", WITH_MODELS)
def test_a_model_predicts_and_scores_as_it_did(folder, expected):
    run, stored = sarto.load(folder), expected[folder]
    assert_same(run.predict("north", stored["rows"]), stored["predictions"])
    scores = run.evaluate("north", stored["rows"])
    assert {key: scores[key] for key in stored["scores"]} == pytest.approx(
        stored["scores"], abs=1e-5
    )


@pytest.mark.parametrize("folder", [*WITH_MODELS, "runs/deployed", "runs/deployed-private"])
def test_the_report_is_written_again(folder, expected):
    run = sarto.load(folder)
    (run.path / "report.html").unlink()
    assert "north" in run.report().read_text()
    assert run.table().loc["north", "final"] > 0


@pytest.mark.slow
def test_the_stored_export_and_a_new_one_predict_as_the_run_did(expected):
    sarto.load("runs/table").export("north", "again")
    for folder in ("export", "again"):
        predict = runpy.run_path(f"{folder}/predict.py")["predict"]
        assert_same(predict(plain_rows()), expected["runs/table"]["predictions"])


@pytest.mark.parametrize("name", ["table", "images", "arrays"])
def test_an_interrupted_run_ends_as_the_unbroken_one_did(name, expected):
    unbroken = sarto.load(f"runs/{name}").results["clients"]
    resumed = sarto.resume(f"runs/{name}-interrupted", progress=False, **data_of(name))
    assert [record["round"] for record in resumed.history] == [1, 2, 3, 4]
    for site in SITES:
        client = resumed.results["clients"][site]
        assert client["rows"] == unbroken[site]["rows"]
        # An equal loss means the same weights on the same test rows.
        loss = unbroken[site]["test"]["global"]["loss"]
        assert client["test"]["global"]["loss"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("name", ["table", "regression", "workbook", "images"])
def test_a_finished_run_trains_further(name, expected):
    before = sarto.load(f"runs/{name}").results["clients"]
    further = sarto.resume(f"runs/{name}", "rounds=5", progress=False, **data_of(name))
    assert further.results["rounds"] == 5
    for site in SITES:
        assert further.results["clients"][site]["rows"] == before[site]["rows"]


def test_an_interrupted_private_run_spends_only_what_is_left(expected):
    resumed = sarto.resume("runs/private-interrupted", progress=False, **data_of("private"))
    unbroken = sarto.load("runs/private").results["clients"]
    for site in SITES:
        spent, stored = resumed.results["clients"][site]["privacy"], unbroken[site]["privacy"]
        assert (spent["noise"], spent["steps"]) == (stored["noise"], stored["steps"])
        # Format 1 stored the Rényi accountant's looser bound.
        assert 0.85 * stored["epsilon"] < spent["epsilon"] < stored["epsilon"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("table", TABLE),
        ("images", ("data=images", "data.size=4", "model=linear")),
        ("arrays", ("model=mlp", "model.hidden=[8]")),
    ],
)
def test_a_new_run_starts_from_each_clients_stored_model(name, settings, expected):
    still = ("algorithm=local", "train.lr=0", "rounds=1", "baseline=false", "out=next")
    run = sarto.run(*QUICK, *settings, *still, f"init=runs/{name}", progress=False, **data_of(name))
    rows = expected[f"runs/{name}"]["rows"]
    # The loss is that of the uncalibrated outputs.
    loss = expected[f"runs/{name}"]["scores"]["loss"]
    assert run.evaluate("north", rows)["loss"] == pytest.approx(loss, rel=1e-4)


def test_a_private_run_that_starts_from_a_stored_one_adds_to_its_ledger(expected):
    told = sarto.load("runs/private").results["clients"]["north"]["privacy"]
    stored = Ledger(Path("runs/private/clients/north"), "run").spent(1e-5)
    assert (stored.noise, stored.steps) == (told["noise"], told["steps"])
    before = stored.epsilon
    settings = (*QUICK, *TABLE[:2], *PRIVATE, "rounds=4", "init=runs/private", "out=next")
    run = sarto.run(*settings, progress=False, **data_of("private"))
    # Two equal Gaussian mechanisms cost about √2 times one.
    assert 1.35 * before < run.results["clients"]["north"]["privacy"]["epsilon"] < 1.65 * before


def test_init_from_a_split_by_position_takes_new_rows_but_no_sorted_file(expected):
    again = (*QUICK, *TABLE, "init=runs/table", "data.path=tables/*.csv", "rounds=1")
    header, *rows = Path("tables/north.csv").read_text().splitlines()
    added = Path("new.csv").read_text().splitlines()[1:]
    Path("tables/north.csv").write_text("\n".join([header, *rows, *added]))
    run = sarto.run(*again, out="longer", progress=False)
    assert sum(run.results["clients"]["north"]["rows"].values()) == len(rows) + len(added)
    Path("tables/north.csv").write_text("\n".join([header, *sorted(rows)]))
    with pytest.raises(sarto.UserError, match="those of north have since been sorted"):
        sarto.run(*again, out="sorted", progress=False)
