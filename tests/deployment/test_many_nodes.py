"""Two hundred nodes on one SuperLink."""

import psutil
import pytest

from tests.deployment.federations import federation
from tests.processes import digests

SETTINGS = (
    *("partition=iid", "partition.clients=200", "algorithm=fedavg", "model=linear"),
    *("rounds=2", "eval_every=0", "baseline=false", "secure=true"),
)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_two_hundred_nodes_stay_online_and_get_the_local_engines_model(tmp_path, train):
    if psutil.virtual_memory().available < 14e9:
        pytest.skip("needs 14 GB of free memory")
    with federation(tmp_path, names := [*map(str, range(200))]) as fed:
        fed.serve()
        fed.join_all(names)
        process, folder = fed.run("run", *SETTINGS)
        process.ends_with(0)
        assert "is offline" not in fed.server.output
    assert digests(folder.results()) == digests(train(*SETTINGS).results)
