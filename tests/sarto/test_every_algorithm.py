"""What holds for each file in conf/algorithm/."""

import numpy as np
import pandas as pd
import pytest

import sarto
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.groups import choices
from tests.processes import ROOT
from tests.toys import NETWORK_ALGORITHMS, slowly, stopped_in_round

# Privacy noise comes from the operating system, so no two runs with it are equal. And only a
# simulation deals tiers unasked.
_REPEATABLE = {"epsilon": "null", "tiers": "[1,1,1,1,1]"}


def settings(algorithm, rounds):
    defaults = AlgorithmFile.named(algorithm).defaults
    same = [f"algorithm.{key}={value}" for key, value in _REPEATABLE.items() if key in defaults]
    small = "partition.clients=3", "data.limit=300", "eval_every=2", "model.hidden=20"
    if AlgorithmFile.named(algorithm).aligned:
        same += "data=cordial_linear", "model=mlp", "algorithm.variant=deep", "train.steps=5"
    return f"algorithm={algorithm}", f"rounds={rounds}", *small, *same


@pytest.mark.parametrize(
    "algorithm", ["ditto", *slowly(*(n for n in NETWORK_ALGORITHMS if n != "ditto"))]
)
def test_a_run_that_is_stopped_in_mid_round_resumes_to_the_same_results(algorithm, train, tmp_path):
    sampled = *settings(algorithm, 5), "partition.clients=5"
    if "clients_per_round" not in AlgorithmFile.named(algorithm).refuses:
        sampled += ("clients_per_round=3",)
    unbroken = train(*sampled).results
    with stopped_in_round(4):
        train(*sampled, out=tmp_path / "stopped")
    resumed = sarto.resume(tmp_path / "stopped", progress=False).results
    for key in "clients", "traffic", "details":
        assert resumed[key] == unbroken[key]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", NETWORK_ALGORITHMS)
def test_it_learns_a_table_with_a_hostile_client_and_a_run_can_start_from_it(algorithm, train):
    if "attack" in AlgorithmFile.named(algorithm).refuses:
        pytest.skip("it sends nothing that an attack could change")
    random, sites = np.random.default_rng(0), {}
    for name in "abcde":
        x = random.normal(size=(200, 2))
        sites[name] = pd.DataFrame(x, columns=["u", "v"]).assign(y=x.sum(axis=1) > 0)
    table = f"algorithm={algorithm}", "data.target=y", "model=mlp", "model.hidden=40"
    first = train(*table, "attack=alie", "rounds=4", data=sites)
    assert first.results["summary"]["federated"]["accuracy"]["mean"] > 0.85
    later = train(f"init={first.path}", "rounds=1", "train.lr=1e-6", "baseline=false", data=sites)
    assert later.results["summary"]["federated"]["accuracy"]["mean"] > 0.85


@pytest.mark.parametrize("algorithm", choices("algorithm"))
def test_it_has_a_page_that_names_each_of_its_settings(algorithm):
    page = (ROOT / "docs" / "algorithms" / f"{algorithm}.md").read_text()
    for key in AlgorithmFile.named(algorithm).defaults.keys() - {"last_pass"}:
        assert f"`{key}`" in page
    assert f"({algorithm}.md)" in (ROOT / "docs" / "algorithms" / "README.md").read_text()
