"""Flower's own runtime, through the real `flwr` command, with no way off this machine."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from flwr.app import Context, RecordDict

import sarto
from sarto.flower import launch
from sarto.flower.grid import SERVER_NODE, LocalGrid
from sarto.processes.supervisor import supervised
from sarto_core.runs.folder import RunFolder
from server_app.app import app as server
from tests import outcomes
from tests.processes import (
    ROOT,
    SARTO,
    as_an_ordinary_user,
    copy_checkout,
    digests,
    environment,
    loopback_only,
    sarto_command,
    wait_until,
)
from tests.sarto.test_table_models import make_sites
from tests.views import saved

pytest.importorskip("ray")
pytestmark = pytest.mark.slow
SAME = "threads=1", "device=cpu", "rounds=3", "train.augment=shift", "data.limit=400"
STRANGER = """
import sys, grpc, httpx, psutil

superlink, ray = (
    next(c.laddr.port for c in psutil.Process(int(pid)).net_connections() if c.status == "LISTEN")
    for pid in sys.argv[1:]
)
print(httpx.post(f"http://127.0.0.1:{superlink}/v1/control/list-runs", trust_env=False).status_code)
channel = grpc.insecure_channel(f"127.0.0.1:{ray}", [("grpc.enable_http_proxy", 0)])
print(channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId").future(b"").code().name)
"""


def marked(mark):
    """Processes that inherited a test's mark."""
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("SARTO_TEST_MARK") == str(mark)
    ]


def strangers_answers(mark):
    """What a run's own SuperLink and Ray say to a process that has none of their tokens."""
    programs = {Path(part).name: str(p.pid) for p in marked(mark) for part in p.cmdline()[:4]}
    daemons = programs["sarto.flower.superlink"], programs["gcs_server"]
    enter = ["nsenter", f"--target={daemons[0]}", "-U", "-n", "--preserve-credentials"]
    command = [*(enter if loopback_only() else []), sys.executable, "-c", STRANGER, *daemons]
    return subprocess.check_output(command, text=True).split()


def test_flwr_run_gives_the_digests_of_the_local_engine(train, tmp_path):
    home, out, log = Path(tempfile.mkdtemp(dir="/tmp")), tmp_path / "by flwr", tmp_path / "flwr.log"
    app = copy_checkout(tmp_path / "app")
    ports = {
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": launch.free_port(),
        "FLWR_LOCAL_CONTROL_API_PORT": launch.free_port(),
    }
    variables = launch.environment(home) | {name: str(port) for name, port in ports.items()}
    variables.pop("PYTHONPATH", None)
    nodes = "num-supernodes=4 client-resources-num-cpus=1"
    script = f"""cd "$1" && flwr run . --stream --federation-config '{nodes}' --run-config "$2" """
    config = f"overrides=\"{' '.join(SAME)} 'out={out}'\""
    # The supervisor ends the SuperLink that `flwr run` leaves behind.
    with supervised(
        [*loopback_only(), "sh", "-c", script, "sh", str(app), config], variables, log, home
    ) as shell:
        assert shell.wait(timeout=600) == 0, log.read_text()
    assert digests(sarto.load(out).results) == digests(train(*SAME, "partition.clients=4").results)


def test_a_count_of_clients_that_is_not_flowers_is_refused(tmp_path):
    grid, config = LocalGrid(nodes=4), {"overrides": f"partition.clients=5 out={tmp_path}/refused"}
    with pytest.raises(sarto.UserError, match=r"partition\.clients=5, but Flower started 4 nodes"):
        server(grid, Context(grid.run_id, SERVER_NODE, {}, RecordDict(), config))
    assert not (tmp_path / "refused").exists()


@pytest.mark.exhaustive
def test_the_simulation_engine_is_killed_resumed_and_leaves_nothing_behind(train, tmp_path):
    """With a method of the user's own, which Ray's processes must find too."""
    example = ROOT / "examples" / "fedproto"
    folder, same = RunFolder(tmp_path / "run"), (*SAME, "partition.clients=3", "rounds=20")
    command = [
        *loopback_only(),
        *SARTO,
        "run",
        "engine=simulation",
        "engine.workers=1",
        "algorithm=./fedproto.yaml",
        *same,
        f"out={folder.path}",
    ]
    marking = environment(SARTO_TEST_MARK=str(tmp_path))
    with subprocess.Popen(command, cwd=example, env=marking) as process:
        wait_until(lambda: folder.history() or process.poll() is not None, "a round", 400)
        homes = {daemon.info["environ"].get("RAY_TMPDIR") for daemon in marked(tmp_path)} - {None}
        try:
            answers = strangers_answers(tmp_path)
        finally:
            process.kill()
    assert answers == ["403", "UNAUTHENTICATED"]
    wait_until(lambda: not marked(tmp_path), "Flower and Ray to end", 60)
    assert folder.results()["status"] == "running"
    assert homes
    assert not any(Path(home).exists() for home in homes)

    done = sarto_command(
        "resume",
        folder.path,
        "engine.workers=2",
        prefix=loopback_only(),
        SARTO_TEST_MARK=str(tmp_path),
    )
    assert done.returncode == 0, done.stderr
    assert not marked(tmp_path)
    assert (
        folder.results()["clients"]
        == train(*same, f"algorithm={example}/fedproto.yaml").results["clients"]
    )


@pytest.mark.exhaustive
def test_the_default_for_a_table_equals_the_local_engines(train, tmp_path):
    for name, table in make_sites("two", names="abc").items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    same = "data=table", f"data.path={tmp_path}/*.csv", "data.target=y", "threads=1", "rounds=3"
    out = tmp_path / "by ray"
    prefix = [*loopback_only(), *as_an_ordinary_user()]
    done = sarto_command("run", "engine=simulation", *same, f"out={out}", prefix=prefix)
    assert done.returncode == 0, done.stderr
    assert sarto.load(out).results["clients"] == train(*same).results["clients"]


@pytest.mark.exhaustive
def test_a_description_is_that_of_the_local_engine(tmp_path):
    saved(outcomes.make_sites("survival", 60), tmp_path / "sites")
    settings = f"data.path={tmp_path / 'sites'}", *outcomes.SETTINGS["survival"]
    done = sarto_command(
        "describe", "--json", "engine=simulation", *settings, prefix=loopback_only()
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == sarto.describe(*settings)
