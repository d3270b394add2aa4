"""Sites in network namespaces of their own, behind links that are slow, lose packets and are cut."""

import time

import numpy as np
import pandas as pd
import pytest

from tests.deployment import bad_links
from tests.deployment.bad_links import BadLink
from tests.deployment.federations import await_round, federation
from tests.processes import assert_same_scores, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]


@pytest.fixture(autouse=True)
def tun_devices():
    if not bad_links.are_possible():
        pytest.skip("needs network namespaces and TUN devices")


def test_a_minute_without_a_link_changes_no_score(tmp_path, train):
    random, names = np.random.default_rng(0), ("north", "south", "west")
    (data := tmp_path / "data").mkdir()
    with federation(tmp_path, names) as fed:
        fed.serve("--listen", "0.0.0.0")
        links = [BadLink(fed, number) for number in range(3)]
        for link, name in zip(links, names, strict=True):
            x = random.normal(size=150)
            rows = pd.DataFrame({"x": x, "y": x > random.normal(size=150)})
            rows.to_csv(data / f"{name}.csv", index=False)
            link.join(name, "data.target=y", data=data / f"{name}.csv")
        fed.await_online(names)
        settings = "data=table", "data.target=y", "rounds=3"
        process, folder = fed.run("run", *settings, "engine.wait=60")
        await_round(process, folder)
        links[0].order("cut")
        time.sleep(60)
        assert "north" not in fed.online()
        links[0].order("mend")
        process.ends_with(0)
    assert folder.results()["secure"]
    assert not any(record["dropped"] or record["declined"] for record in folder.history())
    assert_same_scores(folder.results(), train(*settings, f"data.path={data}").results)


def test_a_large_model_goes_on_from_the_piece_at_which_it_was_cut(tmp_path):
    size = 4 * (64 * 2200 + 2200 * 2200 + 2200 * 10)
    with federation(tmp_path, "0") as fed:
        fed.serve("--listen", "0.0.0.0")
        link = BadLink(fed, 0, ms=20, loss=0, mbit=20)
        site = link.join("0")
        settings = "algorithm=fedavg", "partition.clients=1", "data.limit=100", "rounds=1"
        large = "model.hidden=2200,2200", "baseline=false", "eval_every=0", "train.steps=1"
        process, folder = fed.run("run", *settings, *large, "train.lr=1e-3")
        for cuts, way in enumerate((0, 1), 1):
            wait_until(lambda way=way: link.order("count")[way] > 0.6 * size, "most of the model")
            link.order("cut")
            wait_until(
                lambda cuts=cuts: site.output.count("was lost") == cuts, "the site to notice"
            )
            link.order("mend")
        await_round(process, folder)
        up = link.order("count")[1]
        process.ends_with(0)
        down = link.order("count")[0]
    # Starting afresh would take 1.6 times the size. The final model comes down once more.
    assert size < up < 1.4 * size
    assert 2 * size < down < 2.45 * size
    assert [entry["kind"] for entry in fed.sent("0")].count("train") == 1
