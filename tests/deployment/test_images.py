"""Sites that hold folders of images, over gRPC."""

import numpy as np
import pytest
from PIL import Image

import sarto
from tests.deployment.federations import federation
from tests.processes import assert_same_scores, digests

pytestmark = pytest.mark.slow
HELD = {"north": ("cat", "dog"), "south": ("dog", "fox")}


@pytest.mark.exhaustive
def test_sites_with_different_classes_get_the_models_of_a_local_run(tmp_path, train):
    random, scans = np.random.default_rng(0), tmp_path / "scans"
    for site, classes in HELD.items():
        for number in range(120):
            (folder := scans / site / classes[number % 2]).mkdir(parents=True, exist_ok=True)
            pixels = random.integers(256, size=(9, 7, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / f"patient{number}.png")
    settings = ("data=images", "data.size=4", "model=linear", "rounds=2")
    local = train(*settings, f"data.path={scans}")
    with federation(tmp_path, HELD) as fed:
        for site in HELD:
            fed.join(site, "data=images", "--allow-unmasked", "ditto", data=scans / site)
        fed.serve()
        fed.await_online(HELD)
        process, folder = fed.run("deployed", *settings)
        process.ends_with(0)
        assert digests(folder.results()) == digests(local.results)
        assert_same_scores(folder.results(), local.results)
        at_site = sarto.load(fed.site("south")).predict(None, scans / "south")
        assert at_site.equals(local.predict("south", scans / "south"))

        (scans / "south" / "fox" / "patient1.png").write_bytes(b"")
        said = fed.run("broken", *settings)[0].ends_with(2)
        assert "own log" in said and "patient1" not in said + str(fed.sent("south"))
        assert "patient1.png" in fed.clients["south"].output
