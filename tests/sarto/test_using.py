"""`predict`, `evaluate`, `export` and `report`, on a table with every kind of column."""

import io
import json
import os
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import safetensors.torch
from PIL import Image
from sklearn import metrics

import sarto
from client_app.policy import Policy
from client_app.saved_model import FinalModel
from sarto.runs import open_run
from sarto_core.data.sources import open_dataset
from sarto_core.errors import UserError
from sarto_core.names import spreadsheet_text
from sarto_core.runs.folder import RunFolder
from tests.processes import command

QUICK = ("engine.workers=1", "threads=1", "device=cpu", "rounds=4", "algorithm=fedavg")
ILL, WELL, CLIENT = "=ill()", "-1", "<script>"
WITHOUT_SARTO = (
    "import runpy, sys; sys.modules.update(dict.fromkeys(['sarto', 'sarto_core', 'torch']));"
    "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)


def patients(count, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "ward": random.choice(["North", "Süd", "East wing", None], count),
            "weight (kg)": random.normal(80, 15, count).round(1),
            "seen": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(1500, size=count), "D"),
            "smoker": random.choice(["yes", "no"], count),
            "grade": random.choice(["1", "2", "3+"], count),
        }
    )
    risk = table["weight (kg)"] / 5 + 2 * (table.ward == "Süd") + random.normal(size=count)
    table["cost"] = (1000 * risk).round()
    table["state"] = np.where(risk > 21, ILL, WELL)
    for column in ("weight (kg)", "seen", "smoker"):
        table[column] = table[column].mask(random.random(count) < 0.1)
    return table


def on_table(folder, *overrides):
    sites = {
        CLIENT: patients(600, 0),
        "b": patients(300, 1),
        "well": patients(40, 2).assign(state=WELL),
    }
    pd.concat([frame.assign(site=name) for name, frame in sites.items()]).to_csv(
        folder / "all.csv", index=False
    )
    data = ("data=table", f"data.path={folder / 'all.csv'}", "data.client_column=site")
    return sarto.run(*QUICK, *data, *overrides, out=folder / "run", progress=False)


def held_out(run):
    return patients(600, 0).iloc[open_dataset(run.config).row_numbers(CLIENT)[2]]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    overrides = ("data.target=state", "data.ignore=cost", f"data.positive={ILL}")
    return on_table(tmp_path_factory.mktemp("table"), *overrides, "train.class_weight=balanced")


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    out = tmp_path_factory.mktemp("digits") / "run"
    return sarto.run(*QUICK, "partition.clients=2", "data.limit=400", out=out, progress=False)


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    pytest.importorskip("onnxruntime")
    folder = tmp_path_factory.mktemp("exported")
    command("export", run.path, "--client", CLIENT, "--to", folder)
    return folder


def test_predict_and_evaluate_give_the_reported_scores_by_the_reported_threshold(run):
    rows, reported = held_out(run), run.results["clients"][CLIENT]
    assert run.evaluate(CLIENT, rows) == pytest.approx(
        {"rows": len(rows), **reported["test"]["final"]}
    )
    predicted = run.predict(CLIENT, rows.drop(columns="state"))
    assert list(predicted) == ["prediction", f"p_{WELL}", f"p_{ILL}"]
    assert predicted.index.equals(rows.index)
    assert ((predicted.prediction == ILL) == (predicted[f"p_{ILL}"] > reported["threshold"])).all()
    assert reported["threshold"] < 0.3
    balanced = metrics.balanced_accuracy_score(rows.state, predicted.prediction)
    assert balanced == pytest.approx(reported["test"]["final"]["balanced_accuracy"])


def test_probabilities_are_calibrated_despite_class_weights(run):
    rows = patients(3000, 9)
    chances = run.predict(CLIENT, rows)[f"p_{ILL}"]
    assert chances.mean() == pytest.approx((rows.state == ILL).mean(), abs=0.03)


def test_a_client_whose_test_rows_hold_one_class_has_no_auroc(run):
    scores = run.results["clients"]["well"]["test"]["final"]
    assert scores["auroc"] is None
    assert scores["specificity"] is not None


def test_the_commands_print_a_row_for_each_row_and_the_scores(run, tmp_path):
    rows = held_out(run)
    rows.loc[rows.index[0], ["ward", "state"]] = "never seen", None
    rows[rows.columns[::-1]].to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    printed = command("predict", run.path, "--client", CLIENT, tmp_path / "new.csv")
    expected = run.predict(CLIENT, rows).reset_index(drop=True).replace(ILL, f"'{ILL}")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), expected, atol=1e-6)
    printed = command("evaluate", run.path, "--client", CLIENT, "--json", tmp_path / "new.csv")
    assert json.loads(printed) == pytest.approx(run.evaluate(CLIENT, rows[1:]))


def test_an_empty_row_that_shifts_the_predictions_is_announced(run, tmp_path, caplog):
    lines = patients(4, 0).to_csv(index=False).splitlines()
    (tmp_path / "new.csv").write_text("\n".join([*lines[:3], ",,,,,,", *lines[3:]]))
    assert len(run.predict(CLIENT, tmp_path / "new.csv")) == 4
    assert "after row 3 of" in caplog.text


def test_a_spreadsheet_runs_no_label_and_ordinary_ones_are_unchanged():
    for label in ("-1", "+", "-", "++", "+/-", "+1", "-0.5", "-1e-3", "A+", "a=b", "'quoted"):
        assert spreadsheet_text(label) == label
    for label in ("=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", "\t=A1", "=1"):
        assert spreadsheet_text(label) == f"'{label}"


def test_mistakes_get_their_cause_and_fix(run, tmp_path):
    rows = patients(5, 0)
    (tmp_path / "notes.txt").write_text("mine")
    mistakes = {
        "--client NAME: <script>, b, well": lambda: run.predict(None, rows),
        "Did you mean well?": lambda: run.predict("Wel", rows),
        "no column 'ward'": lambda: run.predict("b", rows.drop(columns="ward")),
        "Cannot read": lambda: run.predict("b", tmp_path / "absent.csv"),
        "no column 'state'": lambda: run.evaluate("b", rows.drop(columns="state")),
        "No row has a label": lambda: run.evaluate("b", rows.assign(state=None)),
        "never overwritten": lambda: run.export("b", tmp_path),
        "not a run folder": lambda: open_run(tmp_path),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(UserError, match=words):
            mistake()
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_missing_extra_is_named(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(UserError, match=r"pip install 'sarto\[export\]'"):
        run.export("b", tmp_path / "model")


def test_a_site_uses_its_newest_model_with_no_server_and_no_client_name(run, tmp_path):
    Policy(name="north", data="digits").save(tmp_path)
    with pytest.raises(UserError, match="no model yet"):
        open_run(tmp_path)
    for name, client, written in (("a", CLIENT, 200), ("z", "b", 100)):
        folder = shutil.copytree(RunFolder(run.path).client(client), tmp_path / "runs" / name)
        os.utime(folder / "model.safetensors", (written, written))
    (tmp_path / "runs/unfinished").mkdir()
    rows = patients(20, 5)
    assert open_run(tmp_path).predict(None, rows).equals(run.predict(CLIENT, rows))
    assert open_run(tmp_path / "runs/z").predict("b", rows).equals(run.predict("b", rows))
    assert command("report", tmp_path) == f"{tmp_path / 'runs/a/report.html'}\n"
    page = (tmp_path / "runs/a/report.html").read_text()
    assert "worth it for &lt;script&gt;?" in page
    assert f"{run.results['clients'][CLIENT]['test']['final']['balanced_accuracy']:.1%}" in page
    assert CLIENT not in page


def test_report_writes_the_same_page_again_and_a_model_elsewhere_is_explained(run, tmp_path):
    moved = shutil.copytree(
        run.path, tmp_path / "run", ignore=shutil.ignore_patterns("clients", "*.html")
    )
    command("report", moved)
    assert (moved / "report.html").read_text() == (run.path / "report.html").read_text()
    with pytest.raises(UserError, match="stays at its site"):
        open_run(moved).predict("b", patients(1, 0))


def test_images_come_from_arrays_and_files(digits, tmp_path):
    schema = FinalModel.load(RunFolder(digits.path).client("0")).schema
    test = open_dataset(digits.config).rows("0", schema).test
    np.savez(tmp_path / "new.npz", x=test.x, y=test.y)
    reported = {"rows": len(test), **digits.results["clients"]["0"]["test"]["final"]}
    assert digits.evaluate(0, tmp_path / "new.npz") == pytest.approx(reported)
    Image.fromarray(test.x[0, :, :, 0]).save(tmp_path / "one.png")
    assert digits.predict(0, tmp_path / "one.png").equals(digits.predict(0, test.x[:1]))
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    mistakes = {
        "has no column 'path'": lambda: digits.predict(0, tmp_path / "rows.csv"),
        "no answer for row 1": lambda: digits.predict(0, np.full((1, 64), np.nan)),
        "need a label": lambda: digits.evaluate(0, test.x),
        "'11', which is not a class": lambda: digits.evaluate(0, test.x[:1], [11]),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(UserError, match=words):
            mistake()


@pytest.mark.slow
def test_an_export_gives_the_same_predictions_and_the_reported_score_without_sarto(
    run, exported, tmp_path
):
    rows = held_out(run)
    rows.rename(columns=str.upper).replace("North", " north").to_csv(
        tmp_path / "new.csv", index=False, na_rep="n/a"
    )
    script = [
        sys.executable,
        "-I",
        "-c",
        WITHOUT_SARTO,
        exported / "predict.py",
        tmp_path / "new.csv",
    ]
    theirs = pd.read_csv(io.BytesIO(subprocess.check_output(script, timeout=120))).replace(
        f"'{ILL}", ILL
    )
    pd.testing.assert_frame_equal(
        theirs, run.predict(CLIENT, rows).reset_index(drop=True), atol=1e-5
    )
    reported = run.results["clients"][CLIENT]["test"]["final"]["balanced_accuracy"]
    assert metrics.balanced_accuracy_score(rows.state, theirs.prediction) == pytest.approx(reported)


@pytest.mark.slow
def test_the_onnx_file_alone_takes_raw_values(run, exported):
    import onnxruntime

    about = json.loads((exported / "model.json").read_text())
    assert about["inputs"] == {
        "numbers": ["seen", "smoker", "weight (kg)"],
        "categories": ["grade", "ward"],
    }
    feed = {
        "numbers": np.array([[18263, 1, 115.5], [np.nan, np.nan, np.nan], [19000, 0, 1e6]]),
        "categories": np.array([["3+", "Süd"], ["unseen", ""], ["1", "east wing"]], dtype=object),
    }
    labels, chances = onnxruntime.InferenceSession(exported / "model.onnx").run(None, feed)
    rows = {
        "weight (kg)": [115.5, None, 1e6],
        "seen": ["2020-01-02", None, "2022-01-08"],
        "smoker": ["yes", None, "no"],
        "ward": ["Süd", None, "East wing"],
        "grade": ["3+", "unseen", "1"],
    }
    ours = run.predict(CLIENT, pd.DataFrame(rows))
    assert labels.tolist() == ours.prediction.tolist()
    np.testing.assert_allclose(chances, ours.iloc[:, 1:], atol=1e-5)
    weights = safetensors.numpy.load_file(exported / "model.safetensors")
    assert (weights["head.weight"] == run.model(CLIENT).head.weight.detach().numpy()).all()
    assert os.fsencode(sys.prefix) not in (exported / "model.onnx").read_bytes()


@pytest.mark.slow
def test_the_exported_script_refuses_a_cell_that_it_could_misread(exported):
    predict = runpy.run_path(str(exported / "predict.py"))["predict"]
    for column, cell in (("seen", "01/02/2024"), ("weight (kg)", "154 lb"), ("smoker", "maybe")):
        with pytest.raises(ValueError, match=f"'{cell}' is not a plain"):
            predict(patients(1, 0).assign(**{column: cell}))


@pytest.mark.slow
@pytest.mark.parametrize("ignored", ["state", "state,ward,grade", "state,seen,smoker,weight (kg)"])
def test_an_exported_regression_answers_in_the_targets_units(tmp_path, ignored):
    pytest.importorskip("onnxruntime")
    run = on_table(tmp_path, "data.target=cost", f"data.ignore={ignored}", "model=mlp")
    predict = runpy.run_path(str(run.export(CLIENT, tmp_path / "a/b") / "predict.py"))["predict"]
    rows = held_out(run)
    pd.testing.assert_frame_equal(predict(rows), run.predict(CLIENT, rows), rtol=1e-5)
    error = metrics.root_mean_squared_error(rows.cost, predict(rows).prediction)
    assert error == pytest.approx(run.results["clients"][CLIENT]["test"]["final"]["rmse"], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mlp", "cnn", "cnn_bn", "resnet18", "frozen"])
def test_every_image_model_exports(train, tmp_path, request, model):
    pytest.importorskip("onnxruntime")
    data, shape = (), (8, 8, 1)
    if "cnn" in model:
        data, shape = (
            ("data=mnist", f"data.path={request.getfixturevalue('real_data') / 'mnist'}"),
            (28, 28, 1),
        )
    chosen = [f"model={model}", *["model.width=0.125"] * (model == "resnet18")]
    if model == "frozen":
        donor = train(
            "algorithm=fedavg", "rounds=1", "data.limit=100", "partition.clients=2"
        ).model(0)
        safetensors.torch.save_file(donor.state_dict(), tmp_path / "donor.safetensors")
        chosen = ["model.freeze=true", f"model.weights={tmp_path}/donor.safetensors"]
    small = ("data.limit=100", "partition=iid", "partition.clients=2", "rounds=1", "baseline=false")
    run = train(*data, *small, "algorithm=fedavg", "train.steps=1", *chosen)
    predict = runpy.run_path(str(run.export(0, tmp_path / "model") / "predict.py"))["predict"]
    for count in (1, 7):
        images = np.random.default_rng(0).integers(17, size=(count, *shape))
        pd.testing.assert_frame_equal(predict(images), run.predict(0, images), atol=1e-4)
