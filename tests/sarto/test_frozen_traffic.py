"""Frozen parameters stay out of messages, and reach the clients' models all the same."""

import numpy as np
import pytest
import torch
from torch import nn


def frozen_body(input_shape, outputs):
    body = nn.Linear(64, 200).requires_grad_(False)
    return nn.Sequential(nn.Flatten(), body, nn.ReLU(), nn.Linear(200, outputs))


def unseeded_body(input_shape, outputs):
    model = frozen_body(input_shape, outputs)
    model[1].weight.copy_(torch.tensor(np.random.default_rng().normal(size=(200, 64)) / 8))
    return model


@pytest.mark.parametrize("algorithm", ["fedavg", "cfl"])
@pytest.mark.slow
def test_only_what_trains_travels(algorithm, train):
    run = train(
        f"algorithm={algorithm}", "partition.clients=3", "baseline=false", model=frozen_body
    )
    head = 4 * (200 * 10 + 10)
    assert (
        run.results["traffic"]["up_bytes"] == run.results["traffic"]["down_bytes"] == 3 * 3 * head
    )
    assert run.model("0")[1].weight.equal(run.model("1")[1].weight)
    assert run.results["summary"]["final"]["accuracy"]["mean"] > 0.4


def test_a_frozen_parameter_that_no_seed_gives_is_sent(train):
    run = train("algorithm=fedavg", "partition.clients=3", "baseline=false", model=unseeded_body)
    assert run.results["traffic"]["down_bytes"] == 3 * 3 * 4 * (200 * 10 + 10 + 200 * 64)
    assert run.model("0")[1].weight.equal(run.model("1")[1].weight)
