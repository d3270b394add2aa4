"""Clients, servers and networks that fail, as real processes over TLS."""

import json
import shutil
import signal

import pytest

from strategies.runtime.registry import ClientRegistry
from tests.deployment.federations import await_round, federation
from tests.processes import digests, wait_until

pytestmark = pytest.mark.slow
NAMES = ("0", "1", "2")
SMALL = ("partition.clients=4", "data.limit=400", "eval_every=0")
ENDLESS = (*SMALL, "rounds=100000", "train.schedule=constant")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with federation(tmp_path_factory.mktemp("faults"), NAMES) as fed:
        yield fed


@pytest.fixture
def fed(shared):
    """With its server and its three clients up, whatever the last test did to them."""
    for name in NAMES:
        if name not in shared.clients or shared.clients[name].poll() is not None:
            shared.join(name)
    if shared.server is None or shared.server.poll() is not None:
        shared.serve()
    shared.await_online(NAMES)
    return shared


def finish(fed, process, folder):
    """Stop an endless run, and let it end one round later."""
    process.terminate()
    process.ends_with(130)
    rounds = len(folder.history()) + 1
    fed.sarto("resume", folder.path, f"rounds={rounds}").ends_with(0)
    return rounds


def test_no_kill_changes_the_models(fed, train):
    settings = ("partition.clients=3", "data.limit=400", "rounds=14", "eval_every=5", "quorum=1")
    process, folder = fed.run("killed", *settings)

    await_round(process, folder)
    fed.server.descendant("flwr-serverapp").kill()
    assert "process died" in process.ends_with(1)

    process = fed.sarto("resume", folder.path)
    await_round(process, folder)
    process.stop()

    process = fed.sarto("resume", folder.path)
    await_round(process, folder)
    fed.server.descendant("sarto.flower.superlink").kill()
    assert "SuperLink stopped" in fed.server.ends_with(1)
    assert "sarto serve" in process.ends_with(1)

    fed.serve()
    process = fed.sarto("resume", folder.path)
    await_round(process, folder)
    fed.server.stop()
    process.ends_with(1)

    fed.serve()
    process = fed.sarto("resume", folder.path)
    await_round(process, folder)
    fed.clients["1"].stop()
    fed.join("1")
    process.ends_with(0)

    assert [record["round"] for record in folder.history()] == list(range(1, 15))
    assert digests(folder.results()) == digests(train(*settings).results)


def test_a_server_that_dies_while_a_run_is_submitted_is_named(fed):
    def submissions():
        return set(fed.folder.flower_home.glob("run*/run-config.toml"))

    before, superlink = submissions(), fed.server.descendant("sarto.flower.superlink")
    process, _ = fed.run("unsubmitted", *SMALL)
    wait_until(lambda: submissions() - before, "the submission", 60)
    superlink.kill()
    assert "The server stopped. Start it again: sarto serve" in process.ends_with(1)
    fed.server.ends_with(1)


@pytest.mark.exhaustive
def test_a_cut_network_heals(fed, train):
    if not fed.network.prefix or not shutil.which("nft"):
        pytest.skip("needs a network namespace and nft")
    settings = ("partition.clients=3", "data.limit=400", "rounds=4", "quorum=1")
    process, folder = fed.run("cut", *settings)
    await_round(process, folder)
    fed.network.call(
        "nft add table inet cut; "
        "nft add chain inet cut input '{ type filter hook input priority 0; }'; "
        f"nft add rule inet cut input tcp dport {fed.port} drop"
    )
    try:
        fed.await_online([])
        assert process.poll() is None
    finally:
        fed.network.call("nft delete table inet cut")
    process.ends_with(0)
    assert digests(folder.results()) == digests(train(*settings).results)


@pytest.mark.exhaustive
def test_clients_stop_return_and_arrive(fed, train, monkeypatch):
    process, folder = fed.run("come-and-go", *ENDLESS)
    await_round(process, folder)
    fed.clients["2"].terminate()
    await_round(process, folder, lambda record: record["dropped"] == {"2": "did not answer"})

    fed.sarto("deploy", "key", "own.key").ends_with(0)
    fed.sarto("deploy", "add", "fed", "3", "--public-key", "own.key.pub").ends_with(0)
    try:
        fed.clients["2"].ends_with(130)
        fed.join("2")
        fed.join("3", "--key", "own.key")
        await_round(
            process, folder, lambda r: r["clients"] == 4 and not r["dropped"] | r["declined"]
        )
        rounds = finish(fed, process, folder)
    finally:
        fed.sarto("deploy", "revoke", "fed", "3").ends_with(0)
    status = json.loads(fed.sarto("deploy", "status", "fed", "--json").ends_with(0))
    assert status["clients"] == {"0": "online", "1": "online", "2": "online", "3": "revoked"}

    # On one machine, with the same clients away in the same rounds, the models are the same: so
    # client 2 came back with its personal model, and client 3 began with a new one.
    away = {r["round"]: {*r["dropped"], *["3"] * (r["clients"] == 3)} for r in folder.history()}
    # In the round of its return, a client trains but has no keys to mask its update with.
    keyless = {r["round"]: r["declined"] for r in folder.history()}
    address = ClientRegistry.address

    def without_those_away(roster, kind, payloads, *rest, **request):
        here = {n: payload for n, payload in payloads.items() if n not in away[request["round"]]}
        for name in keyless[request["round"]] if kind == "train" else ():
            rest[1][name]["idle"] = True
        return address(roster, kind, here, *rest, **request)

    monkeypatch.setattr(ClientRegistry, "address", without_those_away)
    assert digests(folder.results()) == digests(train(*ENDLESS, f"rounds={rounds}").results)
    assert "unknown or revoked" in fed.clients["3"].ends_with(2)


@pytest.mark.exhaustive
def test_a_straggler_and_a_dead_client_hold_nobody_up(fed):
    process, folder = fed.run("straggler", *ENDLESS, "deadline=10", "quorum=0.3")
    await_round(process, folder)
    fed.clients["1"].send_signal(signal.SIGSTOP)
    try:
        await_round(process, folder, lambda record: "1" in record["dropped"])
    finally:
        fed.clients["1"].send_signal(signal.SIGCONT)
    await_round(process, folder, lambda record: not record["dropped"])
    process.terminate()
    process.ends_with(130)

    process = fed.sarto("resume", folder.path, "deadline=null", "quorum=0.5", "engine.wait=0")
    await_round(process, folder)
    fed.clients["1"].stop()
    await_round(process, folder, lambda record: "1" in record["dropped"])
    fed.clients["2"].terminate()
    assert "1 of 3 clients answered, and quorum=0.5 needs 2" in process.ends_with(1)
    wait_until(lambda: fed.clients["2"].poll() is not None, "the client to stop")
