"""Batches of clients, in one run and by `sarto onboard`."""

import json
from statistics import fmean
from unittest.mock import DEFAULT, Mock

import numpy as np
import pandas as pd
import pytest

import sarto
from sarto_core.bundle import digest
from sarto_core.errors import RunError, UserError
from sarto_core.runs.folder import copy_file
from server_app.onboarding import waves as onboarding
from server_app.rounds import Rounds
from strategies.runtime.registry import ClientRegistry
from tests.processes import command, digests
from tests.toys import slowly

SMALL = "data.limit=700", "model.hidden=20", "partition.clients=5", "rounds=2"


def small(algorithm, batches):
    replay = ["algorithm.replay=false"] * (algorithm == "pfeddsh")
    return f"algorithm={algorithm}", f"onboarding.batches={batches}", *SMALL, *replay


def accuracy(results, name, role="federated"):
    return results["clients"][name]["test"][role]["accuracy"]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_sites(folder, names, classes=("no", "yes")):
    folder.mkdir(exist_ok=True)
    for name in names:
        x = np.random.default_rng(ord(name)).normal(size=(120, 2))
        frame = pd.DataFrame(x, columns=["u", "v"]).assign(y=np.take(classes, x.sum(axis=1) > 0))
        frame.to_csv(folder / f"{name}.csv", index=False)
    return f"data.path={folder}"


@pytest.mark.parametrize(
    "algorithm",
    [
        "fedavg",
        "pfeddsh",
        *slowly("ditto", "fedper", "fedrep", "pfedhn", "pefll", "fedselect", "fedweit"),
    ],
)
@pytest.mark.slow
def test_onboarding_later_equals_the_schedule_and_earlier_clients_never_train(
    algorithm, train, monkeypatch
):
    scheduled, run = train(*small(algorithm, "[3,2]")).results, train(*small(algorithm, "[3]"))
    before, asked, address = run.results, set(), ClientRegistry.address
    assert before["skipped"] == dict.fromkeys("34", "it waits for `sarto onboard`")

    def note(roster, kind, payloads, *rest, **request):
        asked.update((kind.name, name) for name in payloads)
        return address(roster, kind, payloads, *rest, **request)

    monkeypatch.setattr(ClientRegistry, "address", note)
    after = sarto.onboard(run.path, progress=False).results
    assert {kind for kind, name in asked if name in "012"} == {"MODEL_UPDATE"}
    for key in "clients", "details", "traffic", "skipped":
        assert after[key] == scheduled[key]
    gains = after["details"]["onboarding"]
    assert gains["pa"] == pytest.approx(
        100 * fmean(accuracy(after, name) - accuracy(after, name, "alone") for name in "34")
    )
    assert gains["ri"] == pytest.approx(
        100 * fmean(accuracy(after, name) - accuracy(before, name) for name in "012")
    )
    assert [batch["clients"] for batch in gains["batches"]] == [["0", "1", "2"], ["3", "4"]]
    assert 0 < gains["batches"][1]["arrival"] <= 1


@pytest.mark.slow
def test_an_offer_is_taken_only_where_validation_rows_prefer_it(train):
    settings = "algorithm=fedavg", "partition.clients=10", "partition.alpha=0.2", "rounds=6"
    first = train(*settings, "onboarding.batches=[7]")
    before, run = first.results["clients"], sarto.onboard(first.path, progress=False)
    after, gains = run.results["clients"], run.results["details"]["onboarding"]
    taken = gains["batches"][1]["taken"]
    assert 0 < len(taken) < 7
    assert gains["ri"] > gains["ri_without_veto"]
    for name, earlier in before.items():
        if name not in taken:
            assert after[name] == earlier
            continue
        assert after[name]["digest"] == after["9"]["digest"]
        assert (
            after[name]["val"]["federated"]["accuracy"] >= earlier["val"]["federated"]["accuracy"]
        )
        final = digest(run.model(name).state_dict())
        assert (final == after[name]["digest"]) == (after[name]["chosen"] == "federated")
        assert after[name]["gain"]["value"] == pytest.approx(
            accuracy(run.results, name, "final") - accuracy(run.results, name, "alone")
        )
    assert "Each batch of clients" in (run.path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "step", "calls"),
    [
        (Rounds, "_run_round", 3),
        (Rounds, "run_outside_history", 2),
        (onboarding, "_offer_updates", 2),
    ],
)
def test_a_schedule_resumes_from_any_step(owner, step, calls, train, tmp_path, monkeypatch):
    settings = *small("pfeddsh", "[2,2,1]"), "algorithm.union=true"
    unbroken, original, count = train(*settings), getattr(owner, step), iter(range(1, 99))

    def stop(*arguments):
        original(*arguments)
        if next(count) == calls:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, stop)
        train(*settings, out=tmp_path / "stopped")
    resumed = sarto.resume(tmp_path / "stopped", progress=False)
    assert resumed.results["clients"] == unbroken.results["clients"]
    assert resumed.results["details"] == unbroken.results["details"]
    assert [(entry["round"], entry["batch"]) for entry in resumed.history] == [
        (1, 0), (2, 0), (3, 1), (4, 1), (5, 2), (6, 2),
    ]  # fmt: skip


@pytest.mark.slow
def test_a_failed_onboarding_leaves_the_run_as_it_was_and_can_be_repeated(
    train, tmp_path, monkeypatch
):
    table = "algorithm=fedavg", "data=table", "data.target=y", write_sites(tmp_path / "s", "ab")
    run = train(*table)
    before = files(run.path)
    with pytest.raises(UserError, match="no new client"):
        sarto.onboard(run.path, progress=False)
    write_sites(tmp_path / "s", "c", classes=("no", "maybe"))
    with pytest.raises(UserError, match="maybe"):
        sarto.onboard(run.path, progress=False)
    assert not list(tmp_path.glob("*.onboarding"))
    write_sites(tmp_path / "s", "c")
    offer = onboarding._offer_updates

    def fail_at_the_very_end(rounds, batches):
        offer(rounds, batches)
        if len(batches) == 2:
            raise RunError("The disk is full.")

    with monkeypatch.context() as patch, pytest.raises(RunError, match="is as it was"):
        patch.setattr(onboarding, "_offer_updates", fail_at_the_very_end)
        sarto.onboard(run.path, "rounds=5", progress=False)
    assert files(run.path) == before
    monkeypatch.setattr(Rounds, "_run_round", None)  # no round is played twice
    with pytest.raises(UserError, match="unfinished onboarding with other settings"):
        sarto.onboard(run.path, "rounds=6", progress=False)
    with monkeypatch.context() as patch, pytest.raises(RunError, match="repeat the command"):
        filling_up = [DEFAULT] * 3 + [OSError(28, "No space left")]
        patch.setattr("sarto.staging_copy.copy_file", Mock(wraps=copy_file, side_effect=filling_up))
        sarto.onboard(run.path, "rounds=5", progress=False)
    assert files(run.path) == before
    run = sarto.onboard(run.path, "rounds=5", "deadline=60", progress=False)
    assert "8 rounds of fedavg" in (run.path / "report.html").read_text()
    monkeypatch.undo()
    assert train(f"init={run.path}", "algorithm=cfl").config.onboarding.batches is None
    assert list(run.results["clients"]) == ["a", "b", "c"]
    assert (run.config.onboarding.batches, len(run.history)) == ([2, 1], 8)
    assert not list(tmp_path.glob("*.onboarding"))


@pytest.mark.slow
def test_an_absent_client_gets_its_offer_when_it_is_there_again(train, tmp_path):
    table = "algorithm=fedavg", "data=table", "data.target=y", write_sites(tmp_path / "old", "ab")
    run = train(*table, "rounds=1", "train.lr=0.001")
    new = write_sites(tmp_path / "new", "cd"), "rounds=9", "train.lr=0.3"
    assert "An offered model waits for a, b." in command("onboard", run.path, *new)
    waiting = json.loads((run.path / "results.json").read_text())
    assert digests(run.results).items() < digests(waiting).items()
    after = sarto.resume(run.path, write_sites(tmp_path / "all", "abcd"), progress=False).results
    assert after["details"]["onboarding"]["pending"] == []
    assert after["details"]["onboarding"]["ri"] > 5
    assert len(set(digests(after).values())) == 1


def test_the_schedule_sets_the_number_of_clients(train):
    results = train("onboarding.batches=[2,1]", "data.limit=200", "rounds=1").results
    assert (list(results["clients"]), results["skipped"]) == (["0", "1", "2"], {})


@pytest.mark.slow
def test_under_privacy_an_offer_gives_no_digest_away(train):
    results = train(*small("fedavg", "[3,2]"), "privacy=dp_sgd").results
    assert set(digests(results).values()) == {None}
    assert results["details"]["privacy"]["epsilon"] <= 3


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("onboarding.batches=[4,2] partition.clients=5", "needs more than the 5 clients"),
        ("onboarding.batches=[rest,2]", "only the last batch"),
        ("onboarding.batches=[3,0]", "onboarding.batches"),
        ("onboarding.batches=[3,2] algorithm=fjord", "takes no onboarding"),
        ("onboarding.batches=[3,2] attack=nan", "attack does not work with onboarding"),
        (
            "onboarding.batches=[3,2] algorithm=pfeddsh",
            "model=cnn_bn, or set algorithm.replay=false",
        ),
    ],
)
def test_a_wrong_schedule_is_refused(settings, named, train):
    with pytest.raises(UserError, match=named):
        train(*settings.split())


@pytest.mark.slow
def test_what_would_spoil_the_earlier_batch_is_refused(train):
    run = train(*small("pfeddsh", "[3]"))
    for setting, named in (
        ("algorithm.rank=4", "cannot change between batches"),
        ("algorithm.claim=2", "algorithm.claim"),
        ("algorithm.replay=true", "this model has none"),
        ("partition.clients=6", "hold some back"),
    ):
        with pytest.raises(UserError, match=named):
            sarto.onboard(run.path, setting, progress=False)
    with pytest.raises(UserError, match="rounds cannot change"):
        sarto.resume(run.path, "rounds=9")
    assert sarto.load(run.path).results == run.results
