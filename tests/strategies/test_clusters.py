"""CFL and IFCA."""

import numpy as np
import pytest
import torch

from sarto_core.bundle import digest
from strategies.clustering import folded_update
from tests.toys import Toy, blobs, classes, groups_of, planted, schema, small_net


def four_classes(clients, *overrides):
    overrides = "train.lr=0.2", "train.batch_size=30", *overrides
    return Toy(clients, small_net(classes=4), *overrides, encoding=schema(4, 4))


@pytest.mark.slow
@pytest.mark.parametrize("method", [["algorithm=cfl"], ["algorithm=ifca", "algorithm.k=4"]])
def test_four_planted_groups_are_found_by_name_whatever_the_order_of_replies(method):
    forward, backward = (
        four_classes(planted(4), *method).play(8, deliver=order)
        for order in (list, lambda replies: replies[::-1])
    )
    assert sorted(forward.strategy.details()["clusters"]) == groups_of(12, 4)
    assert forward.strategy.details() == backward.strategy.details()
    assert (
        digest(forward.model_of("1"))
        == digest(backward.model_of("5"))
        != digest(forward.model_of("2"))
    )


@pytest.mark.parametrize("method", ["algorithm=cfl", "algorithm=ifca"])
def test_groups_are_found_from_a_sample_of_clients(method):
    toy = four_classes(planted(2, each=5), method, "clients_per_round=4").play(16)
    assert sorted(toy.strategy.details()["clusters"]) == groups_of(10, 2)


@pytest.mark.slow
def test_cfl_keeps_like_clients_together():
    toy = four_classes({str(n): blobs(90, n, classes=4) for n in range(12)}, "algorithm=cfl").play(
        25
    )
    assert len(toy.strategy.details()["clusters"]) == 1


def test_ifca_with_one_model_is_fedavg():
    ifca = classes("algorithm=ifca", "algorithm.k=1").play(3)
    fedavg = classes("algorithm=fedavg").play(3).shared
    torch.testing.assert_close(ifca.model_of("a"), fedavg, atol=1e-6, rtol=0)


def test_ifca_drops_a_reply_for_a_model_that_does_not_exist():
    def rename(name, result, reply):
        reply.tensors = {"model 7": reply.tensors["model 0"]} if name == "a" else reply.tensors
        return result, reply

    assert list(classes("algorithm=ifca").play(tamper=rename).strategy.record.dropped) == ["a"]


def test_a_folded_update_keeps_its_cosines():
    random, base = torch.Generator().manual_seed(0), {"w": torch.zeros(300_000)}
    a, b = (torch.randn(300_000, generator=random) + 1 for _ in range(2))
    x, y = (folded_update({"w": update}, base, ["w"]).numpy() for update in (a, b))
    assert len(x) < 20_000
    assert x @ y / np.linalg.norm(x) / np.linalg.norm(y) == pytest.approx(0.5, abs=0.03)
