"""A deployment with nothing set: the four commands, and all that reaches its server."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

import sarto
from sarto_core.bundle import Bundle
from tests.deployment.federations import federation
from tests.processes import assert_same_scores, command

pytestmark = pytest.mark.slow
SIZES = {"east": 150, "north": 200, "tiny": 7, "west": 120}
LARGE = ["east", "north", "west"]
TABLE = ("data=table", "data.target=y")


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("defaults"), np.random.default_rng(0)
    with federation(root, SIZES) as fed:
        for name, size in SIZES.items():
            age, ward = random.normal(60, 9, size).round(1), random.choice(["a", "b", "c"], size)
            ill = random.random(size) < 1 / (1 + np.exp((60 - age) / 6))
            (folder := root / ("large" if name in LARGE else "small")).mkdir(exist_ok=True)
            file = folder / f"{name}.csv"
            pd.DataFrame({"age": age, "ward": ward, "y": ill * 1}).to_csv(file, index=False)
            tapped = sys.executable, Path(__file__).with_name("tapped.py"), root / f"{name}.wire"
            fed.join(name, "data.target=y", data=file, program=tapped)
        fed.serve()
        fed.await_online(SIZES)
        yield fed


@pytest.fixture(scope="module")
def results(fed):
    process, folder = fed.run("default", *TABLE, "rounds=2")
    process.ends_with(0)
    return folder.results()


def reached_the_server(fed, name):
    with (fed.root / f"{name}.wire").open("rb") as file:
        while file.peek(1):
            kind, header, payload = pickle.load(file)
            yield kind, header, Bundle.from_bytes(payload).tensors if payload else {}


@pytest.mark.parametrize("name", LARGE)
def test_no_update_or_column_statistic_can_be_told_from_noise(fed, results, name):
    by_kind = {}
    for kind, header, tensors in reached_the_server(fed, name):
        assert tensors.keys() <= {"masked"}
        by_kind.setdefault(kind, []).extend(tensors.get("masked", {}).values())
        if kind == "query.register":
            columns = json.loads(header["json"])["summary"]["description"]["columns"]
            assert columns["age"] == {"kind": "number", "moments": {}}
            assert len(set(columns["ward"]["categories"].values())) == 1
    for kind in ("query.statistics", "train"):
        words = np.concatenate([vector.ravel() for vector in by_kind[kind]])
        assert len(np.unique(words)) == len(words) > 100
        # A small number in fixed point would have a top half-byte of 0 or 15.
        for shift in (0, 28, 60):
            counts = np.bincount((words >> np.uint64(shift)).astype(int) & 15, minlength=16)
            assert chisquare(counts).pvalue > 1e-8


def test_their_sums_are_right(fed, results, train):
    local = train(*TABLE, f"data.path={fed.root}/large", "rounds=2")
    assert results["secure"]
    assert results["algorithm"] == "stack"
    schemas = (
        json.loads((path / "federation.json").read_text())["encoding"]["inputs"]["features"]["age"]
        for path in (fed.root / "default", local.path)
    )
    masked, plain = ((age["mean"], age["std"]) for age in schemas)
    assert masked == pytest.approx(plain, rel=1e-12)
    large = {"clients": {name: results["clients"][name] for name in LARGE}}
    assert_same_scores(large, local.results)


def test_a_site_too_small_to_send_gets_a_model(fed, results):
    for kind, header, tensors in reached_the_server(fed, "tiny"):
        assert not tensors
        assert kind == "query.hello" or "." not in header["json"].replace('"max_width":1.0', "")
    assert results["clients"]["tiny"]["rows"] == {"train": 0, "val": 0, "test": 0}
    ages = pd.DataFrame({"age": [40, 80], "ward": "a"})
    young, old = sarto.load(fed.site("tiny")).predict(None, ages).p_1
    assert young < 0.4 < 0.6 < old


def test_the_officers_page_says_what_was_masked_and_with_whom(fed, results):
    command("report", fed.site("west"))
    page = (fed.site("west") / "privacy.html").read_text()
    assert "15 held a masked update, and 0 an update without a mask" in page
    fingerprint = fed.clients["north"].output.partition("--peers: ")[2].split()[0]
    assert len(fingerprint) == 32 and fingerprint in page


def test_another_study_waits_and_the_operator_sees_for_whom(fed, results):
    process, folder = fed.run("single", *TABLE, "algorithm=dapa", "model=mlp", "rounds=2")
    process.await_text("Each of east, north, tiny, west waits for `sarto approve`")
    status = json.loads(command("deploy", "status", fed.folder.path, "--json"))
    assert "dapa would show its update unmasked" in status["waiting"]["north"]
    for name in SIZES:
        command("approve", "--dir", fed.site(name), "--no" if name == "east" else "--yes")
    assert "east has declined the study" in process.ends_with(0)
    assert list(folder.results()["clients"]) == ["north", "tiny", "west"]
    assert not folder.results()["secure"]
    assert list(fed.folder.waiting()) == ["east"]

    said = fed.run("unapproved", *TABLE, "seed=1", "engine.wait=0")[0].ends_with(2)
    assert "seed" in said and "sarto approve --dir" in said
