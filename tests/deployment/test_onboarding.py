"""A site joins a finished run over gRPC, while an earlier one is away."""

import json
import signal

import pytest

from tests.deployment.federations import federation
from tests.processes import digests, wait_until

pytestmark = pytest.mark.slow
SETTINGS = "algorithm=pefll", "partition.clients=3", "data.limit=600", "eval_every=0", "rounds=1"


@pytest.mark.exhaustive
def test_an_earlier_site_picks_up_its_offer_when_it_next_connects(tmp_path):
    with federation(tmp_path, "01") as fed:
        fed.join("0")
        away = fed.join("1")
        fed.serve()
        process, folder = fed.run("run", *SETTINGS, "partition=iid", "train.lr=0.001")
        process.ends_with(0)
        before = folder.results()
        away.send_signal(signal.SIGINT)
        away.wait(60)
        fed.await_online("0")
        fed.sarto("deploy", "add", "fed", "2").ends_with(0)
        fed.join("2", "--keep-scores")
        said = fed.sarto("onboard", "run", "train.lr=0.3").ends_with(0)
        assert "An offered model waits for 1." in said
        assert folder.results()["clients"]["1"] == before["clients"]["1"]
        assert not any(entry["header"].get("scores") for entry in fed.sent("2"))

        fed.join("1")
        wait_until(lambda: not list(fed.folder.path.glob("offers/*.json")), "the delivery", 600)
        after = folder.results()
        assert (after["status"], after["details"]["onboarding"]["pending"]) == ("finished", [])
        assert "1" in after["details"]["onboarding"]["batches"][1]["taken"]
        (held,) = fed.site("1").glob("runs/*/verdict.json")
        assert (
            json.loads(held.read_text())["verdict"]["digest"]
            == digests(after)["1"]
            != digests(before)["1"]
        )
        kinds = [entry["kind"] for entry in fed.sent("1")]
        assert "train" not in kinds[kinds.index("evaluate.final") :]
