"""`engine=simulation` on a Ray cluster that is already running."""

import time
from contextlib import ExitStack

import pytest
import yaml

import sarto
from sarto.engines import cluster
from sarto.engines.cluster import Machine, Placement
from sarto.flower.launch import free_port
from sarto_core.config import compose, parse_overrides
from sarto_core.errors import RunError, UserError
from sarto_core.runs.folder import RunFolder
from server_app.transport.ray_nodes import stop_at_a_lost_worker
from tests.deployment.federations import Process
from tests.processes import SARTO, digests, sarto_command, wait_until
from tests.ray_cluster import ADDRESS, HEAD, RayCluster, has_namespaces

pytest.importorskip("ray")

# It leaves a mark on the node where it trains. On one node it stalls, once round 2 is over.
MODEL = """
import os, time
from pathlib import Path
from torch import nn

def note(layer, inputs):
    if layer.training and (mark := os.environ.get("MARK")):
        history = Path(os.environ["HISTORY"])
        if history.exists():
            Path(mark).touch()
            if os.environ.get("STALL") and history.read_text().count("\\n") >= 2:
                Path(os.environ["STALL"]).touch()
                time.sleep(600)

def build():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 10))
    model.register_forward_pre_hook(note)
    return model
"""


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_cluster_gives_the_local_digests_though_a_worker_is_killed_in_mid_round(train, tmp_path):
    if not has_namespaces():
        pytest.skip("needs network and mount namespaces, bridges and veth")
    (tmp_path / "net.py").write_text(MODEL)
    (private := tmp_path / "private").mkdir()
    folder, stalled = RunFolder(tmp_path / "run"), tmp_path / "stalled"
    same = (
        *("threads=1", "device=cpu", "rounds=5", "partition.clients=6", "train.steps=3"),
        *("model=custom", f"model.factory={tmp_path / 'net.py'}:build"),
    )
    with ExitStack() as stack:
        ray, history = RayCluster(stack), str(folder.history_file)
        kept = ray.add_worker(MARK=str(tmp_path / "kept"), HISTORY=history)
        doomed = ray.add_worker(
            private, MARK=str(tmp_path / "doomed"), HISTORY=history, STALL=str(stalled)
        )

        def start(*settings, **variables):
            command = [*ray.head.prefix, *SARTO, "run", "engine=simulation", *same, *settings]
            run = Process(command, tmp_path / "log", tmp_path, **ray.variables | variables)
            stack.callback(run.stop)
            return run

        said = start(f"out={private / 'run'}", RAY_ADDRESS=ADDRESS).ends_with(2)
        assert f"Using RAY_ADDRESS={ADDRESS}" in said
        assert f"The Ray node at {doomed} does not see the run folder {private / 'run'}" in said
        assert not (private / "run").exists()

        run = start(f"out={folder.path}", f"engine.address={ADDRESS}")
        wait_until(lambda: stalled.exists() or run.poll() is not None, "the stall", 400)
        assert run.poll() is None, run.output
        assert (tmp_path / "kept").exists()
        before = len(folder.history())
        ray.kill(doomed)
        said = run.ends_with(0)
        assert ray.runs(HEAD)
        assert ray.runs(kept)

    assert (
        said.index("Workers: 2")
        < said.index(f"lost after round {before}")
        < said.index("Workers: 1")
    )
    assert [(record["round"], record["dropped"]) for record in folder.history()] == [
        (number, {}) for number in range(1, 6)
    ]
    assert digests(folder.results()) == digests(train(*same).results)


def test_an_address_where_nothing_listens_is_refused_at_once(tmp_path):
    address, began = f"127.0.0.1:{free_port()}", time.monotonic()
    done = sarto_command("run", "engine=simulation", f"engine.address={address}", cwd=tmp_path)
    assert time.monotonic() - began < 30
    assert done.returncode == 2
    assert f"engine.address={address}: nothing answers there" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "address", ["6379", "127.0.0.1", "127.0.0.1:99999", "ray://127.0.0.1:10001"]
)
def test_an_address_of_another_form_is_refused(address, monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(UserError, match=f"RAY_ADDRESS={address} is not allowed"):
        sarto.run("engine=simulation", out=tmp_path / "run", progress=False)


def test_the_local_engine_has_no_address():
    with pytest.raises(UserError, match="not a setting of engine=local.*engine=simulation"):
        compose({"engine.address": "auto"})


def test_a_run_that_was_stored_without_an_address_takes_one_when_resumed(tmp_path, monkeypatch):
    folder = RunFolder.create(compose({"engine": "simulation", "out": tmp_path / "run"}))
    stored = yaml.safe_load(folder.config_file.read_text())
    del stored["engine"]["address"]
    folder.config_file.write_text(yaml.safe_dump(stored))
    monkeypatch.setenv("RAY_ADDRESS", "the setting wins over this")
    with pytest.raises(UserError, match="engine.address=.*nothing answers there"):
        sarto.resume(folder.path, f"engine.address=127.0.0.1:{free_port()}", progress=False)
    assert folder.config().engine.address is None


def place(settings, nodes):
    config = compose(parse_overrides(["engine=simulation", *settings.split()]))
    return cluster.place(config, 100, nodes)


@pytest.mark.parametrize(
    ("settings", "nodes", "expected"),
    [
        ("", [Machine(4), Machine(2)], Placement(6, 1, 0)),
        ("", [Machine(16)] * 4, Placement(32, 2, 0)),
        ("threads=2", [Machine(5), Machine(1)], Placement(2, 2, 0)),
        ("clients_per_round=3", [Machine(8), Machine(8)], Placement(4, 3, 0)),
        ("engine.workers=3", [Machine(8), Machine(8)], Placement(2, 5, 0)),
        ("", [Machine(6, gpus=2), Machine(16)], Placement(6, 1, 0.33)),
        ("device=cpu", [Machine(6, gpus=2), Machine(16)], Placement(22, 1, 0)),
    ],
)
def test_workers_are_sized_to_the_cluster(settings, nodes, expected, monkeypatch):
    monkeypatch.setattr(cluster, "messages_at_once", lambda: 32)
    assert place(settings, nodes) == expected


@pytest.mark.parametrize(
    ("settings", "nodes", "message"),
    [
        ("", [], "no node with CPUs"),
        ("threads=4", [Machine(2)], "largest node has 2"),
        ("device=cuda", [Machine(2)], "has a GPU"),
        ("engine.workers=1", [Machine(2), Machine(2)], "at least 2"),
    ],
)
def test_a_cluster_that_cannot_take_the_run_is_refused(settings, nodes, message):
    with pytest.raises(UserError, match=message):
        place(settings, nodes)


def test_a_clients_own_exception_is_not_a_lost_worker():
    app_error = (
        "<class 'ray.exceptions.RayTaskError(ClientAppException)'>:<'ray::ClientAppActor.run()'>"
    )
    stop_at_a_lost_worker([app_error, None])
    with pytest.raises(RunError, match="ActorDiedError"):
        stop_at_a_lost_worker(
            [app_error, "<class 'ray.exceptions.ActorDiedError'>:<'The actor died'>"]
        )
