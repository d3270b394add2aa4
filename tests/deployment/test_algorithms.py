"""Every algorithm in conf/algorithm/, over gRPC, on one federation that stays up."""

import signal

import pytest

from sarto_core.config.algorithms import AlgorithmFile
from tests.deployment.federations import await_round, federation, finished
from tests.processes import digests
from tests.sarto.test_every_algorithm import settings
from tests.toys import NETWORK_ALGORITHMS

pytestmark = pytest.mark.slow
NAMES = ("0", "1", "2")
# The others need sites with the same rows: see test_cordial.py. Real sites cannot be pooled.
ON_DIGITS = [n for n in NETWORK_ALGORITHMS if n != "pooled" and not AlgorithmFile.named(n).aligned]


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    with federation(tmp_path_factory.mktemp("algorithms"), NAMES) as fed:
        for name in NAMES:
            fed.join(name)
        fed.serve()
        fed.await_online(NAMES)
        yield fed


@pytest.fixture(scope="module")
def started(request, fed):
    """The selected algorithms' runs. A run mostly waits, so two share the federation at a time."""
    selected = [
        item.callspec.params["algorithm"]
        for item in request.session.items
        if item.module is request.module and "started" in item.fixturenames
    ]
    found = {}
    for half in filter(None, (selected[::2], selected[1::2])):
        process, folders = fed.run_in_turn({name: settings(name, 2) for name in half})
        found |= {name: (process, folder) for name, folder in folders.items()}
    return found


def local_run(train, algorithm, rounds):
    secure = bool(AlgorithmFile.named(algorithm).summed)
    return train(*settings(algorithm, rounds), secure=secure).results


def assert_same(deployed, local):
    assert list(deployed["clients"]) == list(NAMES)
    assert digests(deployed) == digests(local)
    assert deployed["traffic"]["up_bytes"] == local["traffic"]["up_bytes"]
    for key in ("clients", "secure", "details"):
        assert deployed[key] == local[key]


@pytest.mark.parametrize("algorithm", ON_DIGITS)
@pytest.mark.exhaustive
def test_it_equals_a_local_run(algorithm, started, train):
    assert_same(finished(*started[algorithm]), local_run(train, algorithm, 2))


@pytest.mark.parametrize("algorithm", ["dapa", "fjord"])
@pytest.mark.exhaustive
def test_it_resumes_to_the_same_models(algorithm, fed, train):
    process, folder = fed.run(f"{algorithm}-resumed", *settings(algorithm, 4))
    await_round(process, folder)
    process.send_signal(signal.SIGINT)
    assert "sarto resume" in process.ends_with(130)
    assert folder.results()["status"] == "interrupted"
    fed.sarto("resume", folder.path).ends_with(0)
    assert [record["round"] for record in folder.history()] == [1, 2, 3, 4]
    assert_same(folder.results(), local_run(train, algorithm, 4))
