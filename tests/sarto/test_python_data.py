"""Data from a user's function (`data=custom`), and data given to `sarto.run` itself."""

import runpy
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import sarto
from sarto.check import summarise
from sarto.in_memory import holds_rows, staging
from sarto_core.config import compose
from sarto_core.data.sources import open_site_dataset
from tests.processes import environment
from tests.toys import settings

QUICK = ("algorithm=fedavg", "rounds=2")
FACTORY = """
import torch
from torch.utils.data import TensorDataset

def one():
    x = torch.randn(60, 2, 3)
    return TensorDataset(x, (x[:, 0, 0] > 0).long())

def clients(path):
    return {name: one() for name in path.split("/")[-1]}
"""


def arrays(seed, rows=40):
    x = np.random.default_rng(seed).normal(size=(rows, 3)).astype(np.float32)
    return x, (x[:, 0] > 0).astype(int)


def frame(seed):
    x, y = arrays(seed)
    mixed = [1, "two", None, "three"] * 10
    days = pd.date_range("2024-01-01", periods=40)
    kind = pd.Categorical(np.where(x[:, 1] > 0, "a", "b"))
    return pd.DataFrame({0: x[:, 0].round(2), "kind": kind, "mixed": mixed, "day": days, "y": y})


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_settings_are_told_from_rows():
    given = ["table", {"name": "table", "ignore": ("a", "b"), "limit": np.int64(3)}, None]
    assert not any(map(holds_rows, given))
    assert all(map(holds_rows, [frame(0), arrays(0), {"a": arrays(0)}, {"a": [([1.0], 0)]}]))


def test_dataframes_train_as_their_files_do_and_leave_nothing(train, tmp_path, scratch):
    frames = {"north": frame(0), "south": frame(1)}
    for name, table in frames.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    files = train(*QUICK, "data=table", f"data.path={tmp_path}/*.csv", "data.target=y")
    assert (
        train(*QUICK, "data.target=y", data=frames).results["clients"] == files.results["clients"]
    )
    whole = pd.concat(frames, names=["site", None])
    joined = train(*QUICK, "data.target=y", "data.client_column=site", data=whole)
    assert joined.results["clients"] == files.results["clients"]
    with pytest.raises(sarto.UserError, match=r"^data\['../A b'\] has no column 'z'"):
        train("data.target=z", data={"../A b": frame(0)})
    assert not list(scratch.glob("sarto*"))


def test_a_large_dataframe_leaves_no_copy_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SARTO_CACHE", str(tmp_path))
    x, y = arrays(0, 30_000)
    with staging(pd.DataFrame(x.astype(float)).assign(y=y)) as stage:
        stage.fill(config := compose(stage.settings({"data.target": "y"})))
        assert summarise(config)["data"].rows.test == pytest.approx(7_500, abs=300)
        assert list(stage.folder.rglob("*.npy")) and stage.folder.stat().st_mode & 0o077 == 0
    assert not list(tmp_path.iterdir()) and not stage.folder.exists()


def test_a_resume_takes_the_datasets_again_and_notices_others(train, scratch):
    data = {"a/b": TensorDataset(*map(torch.tensor, arrays(0))), 7: arrays(1)}
    given = ("algorithm=fedavg", "train.schedule=constant")
    whole, begun = train(*given, data=data), train(*given, "rounds=1", data=data)
    assert list(whole.results["clients"]) == ["7", "a/b"]
    with pytest.raises(sarto.UserError, match=r"sarto.resume\(RUN, data=...\)"):
        sarto.resume(begun.path, rounds=3)
    with pytest.raises(sarto.UserError, match="has changed since this run began, at 7"):
        sarto.resume(begun.path, rounds=3, data=data | {7: arrays(2)}, progress=False)
    resumed = sarto.resume(begun.path, rounds=3, data=data, progress=False)
    assert resumed.results["clients"] == whole.results["clients"]
    assert whole.evaluate("a/b", data["a/b"]) == whole.evaluate("a/b", *arrays(0))
    assert not list(scratch.glob("sarto*"))


def test_float_labels_are_predicted_in_their_own_units(train):
    x, _ = arrays(0, 80)
    given = ("partition=dirichlet", "partition.clients=2", "model=linear", "train.epochs=30")
    run = train(*QUICK, *given, data=(x, 1000 + 50 * x[:, :1]))
    assert run.results["metric"] == "rmse"
    assert run.predict("0", [[2.0, 0, 0]])["prediction"][0] == pytest.approx(1100, abs=5)
    assert run.evaluate("0", [[2.0, 0, 0]], [1200.0])["rmse"] == pytest.approx(100, abs=5)


def sentences(last):
    return [(torch.tensor([1 + n % 2] * (1 + n % 3) + [last]), "xy"[n % 2]) for n in range(20)]


def test_tokens_are_padded_and_the_vocabulary_covers_every_client(train):
    data = {"a": sentences(3), "b": sentences(9)}
    with pytest.raises(sarto.UserError, match="Client a, item 1.*data.length"):
        train(*QUICK, "model=text", data=data)
    with pytest.raises(sarto.UserError, match="model=mlp cannot take.*data.inputs=numbers"):
        train(*QUICK, "data.length=3", data=data)
    run = train(*QUICK, "model=text", "data.length=3", "train.lr=1", "train.epochs=5", data=data)
    assert run.model("a").bag.embedding.num_embeddings == 10
    assert run.predict("a", [[2, 2, 2, 1, 1, 1, 1], [1]])["prediction"].tolist() == ["y", "x"]
    with pytest.raises(sarto.UserError, match="Input 1.*from 0 to 9"):
        run.predict("a", [[10]])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": arrays(0), "b": frame(0)}, "mixes DataFrames"),
        (
            {"a": arrays(0), "b": (np.ones((2, 4)), [0, 1])},
            r"Client b, item 0: its shape is \(4,\)",
        ),
        ({"a": (np.ones((2, 4)), [0])}, "2 inputs and 1 labels"),
        ({"a": (np.ones((2, 4)), np.eye(2))}, "several labels"),
        ({"a": DataLoader(TensorDataset(torch.ones(2)))}, "Client a is a DataLoader"),
        ({"a": TensorDataset(torch.ones(2))}, "item 0 is not a pair"),
        ({1: arrays(0), "1": arrays(1)}, "name of its own"),
        ({}, "has no rows"),
        (arrays(0), "no clients of its own"),
    ],
)
def test_wrong_data_is_named(train, data, message):
    with pytest.raises(sarto.UserError, match=message):
        train(data=data)


def test_a_factory_gives_every_process_the_same_rows_and_a_site_its_own(tmp_path):
    (tmp_path / "mine.py").write_text(FACTORY)
    config = settings("data=custom", f"data.factory={tmp_path}/mine.py:clients", "data.path=ab")
    state, first = torch.get_rng_state(), summarise(config)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    assert summarise(config) == first and first["a"].fingerprint != first["b"].fingerprint
    assert open_site_dataset(config, "b", "/ab").summary("b") == first["b"]
    with pytest.raises(sarto.UserError, match="takes data.path if that is set"):
        summarise(settings("data=custom", f"data.factory={tmp_path}/mine.py:clients"))


@pytest.mark.slow
def test_workers_train_a_factorys_data_and_it_exports(train, tmp_path):
    (tmp_path / "mine.py").write_text(FACTORY)
    given = (*QUICK, "data=custom", f"data.factory={tmp_path}/mine.py:clients", "data.path=ab")
    run = train(*given, "engine.workers=2")
    assert run.results["clients"] == train(*given).results["clients"]
    exported = runpy.run_path(str(run.export("a", tmp_path / "out") / "predict.py"))
    x = np.random.default_rng(0).normal(size=(3, 2, 3))
    assert np.allclose(
        exported["predict"](x).iloc[:, 1:], run.predict("a", x).iloc[:, 1:], atol=1e-5
    )


@pytest.mark.slow
def test_a_script_with_no_main_guard_hands_its_own_dataset_to_workers(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sarto, torch\n"
        "class Own(torch.utils.data.Dataset):\n"
        "    def __len__(self): return 30\n"
        "    def __getitem__(self, n): return torch.rand(2), n % 2\n"
        "print('once')\n"
        "run = sarto.run('engine.workers=2', rounds=1, data={'a': Own(), 'b': Own()})\n"
        "print(*run.results['clients'])\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        text=True,
    )
    assert done.stdout == "once\na b\n", done.stderr
