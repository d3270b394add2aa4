"""Devices that come and go, as real processes: the page of progress, buffers and late models."""

import signal

import pytest

import sarto
from tests.deployment.federations import await_round, federation
from tests.processes import digests, wait_until
from tests.sarto.test_progress import read

pytestmark = pytest.mark.slow
SMALL = "partition.clients=4", "data.limit=600", "algorithm=ditto"
ENDLESS = *SMALL, "rounds=100000", "train.schedule=constant"


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    with federation(tmp_path_factory.mktemp("devices"), "0123") as fed:
        for name in "012":
            fed.join(name)
        fed.serve()
        fed.await_online("012")
        yield fed


def shows(folder, text):
    page = folder.path / "report.html"
    wait_until(lambda: page.exists() and text in read(page.read_text())[0], text)


def test_a_buffer_goes_on_without_a_stalled_device_and_one_that_left_gets_its_model_later(fed):
    buffered = "server.buffer=2", "compression=quantize", "secure=false", "engine.wait=0"
    process, folder = fed.run("run", *ENDLESS, *buffered)
    await_round(process, folder)
    shows(folder, "3 offline 0 online 1 online 2 online")

    fed.clients["2"].send_signal(signal.SIGSTOP)
    try:
        fed.join("3", "--max-width", "0.5")
        shows(folder, "3 refused algorithm=ditto trains the whole model")
        before = len(folder.history())
        wait_until(lambda: len(folder.history()) > before + 5, "rounds without the stalled device")
    finally:
        fed.clients["2"].send_signal(signal.SIGCONT)
    trained = len(fed.sent("2"))
    wait_until(lambda: len(fed.sent("2")) > trained + 4, "the device to be asked again")
    for ended in (process, fed.clients["2"], fed.clients["3"]):
        ended.terminate()
        ended.ends_with(130)

    said = fed.sarto("resume", folder.path, f"rounds={len(folder.history()) + 1}").ends_with(0)
    before, history = folder.results(), folder.history()
    assert "The final model waits for 2" in said
    assert list(before["clients"]) == ["0", "1"]
    assert not list(fed.site("2").glob("runs/*/model.safetensors"))

    asked = len(fed.sent("0"))
    fed.join("2")
    wait_until(lambda: not list(fed.folder.path.glob("offers/*.json")), "the delivery", 600)
    after = folder.results()
    assert (after["status"], after["skipped"], after["details"]) == ("finished", {}, {})
    assert after["clients"] == before["clients"] | {"2": after["clients"]["2"]}
    assert (folder.history(), len(fed.sent("0"))) == (history, asked)
    assert digests(sarto.load(fed.site("2")).results) == {"2": digests(after)["2"]}
    assert "What left the clients" in (folder.path / "report.html").read_text()


@pytest.mark.exhaustive
def test_the_page_names_a_device_that_holds_a_round_up(fed):
    process, folder = fed.run("late", *ENDLESS, "engine.wait=0")
    await_round(process, folder)
    fed.clients["1"].send_signal(signal.SIGSTOP)
    try:
        shows(folder, "Why 1 late")
    finally:
        fed.clients["1"].send_signal(signal.SIGCONT)
    shows(folder, "1 online 2 online")
    process.terminate()
    process.ends_with(130)
