"""The schema's means and deviations come from a sum, and not from what each client said."""

import numpy as np
import pandas as pd
import pytest

from sarto.flower import grid
from sarto_core.protocol.messages import ClientInfo, MessageType, read_header
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder


def test_they_are_those_of_the_pooled_rows_though_each_client_rounds_its_own(train, monkeypatch):
    random, sites, said, answer = np.random.default_rng(0), {}, {}, grid.answer
    for name, count in zip("abc", (40, 70, 90), strict=True):
        x, noise, y = random.normal(size=(3, count))
        columns = {"x": x, "large": 1e9 + noise, "flag": 1 * (x > 1), "same": 7, "y": 50 + 9 * y}
        sites[name] = pd.DataFrame(columns)

    def listen(message, context):
        reply, context = answer(message, context)
        if message.metadata.message_type == MessageType.REGISTER:
            info = read_header(reply.content, ClientInfo)
            said[info.name] = info.summary.description["target"]["moments"]
        return reply, context

    monkeypatch.setattr(grid, "answer", listen)
    run = train("data.target=y", "split.val=0", "split.test=0", "rounds=1", data=sites)
    schema, pooled = Federation.load(RunFolder(run.path)).data_schema, pd.concat(sites.values())
    assert said["a"]["std"] == float(f"{sites['a'].y.std(ddof=0):.3g}")
    assert (schema.target_mean, schema.target_std) == pytest.approx(
        (pooled.y.mean(), pooled.y.std(ddof=0)), rel=1e-12
    )
    for name, feature in schema.inputs.features.items():
        std = 1 if name in ("flag", "same") else pooled[name].std(ddof=0)
        assert (feature.mean, feature.std) == pytest.approx((pooled[name].mean(), std), rel=1e-6)
