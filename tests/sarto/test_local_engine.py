"""The `sarto` command with worker processes: the same bits, whatever happens on the way."""

import json
import os
import signal
import subprocess

import psutil
import pytest
from flwr.app import Message, RecordDict

import sarto
from sarto.flower.grid import LocalGrid
from sarto_core.runs.folder import RunFolder
from tests.processes import (
    ROOT,
    SARTO,
    command,
    digests,
    environment,
    heed_ctrl_c,
    sarto_command,
    wait_until,
)

LONG = (
    "threads=1",
    "device=cpu",
    "rounds=20",
    "clients_per_round=7",
    "train.momentum=0.5",
    "train.augment=shift",
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return sarto.run(
        *LONG, "engine.workers=1", out=tmp_path_factory.mktemp("unbroken"), progress=False
    )


def test_messages_can_be_made_outside_flowers_runtime_and_errors_come_back_as_replies():
    grid = LocalGrid(nodes=1)
    (node,) = grid.get_node_ids()
    (reply,) = grid.send_and_receive([Message(RecordDict(), node, "query.unknown")])
    assert reply.metadata.src_node_id == node
    assert "No query function registered" in reply.error.reason


def test_flowers_private_parts_are_imported_only_where_messages_are_carried():
    packages = "sarto", "sarto_core", "server_app", "client_app", "strategies"
    imports = {
        (line.split()[1], file.relative_to(ROOT).as_posix())
        for package in packages
        for file in (ROOT / package).rglob("*.py")
        for line in map(str.strip, file.read_text().splitlines())
        if line.startswith(("from flwr", "import flwr"))
    }
    public = {"flwr.app", "flwr.clientapp", "flwr.serverapp", "flwr.serverapp.strategy"}
    places = {place for module, place in imports if module not in public}
    outside = {place for place in places if not place.startswith("sarto/flower/")}
    assert outside == {"sarto_core/protocol/wire.py", "server_app/transport/runtime_api.py"}


@pytest.mark.slow
def test_the_command_prints_a_table_and_two_workers_give_the_bits_of_one(train, tmp_path):
    done = sarto_command(
        "run", "threads=1", "device=cpu", "engine.workers=2", "rounds=3", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    (folder,) = (tmp_path / "runs").iterdir()
    results = sarto.load(folder).results
    assert results["clients"] == train().results["clients"]
    assert "Round 3/3" in done.stderr
    lines = done.stdout.splitlines()
    assert str(folder) in done.stdout
    first = results["clients"]["0"]
    scores = [f"{first['test'][role]['accuracy']:.3f}" for role in ("alone", "global", "federated")]
    row = next(line.split() for line in lines if line.startswith("0 "))
    assert row[1:5] == [str(sum(first["rows"].values())), *scores]


def test_list_names_each_choice_on_a_line():
    listed = {line.split()[0] for line in command("list").splitlines() if line}
    assert listed >= {"algorithm=ditto", "aggregator=mean", "data=femnist", "model=resnet18"}


def test_a_users_file_that_hides_one_of_our_packages_is_named(tmp_path):
    (tmp_path / "strategies.py").write_text("")
    done = sarto_command("run", cwd=tmp_path)
    assert done.returncode == 2
    assert f"{tmp_path / 'strategies.py'} hides" in done.stderr


def start(*arguments):
    return subprocess.Popen(
        [*SARTO, *map(str, arguments)],
        env=environment(),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=heed_ctrl_c,
    )


def stop(process, number):
    """Signal the command alone; its workers must follow by themselves."""
    workers = psutil.Process(process.pid).children(recursive=True)
    assert len(workers) == 2
    process.send_signal(number)
    _, errors = process.communicate(timeout=60)

    def gone(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(gone, workers)), "the workers to end", 30)
    return errors


@pytest.mark.slow
def test_a_run_stopped_again_and_again_ends_bit_identical(unbroken, tmp_path):
    folder = RunFolder(tmp_path / "run")
    process = start("run", *LONG, "engine.workers=2", f"out={folder.path}")
    wait_until(lambda: len(folder.history()) >= 3, "round 3")
    errors = stop(process, signal.SIGINT)
    assert process.returncode == 130
    assert f"sarto resume {folder.path}" in errors
    assert "Traceback" not in errors
    assert folder.results()["status"] == "interrupted"
    interrupted = len(folder.history())

    process = start("resume", folder.path)
    wait_until(lambda: len(folder.history()) >= interrupted + 5, "five more rounds")
    resumed_after = int(folder.log_file.read_text().split("Resuming after round ")[1].split()[0])
    assert resumed_after >= interrupted - 1
    stop(process, signal.SIGKILL)

    process = start("resume", folder.path)
    wait_until(lambda: list(folder.path.glob("clients/*/alone.safetensors")), "training alone")
    stop(process, signal.SIGKILL)

    results = sarto.resume(folder.path, "engine.workers=1", progress=False).results
    assert (results["clients"], results["traffic"]) == (
        unbroken.results["clients"],
        unbroken.results["traffic"],
    )
    assert [(r["round"], r["loss"]) for r in folder.history()] == [
        (r["round"], r["loss"]) for r in unbroken.history
    ]


@pytest.mark.slow
def test_a_busy_folder_is_refused_and_a_dead_worker_ends_the_run_resumably(unbroken, tmp_path):
    folder = RunFolder(tmp_path / "run")
    process = start("run", *LONG, "engine.workers=2", f"out={folder.path}")
    wait_until(folder.history, "a round")
    worker = psutil.Process(process.pid).children(recursive=True)[-1]
    worker.suspend()
    with pytest.raises(sarto.UserError, match="Another process"):
        sarto.resume(folder.path, progress=False)
    os.kill(worker.pid, signal.SIGKILL)
    assert "A worker process died" in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    resumed = sarto.resume(folder.path, "engine.workers=1", progress=False)
    assert digests(resumed.results) == digests(unbroken.results)


@pytest.mark.slow
def test_a_stalled_worker_does_not_hold_a_round_past_its_deadline(tmp_path):
    folder = RunFolder(tmp_path / "run")
    process = start(
        "run", *LONG, "engine.workers=2", "deadline=3", "baseline=false", f"out={folder.path}"
    )
    wait_until(folder.history, "a round")
    worker = psutil.Process(process.pid).children(recursive=True)[-1]
    worker.suspend()
    stalled_at = len(folder.history())
    wait_until(lambda: len(folder.history()) > stalled_at + 3, "more rounds")
    worker.resume()
    assert process.wait(timeout=300) == 0
    assert "did not answer" in json.dumps(folder.history())
    assert len(folder.results()["clients"]) == 10


def test_every_clients_result_is_on_the_disk_before_the_run_is_finished(tmp_path, monkeypatch):
    flushed, folder = set(), RunFolder(tmp_path)

    def flush(path):
        if path.parent.parent.name == "clients" and folder.results()["status"] == "running":
            flushed.add(path)

    monkeypatch.setattr("sarto_core.storage.flush", flush)
    sarto.run("rounds=1", "partition.clients=2", "engine.workers=1", out=tmp_path, progress=False)
    for name in "model.safetensors", "verdict.json":
        assert {folder.client("0") / name, folder.client("1") / name} <= flushed
