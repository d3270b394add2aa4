"""A stored deployment folder serves, and its sites join with their stored kits and folders."""

import shutil
import sys
import tomllib

import pytest

from sarto_core.runs.folder import RunFolder
from tests.deployment.federations import federation
from tests.processes import ROOT
from tests.stored.archives import ARCHIVES, unpack

pytestmark = pytest.mark.slow
SITES = ("north", "south")
PRIVATE = ("privacy=dp_sgd", "privacy.epsilon=2", "data.schema=schema.yaml", "train.batch_size=16")
_ASK_FOR_RUNS = """
import grpc, pathlib, sys
trust = grpc.ssl_channel_credentials(pathlib.Path(sys.argv[2]).read_bytes())
grpc.secure_channel(sys.argv[1], trust).unary_unary("/flwr.proto.Control/ListRuns")(b"", timeout=60)
"""


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda archive: archive.name.split(".")[0])
def fed(request, tmp_path_factory):
    root = unpack(request.param, tmp_path_factory.mktemp("stored"))
    (root / "fed").chmod(0o775)  # as a copy may leave it
    with federation(root, None) as fed:
        address = f"127.0.0.1:{fed.port}"
        for site in SITES:
            fed.join(site, "--server", address, data=root / "tables" / f"{site}.csv")
        fed.serve("--listen", address)
        fed.await_online(SITES)
        yield fed


def test_only_the_folders_owner_can_use_the_control_port(fed):
    """Another user knows the address and the CA's certificate, and cannot read the token."""
    home = fed.folder.flower_home
    private = (fed.folder.path, home, home / "credentials.yaml")
    assert [path.stat().st_mode & 0o077 for path in private] == [0, 0, 0]
    address = tomllib.loads((home / "config.toml").read_text())["superlink"]["sarto"]["address"]
    stranger = ROOT / "tests" / "deployment" / "stranger.py"
    asked = fed.start(sys.executable, stranger, address, fed.folder.ca_file)
    assert asked.ends_with(0).split() == ["403"] * 9

    (other := fed.root / "other-home").mkdir()
    shutil.copy(home / "config.toml", other)
    refused = fed.start("flwr", "run", fed.folder.path / "app", FLWR_HOME=str(other))
    assert "Only the user who started" in refused.ends_with(1)


def test_a_stored_run_trains_further_at_its_sites(fed):
    folder = RunFolder(fed.root / "runs" / "deployed")
    before, logged = folder.results()["clients"], fed.sent("north")
    fed.sarto("resume", folder.path, "rounds=3", "engine.dir=fed").ends_with(0)
    assert [record["round"] for record in folder.history()] == [1, 2, 3]
    for site in SITES:
        assert folder.results()["clients"][site]["rows"] == before[site]["rows"]
    assert fed.sent("north")[: len(logged)] == logged


def test_the_sites_port_has_no_control_api(fed):
    asked = fed.start(
        sys.executable, "-c", _ASK_FOR_RUNS, f"127.0.0.1:{fed.port}", fed.folder.ca_file
    )
    assert "StatusCode.UNIMPLEMENTED" in asked.ends_with(1)


def test_a_sites_ledger_still_counts_what_it_spent(fed):
    earlier = RunFolder(fed.root / "runs" / "deployed-private")
    settings = ("data=table", "data.target=outcome", *PRIVATE, "rounds=2", f"init={earlier.path}")
    process, folder = fed.run("next", *settings)
    process.await_text("waits for `sarto approve`")
    fed.approve_everything()
    process.ends_with(0)
    for site in SITES:
        before = earlier.results()["clients"][site]["privacy"]["epsilon"]
        # Two equal Gaussian mechanisms cost about √2 times one.
        assert 1.3 * before < folder.results()["clients"][site]["privacy"]["epsilon"] < 1.6 * before
