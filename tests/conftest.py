import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import sarto

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# The tensors here are tiny, and threads that wait for each other are slow on a busy machine.
torch.set_num_threads(1)

# A file stays with one worker, so a long one that began late would leave the others idle.
LONGEST_FIRST = (
    "tests/deployment/test_connections.py",
    "tests/deployment/test_faults.py",
    "tests/sarto/test_cluster.py",
    "tests/deployment/",
    "tests/sarto/",
    "tests/test_",
    "tests/strategies/",
    "",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*map(item.nodeid.startswith, LONGEST_FIRST)].index(True))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SARTO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets."""
    if not os.environ.get("SARTO_TEST_DATA"):
        pytest.skip("SARTO_TEST_DATA does not name a folder of public data sets")
    return Path(os.environ["SARTO_TEST_DATA"]).absolute()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return request.param


@pytest.fixture
def train(tmp_path):
    """Runs a federation in this process, in a folder of its own, and returns the `Run`."""
    made = []

    def run(*overrides, **values):
        made.append(tmp_path / f"run{len(made)}")
        quick = ("engine.workers=1", "threads=1", "device=cpu", "rounds=3", f"out={made[-1]}")
        return sarto.run(*quick, *overrides, progress=False, **values)

    return run
