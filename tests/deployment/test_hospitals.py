"""The four heart disease hospitals, each with its own file, and what a site is sure of."""

import json
import sys
from pathlib import Path

import psutil
import pytest

from sarto_core.runs.folder import RunFolder
from tests.deployment.federations import federation
from tests.deployment.other_code import run_other_code
from tests.processes import ROOT, assert_same_scores, command

pytestmark = pytest.mark.slow
NAMES = [f"processed.{place}" for place in ("cleveland", "hungarian", "switzerland", "va")]
COLUMNS = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
TABLE = ("data=table", f"data.columns={COLUMNS}", "data.target=num", "data.positive=1,2,3,4")


@pytest.fixture(scope="module")
def fed(tmp_path_factory, real_data):
    with federation(tmp_path_factory.mktemp("hospitals"), NAMES) as fed:
        fed.files = {name: real_data / "heart_disease" / f"{name}.data" for name in NAMES}
        fed.proxy = fed.start(sys.executable, Path(__file__).with_name("proxy.py"))
        fed.proxy.await_text("\n")
        proxy = ("--proxy", f"http://it:secret@127.0.0.1:{fed.proxy.output.split()[0]}")
        for name in NAMES:
            fed.join(name, *proxy * (name == NAMES[0]), data=fed.files[name])
        # They are up before the server, and wait for it.
        for client in fed.clients.values():
            client.await_text(f"Nothing answers at 127.0.0.1:{fed.port}")
        fed.serve()
        fed.approve_everything()
        yield fed


@pytest.fixture(scope="module")
def finished(fed):
    process, folder = fed.run("ditto", *TABLE, "algorithm=ditto", "rounds=4")
    process.ends_with(0)
    return folder


def test_ditto_gives_the_models_of_a_local_run(fed, finished, train, real_data):
    local = train(
        *TABLE, "algorithm=ditto", "rounds=4", f"data.path={real_data}/heart_disease/processed.*"
    )
    assert finished.results()["secure"]
    assert_same_scores(finished.results(), local.results)
    assert not (finished.path / "clients").exists()

    name = NAMES[1]
    at_site = fed.sarto("predict", fed.site(name), "--client", name, fed.files[name]).ends_with(0)
    assert at_site == command("predict", local.path, "--client", name, fed.files[name])
    assert len(at_site.splitlines()) == 1 + 294


def test_the_default_for_a_table_gives_the_models_of_a_local_run(fed, train, real_data):
    process, folder = fed.run("stack", *TABLE, "rounds=3")
    assert "algorithm=auto chose stack" in process.ends_with(0)
    local = train(*TABLE, f"data.path={real_data}/heart_disease/processed.*").results
    assert_same_scores(folder.results(), local)
    assert folder.results()["details"]["trees"] == local["details"]["trees"]
    sent = {group for record in fed.sent(NAMES[0]) for group in record.get("tensors", ())}
    assert sent - {"columns", "shared"} == {"glm_sums", "trees_sums", "blend_sums"}


def test_a_site_has_its_report_and_a_log_of_all_that_left(fed, finished):
    run = json.loads((finished.path / "sites.json").read_text())["run"]
    assert NAMES[2] in (fed.site(NAMES[2]) / "runs" / run / "report.html").read_text()
    sent = [record for record in fed.sent(NAMES[2]) if record["run"] == run]
    # A table is scored every second round.
    sent = [record for record in sent if record["kind"] != "query.keys" and "header" in record]
    kinds = [
        "query.register",
        "query.scales",
        "query.statistics",
        *["train", "train", "evaluate"] * 2,
        "evaluate.compare",
        "evaluate.final",
    ]
    assert [record["kind"] for record in sent] == kinds
    # The run's traffic counts training messages only, and the log has the statistics too.
    assert sent[2]["tensors"] == {"columns": 4 * 13}
    numbers = sum(sum(record["tensors"].values()) for record in sent[3:])
    # A masked number takes 8 bytes, and each round's two check numbers 24.
    assert (8 * numbers + 4 * 24) * len(NAMES) == finished.results()["traffic"]["up_bytes"]
    assert sent[-1]["header"]["test"] == finished.results()["clients"][NAMES[2]]["test"]


def test_a_client_only_dials_out_and_the_control_port_is_on_loopback(fed, finished):
    def sockets(process, state):
        """From the process's own table, which covers its network namespace."""
        opened = {
            link.readlink().name
            for link in Path(f"/proc/{process.pid}/fd").glob("*")
            if link.exists()
        }
        rows = [
            line.split()
            for table in ("tcp", "tcp6")
            for line in Path(f"/proc/{process.pid}/net/{table}").read_text().splitlines()[1:]
        ]
        return [row[1:3] for row in rows if row[3] == state and f"socket:[{row[9]}]" in opened]

    if sys.platform != "linux":
        pytest.skip("reads /proc")
    for name, client in fed.clients.items():
        assert not psutil.Process(client.pid).children()
        assert sockets(client, "0A") == []
        dialled = {int(remote.split(":")[1], 16) for _, remote in sockets(client, "01")}
        assert dialled == {int(fed.proxy.output.split()[0]) if name == NAMES[0] else fed.port}
    assert f"CONNECT 127.0.0.1:{fed.port} as it:secret" in fed.proxy.output
    assert "secret" not in fed.clients[NAMES[0]].output
    listening = sockets(fed.server.descendant("sarto.flower.superlink"), "0A")
    assert [local.split(":")[0][-8:] for local, _ in listening] == ["0100007F"] * 2


def test_check_asks_the_sites(fed):
    engine = ("engine=deployment", "engine.dir=fed", "engine.wait=600")
    output = fed.sarto("check", "--json", *engine, *TABLE).ends_with(0)
    report, _ = json.JSONDecoder().raw_decode(output[output.index("{") :])
    assert [client["rows"] for client in report["clients"].values()] == [303, 294, 123, 200]

    wrong = fed.sarto("check", *engine, *TABLE, "data.target=nun").ends_with(2)
    assert f"Client {NAMES[0]}:" in wrong
    assert "Did you mean num?" in wrong


def test_join_check_reads_the_file_and_leaves_a_running_site_connected(fed, finished):
    name = NAMES[3]
    place = ("--data", fed.files[name], "--dir", fed.site(name))
    said = fed.sarto("join", fed.folder.kit(name), *place, "--check", *TABLE[1:3]).ends_with(0)
    assert "has 200 rows" in said
    assert "accepts the key" in said
    assert name in fed.online()


@pytest.mark.exhaustive
def test_plain_flwr_run_goes_on_from_each_sites_own_model(fed, finished):
    # With a learning rate of 0, `local` ends with the model that it started from.
    overrides = f"init={finished.path} algorithm=local train.lr=0 rounds=1 out={fed.root}/again"
    flags = ("--stream", "--run-config", f'overrides="{overrides}"')
    home = str(fed.folder.flower_home)
    said = fed.start("flwr", "run", ROOT, *flags, FLWR_HOME=home).ends_with(0)
    results = RunFolder(fed.root / "again").results()
    assert results["status"] == "finished", said
    for name in NAMES:
        earlier = finished.results()["clients"][name]
        # A model that was trained alone has the site's own scaling, so it is not the one continued.
        before = earlier["test"]["federated" if earlier["chosen"] == "alone" else "final"]
        assert results["clients"][name]["test"]["federated"] == before


def test_a_site_runs_no_code_that_an_app_carries(fed):
    fed.await_online(NAMES)
    said, ran_in = run_other_code(fed, "query.hello", "query.other")
    assert said.count("REPLY This site runs only its own sarto.") == 4
    assert said.count('"version"') == 4
    assert [record["kind"] for record in fed.sent(NAMES[0])].count("query.other") == 1
    # Flower imports it on the server's side, to validate the app.
    assert ran_in <= {"flwr", "flwr-serverapp"}


def test_auto_turns_to_networks_for_a_site_that_keeps_its_labels(fed):
    name = NAMES[3]
    fed.clients[name].terminate()
    fed.await_online(NAMES[:3])
    fed.join(name, "--no-share-labels", data=fed.files[name])
    process, folder = fed.run("withheld", *TABLE, "rounds=1")
    assert f"chose ditto, since labels or scores must stay at {name}" in process.ends_with(0)
    assert folder.results()["algorithm"] == folder.config().algorithm.name == "ditto"
    assert "drop that flag" in fed.run("named", *TABLE, "algorithm=stack")[0].ends_with(2)
