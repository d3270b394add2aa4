"""Who gets in, what the others are told, and what a connection carries."""

import shutil
import sys
from dataclasses import replace

import psutil
import pytest

from client_app.policy import Policy
from sarto.deploy import keys
from sarto.deploy.kit import Kit
from sarto.engines.flower import free_port
from sarto_core import __version__
from sarto_core.bundle import digest
from sarto_core.federation import Federation
from sarto_core.models import build_model, weights_of
from tests.deployment.federations import federation
from tests.processes import digests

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


def test_only_the_right_key_at_the_right_server_gets_in(fed):
    assert "accepts the key" in check(fed).ends_with(0)
    assert "unknown or revoked" in check(fed, key=keys.new_key()).ends_with(2)
    other_ca = keys.issue_certificates("127.0.0.1")[0]
    assert "this kit's CA did not issue" in check(fed, ca=other_ca).ends_with(2)
    assert "did not issue for elsewhere" in check(fed, host="elsewhere").ends_with(2)
    assert "with --insecure too" in check(fed, "--insecure").ends_with(2)
    nowhere = f"127.0.0.1:{free_port()}"
    said = check(fed, "--server", nowhere).ends_with(2)
    assert f"Nothing answers at {nowhere}. Check that `sarto serve` is running" in said
    assert "Traceback" not in said


def test_a_clock_that_is_ahead_is_named(fed):
    ahead = (
        "import datetime as d, flwr.client.grpc_rere_client.node_auth_client_interceptor as i; "
        "i.now = lambda: d.datetime.now(d.UTC) + d.timedelta(minutes=10)"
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


def test_a_model_of_550_mb_makes_the_round_trip_exactly(fed):
    if psutil.virtual_memory().available < 12e9:
        pytest.skip("needs 12 GB of free memory")
    fed.join("0")
    untouched = ("algorithm=fedavg", "train.lr=0", "train.steps=1", "baseline=false")
    process, folder = fed.run("large", *ALONE, *untouched, "model.hidden=11700,11700")
    process.ends_with(0)
    assert min(folder.results()["traffic"].values()) > 550e6
    start = build_model(folder.config().model, Federation.load(folder).encoding, seed=0)
    assert digests(folder.results()) == {"0": digest(weights_of(start))}
    for large in (folder.path, fed.site("0") / "runs"):
        shutil.rmtree(large)


def test_flowers_own_supernode_can_stand_in(tmp_path, train):
    with federation(tmp_path, ["0"]) as fed:
        fed.site("0").mkdir(parents=True)
        Policy(name="0", data="digits").save(fed.site("0"))
        keys.write_secret(tmp_path / "key", keys.private_text(Kit.load(fed.folder.kit("0")).key))
        fed.serve()
        node = fed.start(
            *("flower-supernode", "--superlink", f"127.0.0.1:{fed.port}", "--port", free_port()),
            *("--root-certificates", fed.folder.ca_file, "--auth-supernode-private-key", "key"),
            *("--node-config", f'site="{fed.site("0")}"'),
            FLWR_HOME=str(tmp_path / "flwr"),
        )
        process, folder = fed.run("stock", *ALONE)
        process.ends_with(0)
        node.terminate()
        node.wait()
    assert digests(folder.results()) == digests(train(*ALONE).results)


def test_tls_is_off_only_where_both_sides_ask(tmp_path):
    with federation(tmp_path, ["0"]) as fed:
        client = fed.join("0", "--insecure")
        fed.serve("--insecure")
        assert "does not speak TLS" in check(fed).ends_with(2)
        fed.run("plain", *ALONE)[0].ends_with(0)
        assert "nothing is encrypted" in client.output
        assert "WITHOUT TLS" in fed.sarto("deploy", "status", "fed").ends_with(0)
