"""The `sarto` command with worker processes: the same bits, whatever happens on the way."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from flwr.app import Message, RecordDict

import sarto
from sarto.engines.grid import LocalGrid
from sarto_core.run_folder import RunFolder
from tests.processes import (
    ROOT,
    SARTO,
    digests,
    environment,
    heed_ctrl_c,
    sarto_command,
    wait_until,
)

LONG = (
    "threads=1",
    "device=cpu",
    "rounds=60",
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


def test_flowers_private_parts_are_imported_in_two_places_only():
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
    assert places - {"sarto/deploy/wire.py"} == {"sarto/engines/grid.py"}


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
    listed = {line.split()[0] for line in sarto_command("list").stdout.splitlines() if line}
    assert listed >= {"algorithm=ditto", "aggregator=mean", "data=femnist", "model=resnet18"}


def test_a_users_file_that_hides_one_of_our_packages_is_named(tmp_path):
    (tmp_path / "strategies.py").write_text("")
    done = sarto_command("run", cwd=tmp_path)
    assert done.returncode == 2
    assert f"{tmp_path / 'strategies.py'} hides" in done.stderr


@pytest.mark.slow
def test_a_script_needs_no_main_guard(tmp_path):
    script = (
        "import sarto\nprint('once')\nprint(len(sarto.run('engine.workers=2', rounds=1).table()))"
    )
    (tmp_path / "script.py").write_text(script)
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, env=environment())
    assert output.split() == [b"once", b"10"]


def start(*arguments):
    command = [*SARTO, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment(), stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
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
    wait_until(lambda: len(folder.history()) >= 5, "round 5")
    errors = stop(process, signal.SIGINT)
    assert process.returncode == 130
    assert f"sarto resume {folder.path}" in errors
    assert "Traceback" not in errors
    assert folder.results()["status"] == "interrupted"
    interrupted = len(folder.history())

    process = start("resume", folder.path)
    wait_until(lambda: len(folder.history()) >= interrupted + 10, "ten more rounds")
    resumed_after = int(folder.log_file.read_text().split("Resuming after round ")[1].split()[0])
    assert resumed_after >= interrupted - 1
    stop(process, signal.SIGKILL)

    process = start("resume", folder.path)
    wait_until(lambda: list(folder.path.glob("clients/*/alone.safetensors")), "training alone")
    stop(process, signal.SIGKILL)

    assert sarto_command("resume", folder.path, "engine.workers=1").returncode == 0
    results = folder.results()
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
    assert digests(sarto.resume(folder.path, progress=False).results) == digests(unbroken.results)


@pytest.mark.slow
def test_a_stalled_worker_does_not_hold_a_round_past_its_deadline(tmp_path):
    folder = RunFolder(tmp_path / "run")
    process = start("run", *LONG, "engine.workers=2", "deadline=3", f"out={folder.path}")
    wait_until(folder.history, "a round")
    worker = psutil.Process(process.pid).children(recursive=True)[-1]
    worker.suspend()
    stalled_at = len(folder.history())
    wait_until(lambda: len(folder.history()) > stalled_at + 8, "more rounds")
    worker.resume()
    assert process.wait(timeout=300) == 0
    assert "did not answer" in json.dumps(folder.history())
    assert len(folder.results()["clients"]) == 10
