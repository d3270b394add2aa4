"""FedSelect and FedWeIT."""

import numpy as np
import pandas as pd
import pytest
import torch

from sarto_core.bundle import Bundle
from sarto_core.methods.fedweit import spread, thinned
from tests.toys import THREE, Toy, blobs, classes, one_weight, quadratic, sent_by, small_net, value


def test_fedselect_averages_each_entry_over_those_who_share_it():
    start = small_net()[1].bias.detach()

    def reply_with(name, result, reply):
        number, personal = {"a": (1, [0, 1, 0, 1]), "b": (5, [0, 0, 1, 1])}[name]
        sharing = reply.tensors["sharing"]["1.bias"] = torch.tensor(personal * 2) == 0
        reply.tensors["common"]["1.bias"] = torch.where(sharing, number, start)
        return result, reply

    toy = classes("algorithm=fedselect", clients={"a": blobs(1), "b": blobs(3)})
    merged = toy.play(tamper=reply_with).strategy.state.tensors["common"]["1.bias"]
    assert merged[:4].tolist() == pytest.approx([4, 5, 1, small_net()[1].bias[3].item()])


def test_the_entries_that_moved_most_become_personal_up_to_the_limit_and_never_leave():
    toy, start = classes("algorithm=fedselect", "algorithm.every=1"), small_net()[1].weight.detach()
    sent, state = sent_by(toy)["a"].tensors["common"]["1.weight"], toy.states["a"].tensors
    personal, moved = state["personal"]["1.weight"], (state["own"]["1.weight"] - start).abs()
    assert personal.sum() == 8
    assert moved[personal].min() > moved[~personal].max()
    assert torch.equal(sent[personal], start[personal])
    assert torch.equal(toy.model_of("a")["1.weight"][personal], state["own"]["1.weight"][personal])
    assert toy.play(9).states["a"].tensors["personal"]["1.weight"].sum() == 25  # 80% of 32


def test_fedselect_with_nothing_personal_is_fedavg():
    personal = classes("algorithm=fedselect", "algorithm.most=0").play(4).model_of("a")
    torch.testing.assert_close(personal, classes("algorithm=fedavg").play(4).shared)


def test_fedweit_steps_the_base_the_mask_the_part_and_the_attention(device):
    # ½(θ − 1)², B = 2, m = 3, and another's part of 0.5. The gradient is g = 2·sigmoid(3) − 1.
    toy = Toy({"a": quadratic(1)}, one_weight(), "algorithm=fedweit", "train.lr=0.1", device=device)
    toy.strategy.state = Bundle(
        {
            "base": {"1.weight": torch.tensor([[2.0]])},
            "source 0": thinned({"1.weight": torch.tensor([[0.5]])}, 1),
        },
        {"seats": {"other": 0}, "sources": {}},
    )
    s = 1 / (1 + np.exp(-3))
    step = 0.1 * (2 * s - 1)
    base, mask = 2 - step * s, 3 - step * 2 * s * (1 - s)
    expected = base / (1 + np.exp(-mask)) - step + (-step * 0.5) * 0.5
    assert value(toy.play().model_of("a")) == pytest.approx(expected)


def test_a_fedweit_part_is_sparse_and_goes_to_a_few_others():
    toy = classes("algorithm=fedweit", "algorithm.sources=1", "algorithm.density=0.25")
    assert len(sent_by(toy, 2)["a"].tensors["sparse"]["1.weight values"]) == 8
    for slot, sent in enumerate(toy.strategy.deliver(list(THREE)).values()):
        assert len(sent.tensors) == 2
        assert f"source {slot}" not in sent.tensors


def test_a_sparse_part_keeps_the_largest_entries_and_survives_hostile_places():
    dense = torch.tensor([[1.0, -4], [3, 2]])
    sparse = thinned({"w": dense}, 0.5)
    assert spread(sparse, "w", dense).tolist() == [[0, -4], [3, 0]]
    sparse["w places"] = torch.tensor([-7, 99], dtype=torch.int32)
    assert spread(sparse, "w", dense).tolist() == [[-4, 0], [0, 3]]


@pytest.mark.slow
def test_fedweit_learns_a_numeric_target(train):
    x = np.random.default_rng(0).normal(size=(4, 120, 3))
    sites = {
        str(n): pd.DataFrame(inputs, columns=list("uvw")).assign(y=inputs.sum(axis=1))
        for n, inputs in enumerate(x)
    }
    run = train("algorithm=fedweit", "data.target=y", "model=mlp", "rounds=10", data=sites)
    assert not any(record["declined"] for record in run.history)
    assert run.results["summary"]["federated"]["rmse"]["mean"] < 0.5  # of a spread of 1.7
