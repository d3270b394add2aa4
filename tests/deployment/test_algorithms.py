"""Every algorithm in conf/algorithm/, over gRPC, on one federation that stays up."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.groups import choices
from tests.deployment.federations import await_round, federation
from tests.processes import digests
from tests.sarto.test_every_algorithm import settings

pytestmark = pytest.mark.slow
NAMES = ("0", "1", "2")
# The others need sites with the same rows: see test_cordial.py.
ON_DIGITS = [name for name in choices("algorithm") if not AlgorithmFile.named(name).aligned]


def unbroken(fed, algorithm):
    process, folder = fed.run(f"{algorithm}-unbroken", *settings(algorithm, 2))
    process.ends_with(0)
    return folder.results()


def resumed(fed, algorithm):
    process, folder = fed.run(f"{algorithm}-resumed", *settings(algorithm, 4))
    await_round(process, folder)
    process.send_signal(signal.SIGINT)
    assert "sarto resume" in process.ends_with(130)
    assert folder.results()["status"] == "interrupted"
    fed.sarto("resume", folder.path).ends_with(0)
    assert [record["round"] for record in folder.history()] == [1, 2, 3, 4]
    return folder.results()


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """Futures for the selected tests. A run mostly waits, so three share the federation at a time."""
    ways = {"test_it_equals_a_local_run": unbroken, "test_it_resumes_to_the_same_models": resumed}
    selected = [
        (ways[item.originalname], item.callspec.params["algorithm"])
        for item in request.session.items
        if item.module is request.module
    ]
    pool = ThreadPoolExecutor(3)
    with federation(tmp_path_factory.mktemp("algorithms"), NAMES) as fed:
        for name in NAMES:
            fed.join(name)
        fed.serve()
        fed.await_online(NAMES)
        yield {(way, algorithm): pool.submit(way, fed, algorithm) for way, algorithm in selected}
        pool.shutdown(cancel_futures=True)


def assert_same(deployed, local):
    assert list(deployed["clients"]) == list(NAMES)
    assert digests(deployed) == digests(local)
    for key in ("clients", "traffic", "details"):
        assert deployed[key] == local[key]


@pytest.mark.parametrize("algorithm", ON_DIGITS)
def test_it_equals_a_local_run(algorithm, outcomes, train):
    assert_same(outcomes[unbroken, algorithm].result(), train(*settings(algorithm, 2)).results)


@pytest.mark.parametrize("algorithm", ["dapa", "fjord"])
def test_it_resumes_to_the_same_models(algorithm, outcomes, train):
    assert_same(outcomes[resumed, algorithm].result(), train(*settings(algorithm, 4)).results)
