"""Who gets in, what the others are told, and what a connection carries."""

import json
import re
import shutil
import sys
from dataclasses import replace

import psutil
import pytest
from safetensors.torch import load_file

from sarto.deploy import keys
from sarto.deploy.kit import Kit
from sarto.flower.launch import free_port
from sarto_core import __version__
from sarto_core.bundle import digest
from sarto_core.models import build_model, weights_of
from sarto_core.runs.federation import Federation
from tests.deployment.federations import federation, finished
from tests.processes import ROOT, digests

pytestmark = pytest.mark.slow
ALONE = ("partition.clients=1", "data.limit=100", "rounds=1", "eval_every=0")


def patched(code):
    """The `sarto` command, after `code`."""
    return [sys.executable, "-c", f"import sarto_core; {code}; from sarto.cli import main; main()"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with federation(tmp_path_factory.mktemp("connections"), ["0"]) as fed:
        fed.serve()
        yield fed


@pytest.fixture
def fed(shared):
    yield shared
    for client in shared.clients.values():
        client.terminate()
        client.wait()
    shared.await_online([])


def check(fed, *flags, **changes):
    replace(Kit.load(fed.folder.kit("0")), **changes).save(fed.root / "tried.zip")
    return fed.sarto("join", "tried.zip", "--data", "digits", "--check", *flags)


def refusal(folder):
    """What `sarto run` would say, as it exits with 2."""
    error = folder.results()["error"]
    assert error["cause"] == "input"
    return error["message"]


def test_only_the_right_key_at_the_right_server_gets_in(fed):
    assert "accepts the key" in check(fed).ends_with(0)
    assert "unknown or revoked" in check(fed, key=keys.new_key()).ends_with(2)
    other_ca = keys.new_authority()[0]
    assert "this kit's CA did not issue" in check(fed, ca=other_ca).ends_with(2)
    assert "did not issue for elsewhere" in check(fed, host="elsewhere").ends_with(2)
    assert "with --insecure too" in check(fed, "--insecure").ends_with(2)
    nowhere = f"127.0.0.1:{free_port()}"
    said = check(fed, "--server", nowhere).ends_with(2)
    assert f"Nothing answers at {nowhere}. Check that `sarto serve` is running" in said
    assert "Traceback" not in said


def test_a_clock_that_is_ahead_is_named(fed):
    ahead = (
        "import datetime as d, types, sarto.flower.fleet as f; f.datetime = types.SimpleNamespace("
        "now=lambda zone: d.datetime.now(zone) + d.timedelta(minutes=10))"
    )
    assert "clock differs" in fed.join("0", "--check", program=patched(ahead)).ends_with(2)


def test_a_second_server_is_refused(fed):
    assert "already running" in fed.sarto("serve", "fed").ends_with(2)
    fed.sarto("deploy", "init", "same-port", "--host", "127.0.0.1", "--port", fed.port).ends_with(0)
    assert f"port {fed.port} (Address already in use)" in fed.sarto("serve", "same-port").ends_with(
        2
    )


def test_another_version_is_named(fed):
    fed.join("0", program=patched("sarto_core.__version__ = '0.0.7'"))
    process, folder = fed.run("versions", *ALONE)
    assert f"it runs sarto 0.0.7 and the server runs {__version__}" in process.ends_with(2)
    assert not folder.path.exists()


def test_a_key_cannot_take_another_name(fed):
    replace(Kit.load(fed.folder.kit("0")), name="1").save(fed.root / "renamed.zip")
    place = ("--data", "digits", "--part", "0", "--dir", "renamed")
    fed.clients["renamed"] = fed.sarto("join", "renamed.zip", *place)
    said = fed.run("renamed-run", *ALONE)[0].ends_with(2)
    assert "Client 0: the node with this client's key calls itself 1" in said


def test_an_algorithm_of_ones_own_runs_where_it_is_allowed(fed, train):
    example = ROOT / "examples" / "fedproto"
    copy = shutil.copytree(example, fed.root / "copy")
    fed.join("0", "--allow", copy / "fedproto.yaml", "--keep-scores")
    other = shutil.copy(copy / "fedproto.yaml", copy / "other.yaml")
    settings = (*ALONE, "rounds=2", "eval_every=1", f"algorithm={example}/fedproto.yaml")
    process, folders = fed.run_in_turn({"other": (*ALONE, f"algorithm={other}"), "own": settings})
    finished(process, folders["own"])
    assert "algorithm=other is not allowed at this site" in refusal(folders["other"])

    run = json.loads((folders["own"].path / "sites.json").read_text())["run"]
    kept = json.loads((fed.site("0") / "runs" / run / "verdict.json").read_text())["verdict"]
    local = train(*settings).results["clients"]["0"]
    assert (kept["digest"], kept["test"]) == (local["digest"], local["test"])
    sent = [record["header"] for record in fed.sent("0") if record["run"] == run]
    assert len(sent) == 7
    assert not re.search(r"\d\.\d", json.dumps(sent[1:])), "a score has left"


@pytest.mark.exhaustive
def test_a_narrow_site_holds_and_sends_only_its_slice_and_exports_a_smaller_one(fed):
    fed.join("0", "--max-width", "0.5")
    process, folder = fed.run("nested", *ALONE, "algorithm=fjord")
    process.ends_with(0)
    results, numbers = folder.results(), 65 * 80 + 81 * 10
    assert results["traffic"]["up_bytes"] == results["traffic"]["down_bytes"] == 4 * numbers
    assert list(results["details"]["widths"]) == ["0.2", "0.4"]
    assert results["details"]["tiers"]["0.4"] == ["0"]
    fed.sarto("export", fed.site("0"), "--width", "0.2", "--to", "slice").ends_with(0)
    assert load_file(fed.root / "slice" / "model.safetensors")["fc1.weight"].shape == (40, 64)


def test_private_runs_add_up_to_the_sites_limit(fed):
    fed.join("0", "--max-epsilon", "2.5")
    budget = "privacy=dp_sgd", "privacy.epsilon=2", "privacy.delta=1e-5"
    private = (*ALONE, "data.limit=400", "rounds=4", *budget)
    process, folders = fed.run_in_turn({"open": ALONE, "first": private, "second": private})
    spent = [
        finished(process, folders[out])["clients"]["0"]["privacy"] for out in ("first", "second")
    ]
    assert "only runs with privacy=dp_sgd" in refusal(folders["open"])
    assert spent[0]["epsilon"] == pytest.approx(2, abs=0.05)
    assert spent[0]["epsilon"] < spent[1]["epsilon"] <= 2.5
    assert 0 < spent[1]["steps"] < spent[0]["steps"]
    assert folders["second"].history()[-1]["declined"] == {"0": "its privacy budget is spent"}
    roll_calls = [record for record in fed.sent("0") if record["kind"] == "query.register"]
    assert roll_calls[-1]["header"]["summary"]["labels"] is None
    told = folders["first"].results()["clients"]["0"]
    assert {key for key, value in told.items() if value} == {"rows", "honest", "privacy"}
    assert "in its own report" in (folders["first"].path / "report.html").read_text()


@pytest.mark.exhaustive
def test_a_model_of_550_mb_makes_the_round_trip_exactly(fed):
    if psutil.virtual_memory().available < 12e9:
        pytest.skip("needs 12 GB of free memory")
    fed.join("0")
    untouched = ("algorithm=fedavg", "train.lr=0", "train.steps=1", "baseline=false")
    process, folder = fed.run("large", *ALONE, *untouched, "model.hidden=11700,11700")
    process.ends_with(0)
    assert min(folder.results()["traffic"][way] for way in ("up_bytes", "down_bytes")) > 550e6
    start = build_model(folder.config().model, Federation.load(folder).data_schema, seed=0)
    assert digests(folder.results()) == {"0": digest(weights_of(start))}
    for large in (folder.path, fed.site("0") / "runs"):
        shutil.rmtree(large)


@pytest.mark.exhaustive
def test_tls_is_off_only_where_both_sides_ask(tmp_path):
    with federation(tmp_path, ["0"]) as fed:
        client = fed.join("0", "--insecure")
        fed.serve("--insecure")
        assert "does not speak TLS" in check(fed).ends_with(2)
        fed.run("plain", *ALONE)[0].ends_with(0)
        assert "nothing is encrypted" in client.output
        assert "WITHOUT TLS" in fed.sarto("deploy", "status", "fed").ends_with(0)
