"""FedPer and FedRep, and how a model's head is found."""

import pytest
import torch
from torch import nn

from sarto_core.bundle import digest
from sarto_core.errors import UserError
from sarto_core.models.parts import head_tensors, mark_head, with_features
from tests.toys import classes, sent_by, small_net


class HeadFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.out, self.scale = nn.Linear(5, 3), nn.LayerNorm(3)
        self.inner, self.unused = nn.Linear(4, 5), nn.Linear(2, 2)

    def forward(self, x):
        return self.scale(self.out(self.inner(x)))


def test_the_head_is_the_last_map_that_runs_and_all_after_it():
    mark_head(model := HeadFirst(), torch.ones(2, 4), None)
    assert head_tensors(model) == {"out.weight", "out.bias", "scale.weight", "scale.bias"}
    assert with_features(model, torch.ones(2, 4))[1].shape == (2, 5)
    assert model.training


def test_a_convolution_can_be_the_head():
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.Conv2d(2, 3, 1, bias=False), nn.Flatten())
    mark_head(model, torch.ones(2, 1, 1, 1), None)
    assert head_tensors(model) == {"1.weight"}


def test_a_user_names_where_the_head_begins(train):
    overrides = "algorithm=fedper", "model.hidden=[7,5]", "partition.clients=2", "rounds=1"
    assert train(*overrides).results["traffic"]["up_bytes"] == 2 * 4 * (65 * 7 + 8 * 5)
    assert train(*overrides, "model.head=fc2").results["traffic"]["up_bytes"] == 2 * 4 * 65 * 7
    with pytest.raises(UserError, match=r"model.head=fc3 is not a layer.*Did you mean fc"):
        train(*overrides, "model.head=fc3")


def test_a_model_with_no_body_is_refused(train):
    with pytest.raises(UserError, match=r"all that trains here is the head.*model=mlp"):
        train("algorithm=fedrep", "model=linear")


@pytest.mark.parametrize("algorithm", ["fedper", "fedrep"])
def test_no_head_is_in_any_message(algorithm, device):
    toy = classes(f"algorithm={algorithm}", device=device)
    for bundle in (
        *sent_by(toy, 2).values(),
        *toy.strategy.deliver(["a"]).values(),
        toy.strategy.state,
    ):
        assert [list(group) for group in bundle.tensors.values()] == [["1.weight", "1.bias"]]
    a, b = toy.model_of("a"), toy.model_of("b")
    assert torch.equal(a["1.weight"], b["1.weight"])
    assert not torch.equal(a["3.weight"], b["3.weight"])


def test_fedper_with_one_client_is_fedavg():
    one = {"clients": {"a": classes().held["a"]}}
    fedper, fedavg = (classes(f"algorithm={name}", **one).play(3) for name in ("fedper", "fedavg"))
    torch.testing.assert_close(fedper.model_of("a"), fedavg.shared)


def test_each_of_fedreps_phases_leaves_the_other_part_bit_identical(device):
    overrides = "algorithm=fedrep", "train.momentum=0.9", "train.weight_decay=0.1"
    toy = classes(*overrides, "algorithm.head_epochs=3", model=small_net(), device=device)
    client, phases = toy.clients["a"], []
    work = toy.solver("a").train(toy.strategy.deliver(["a"])["a"], toy.states["a"])
    trained = None
    for _ in range(2):
        phase = work.send(trained)
        trained = client.run(phase, 1, 1)
        moved = {
            n[0]
            for n, t in trained.weights.items()
            if digest({n: t}) != digest({n: phase.start[n]})
        }
        phases.append((moved, trained.steps))
    assert phases == [({"3"}, 9), ({"1"}, 3)]
