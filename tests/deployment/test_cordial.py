"""Cordial learning over gRPC, on tables that each site keeps, with a secret that the server lacks."""

import signal
from html import unescape

import numpy as np
import pytest
from safetensors.numpy import load_file

from client_app.study.report import write_privacy_report
from sarto_core.data.tables.keys import Secret
from tests.deployment.federations import federation
from tests.processes import digests
from tests.views import SETTINGS, saved, sides

pytestmark = pytest.mark.slow
RUN = *SETTINGS, "split.by=order", "rounds=3"
NEW = sides(30, seed=1)


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    with federation(tmp_path_factory.mktemp("cordial"), NEW) as fed:
        tables = sides()
        fed.tables = saved(tables | {"air": tables["air"][100:]}, fed.root / "tables")
        (secret := fed.root / "secret").write_text("known to the three sites only")
        for name, new in NEW.items():
            rows = saved({"today": new}, fed.root / f"new-{name}")
            fed.join(name, "--secret", secret, "--new-rows", rows, data=fed.tables / f"{name}.csv")
        fed.serve()
        fed.approve_everything()
        process, fed.folder_of_run = fed.run("run", *RUN)
        process.ends_with(0)
        yield fed


def test_one_site_can_hold_the_labels_for_all(fed, train, monkeypatch):
    secret = Secret.read(fed.root / "secret")
    monkeypatch.setattr("sarto_core.data.tables.source.Secret", lambda: secret)
    process, folder = fed.run("holder", *RUN, "algorithm.labels_at=air")
    process.ends_with(0)
    local = train(*RUN, "algorithm.labels_at=air", f"data.path={fed.tables}")
    assert digests(folder.results())["air"] == digests(local.results)["air"]
    assert local.table().federated.notna().tolist() == [True, False, False]
    assert "TRAINING ROW'S LABEL" in unescape(write_privacy_report(fed.site("air")).read_text())


def test_it_gives_the_models_and_live_predictions_of_a_local_run(fed, train, monkeypatch):
    secret = Secret.read(fed.root / "secret")
    monkeypatch.setattr("sarto_core.data.tables.source.Secret", lambda: secret)
    local = train(*RUN, f"data.path={fed.tables}")
    assert digests(fed.folder_of_run.results()) == digests(local.results)

    def predict():
        lines = fed.sarto("predict", "run", "--client", "air", "today.csv").ends_with(0)
        said, numbers = lines.split("prediction,low,high\n")
        return said, np.loadtxt(numbers.split(), delimiter=",")[:, 0]

    def locally(*peers):
        return local.predict("air", NEW["air"], peers={n: NEW[n] for n in peers})["prediction"]

    said, numbers = predict()
    assert "without" not in said
    np.testing.assert_allclose(numbers, locally("road", "sea"), atol=1e-5)
    fed.clients["road"].send_signal(signal.SIGINT)
    fed.await_online(["air", "sea"])
    said, numbers = predict()
    assert "Answering without road" in said
    np.testing.assert_allclose(numbers, locally("sea"), atol=1e-5)


def test_the_server_has_only_hashes_that_it_could_not_make(fed):
    held = load_file(fed.folder_of_run.path / "checkpoint.safetensors").values()
    hashes = {key for array in held if array.dtype == np.int64 for key in array.tolist()}
    key = [((True, "2024-01-01T05:00:00"),)]
    assert len(hashes) == 600
    assert Secret.read(fed.root / "secret").hashes(key)[0] in hashes
    assert Secret().hashes(key)[0] not in hashes
    assert "2024-" not in (fed.site("air") / "sent.jsonl").read_text()
