"""Whole runs on digits, through the real ServerApp and ClientApp."""

import numpy as np
import psutil
import pytest
import torch
from sklearn.datasets import load_digits

import sarto
from sarto_core.bundle import digest
from sarto_core.data.datasets.source import BenchmarkSource
from sarto_core.data.rows import Rows
from sarto_core.data.sources import open_dataset
from tests.processes import digests

FEW = "partition.clients=4", "data.limit=600"


def test_the_results_follow_the_contract(train, device):
    run = train(*FEW, f"device={device}", rounds=10)
    results = sarto.load(run.path).results
    heading = {
        key: results[key] for key in ("format", "status", "algorithm", "seed", "rounds", "metric")
    }
    assert list(heading.values()) == [1, "finished", "finetune", 0, 10, "accuracy"]
    clients = list(results["clients"].values())
    assert sum(sum(client["rows"].values()) for client in clients) == 600
    for client in clients:
        assert (
            client["test"].keys()
            == client["val"].keys()
            == {"final", "federated", "global", "alone"}
        )
        assert client["test"]["final"] == client["test"][client["chosen"]]
    scores = [client["test"]["final"]["accuracy"] for client in clients]
    assert results["summary"]["final"]["accuracy"] == pytest.approx(
        {
            "mean": np.mean(scores),
            "weighted": np.average(scores, weights=[client["rows"]["test"] for client in clients]),
            "std": np.std(scores),
            "worst_decile": min(scores),
        }
    )
    assert min(scores) > 0.7
    sent = 10 * 4 * 4 * (64 * 200 + 200 + 200 * 10 + 10)
    # A hello, registration, training and validation in each round, and two for the final evaluation.
    assert results["traffic"] == {"up_bytes": sent, "down_bytes": sent, "exchanges": 24}
    assert [record["round"] for record in run.history] == list(range(1, 11))
    assert run.table()["final"].tolist() == scores


def test_the_stored_model_gives_the_reported_score_and_digest(train):
    run = train(*FEW, "baseline=false", "algorithm=local")
    client, digits = run.results["clients"]["2"], load_digits()
    assert client["test"].keys() == {"final", "federated"}
    assert run.results["traffic"] == {"up_bytes": 0, "down_bytes": 0, "exchanges": 10}
    assert digest(run.model("2").state_dict()) == client["digest"]
    test = open_dataset(run.config).row_numbers("2")[2]
    right = run.predict("2", digits.data[test])["prediction"] == digits.target[test].astype(str)
    assert right.mean() == client["test"]["final"]["accuracy"]
    with pytest.raises(sarto.UserError, match="no client 22. Did you mean 2"):
        run.model("22")


def relabel(monkeypatch, change):
    rows = BenchmarkSource.rows
    monkeypatch.setattr(
        BenchmarkSource, "rows", lambda self, name, s: change(name, rows(self, name, s))
    )


def test_test_labels_steer_nothing(train, monkeypatch):
    honest = train(*FEW)
    relabel(
        monkeypatch,
        lambda _, splits: splits._replace(test=Rows(splits.test.x, splits.test.y[::-1].copy())),
    )
    shuffled = train(*FEW)
    for name, client in honest.results["clients"].items():
        other = shuffled.results["clients"][name]
        assert [client[key] for key in ("digest", "chosen", "val")] == [
            other[key] for key in ("digest", "chosen", "val")
        ]
        assert digest(honest.model(name).state_dict()) == digest(shuffled.model(name).state_dict())
        assert client["test"] != other["test"]


@pytest.mark.slow
def test_clients_with_opposite_labels_need_their_own_models(train, monkeypatch):
    relabel(
        monkeypatch,
        lambda name, splits: splits._make(Rows(r.x, (r.y + int(name)) % 2) for r in splits),
    )
    results = train("partition=iid", "partition.clients=2", rounds=8).results
    assert results["summary"]["federated"]["accuracy"]["worst_decile"] > 0.88
    assert results["summary"]["global"]["accuracy"]["mean"] == pytest.approx(0.5, abs=0.1)
    assert "global" not in {client["chosen"] for client in results["clients"].values()}


def test_clients_with_five_one_and_no_training_rows(train, tmp_path):
    lines = [f"{n},five,train" for n in range(5)] + ["5,one,train", "6,none,test", "7,five,test"]
    (tmp_path / "parts.csv").write_text("\n".join(["index,client,split", *lines]))
    results = train("partition=file", f"partition.path={tmp_path}/parts.csv", "split.val=0").results
    assert {name: c["rows"]["train"] for name, c in results["clients"].items()} == {
        "five": 5,
        "one": 1,
    }
    assert results["skipped"] == {"none": "it has no training rows"}
    assert results["clients"]["one"]["test"]["final"]["accuracy"] is None


@pytest.mark.slow
def test_a_rate_that_wrecks_every_model_stops_the_run_and_a_lower_one_resumes_it(train, tmp_path):
    with pytest.raises(sarto.RunError, match=r"diverged\. Lower train\.lr"):
        train(*FEW, "train.lr=1e8")
    assert sarto.load(tmp_path / "run0").results["status"] == "failed"
    resumed = sarto.resume(tmp_path / "run0", "train.lr=0.1", progress=False)
    assert digests(resumed.results) == digests(train(*FEW).results)


@pytest.mark.slow
def test_training_a_finished_run_further_equals_one_longer_run(train):
    steady = (
        *FEW,
        "train.schedule=constant",
        "train.optimizer=adam",
        "train.lr=0.01",
        "clients_per_round=3",
    )
    short = train(*steady)
    further = sarto.resume(short.path, rounds=5, progress=False)
    assert further.results["clients"] == train(*steady, rounds=5).results["clients"]
    assert digests(further.results) != digests(short.results)
    for wrong, message in (("rounds=4", "has trained 5"), ("seed=1", "cannot change")):
        with pytest.raises(sarto.UserError, match=message):
            sarto.resume(short.path, wrong)
    assert sarto.load(short.path).results == further.results


def test_a_moved_run_resumes(train, tmp_path):
    moved = train(*FEW).path.rename(tmp_path / "elsewhere")
    assert sarto.resume(moved, rounds=4, progress=False).results["rounds"] == 4
    assert not (tmp_path / "run0").exists()


def test_init_starts_from_the_earlier_models(train):
    first = train(*FEW, "algorithm.lam=0.1", "seed=3")
    second = train(f"init={first.path}", "train.lr=0", rounds=1)
    assert digests(second.results) == {n: digest(first.model(n).state_dict()) for n in "0123"}
    assert second.results["summary"]["global"] == first.results["summary"]["global"]
    with pytest.raises(sarto.UserError, match="would become test rows"):
        train(f"init={first.path}", "seed=4")


def test_an_existing_folder_is_never_overwritten_and_a_refused_run_leaves_none(train, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(sarto.UserError, match="never overwritten"):
        train(out=tmp_path)
    with pytest.raises(sarto.UserError, match="at least 16x16"):
        train("model=cnn")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_run_leaves_the_callers_torch_as_it_was(train):
    before = torch.get_num_threads(), torch.get_rng_state()
    with torch.no_grad():
        train(*FEW, rounds=1)
    assert torch.get_num_threads() == before[0]
    assert torch.equal(torch.get_rng_state(), before[1])


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
def test_a_missing_device_is_refused(train):
    with pytest.raises(sarto.UserError, match="device=cuda"):
        train("device=cuda")


@pytest.mark.slow
def test_memory_and_stored_state_level_off_over_200_rounds(train, monkeypatch):
    from sarto_core.runs.folder import RunFolder

    device_cache, append = [], RunFolder.append_history

    def measure(folder, record):
        device_cache.append(psutil.Process().memory_info().rss)
        append(folder, record)

    monkeypatch.setattr(RunFolder, "append_history", measure)
    run = train(*FEW, "model.hidden=2000", "algorithm.lam=1", "train.steps=1", rounds=200)
    # Keeping one model (0.6 MB) from each of the last 150 rounds would be 90 MB.
    assert device_cache[-1] - device_cache[49] < 40e6
    assert len(list((run.path / "clients" / "0").glob("state-*"))) <= 3


def test_a_resume_to_the_rounds_already_trained_says_so(tmp_path, caplog):
    small = "rounds=2", "data.limit=300", "partition.clients=2", "engine.workers=1"
    run = sarto.run(*small, "baseline=false", out=tmp_path, progress=False)
    assert len(sarto.resume(run.path, rounds=2, progress=False).history) == 2
    assert "has trained its 2 rounds already" in caplog.text
