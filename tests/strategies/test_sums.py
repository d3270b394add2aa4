"""A `Sum`, from each client's term to the total, against values worked out by hand."""

import numpy as np
import pytest
import torch

from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.groups import choices
from sarto_core.protocol.sums import weigh
from strategies.base import Sum, Total
from tests.toys import Toy, classes, one_weight, quadratic


def total_of(replies, sent, *overrides):
    """Of clients with 1, 3 and 4 rows."""
    clients = {name: quadratic(0, count=n) for name, n in zip("abc", (1, 3, 4), strict=True)}
    strategy = Toy(clients, one_weight(), *overrides).strategy
    total = Total(strategy._aggregation)
    for name, reply in zip(clients, replies, strict=True):
        weights = dict.fromkeys(reply, strategy.weight(name))
        total.add(name, weigh(reply, sent, weights, ()), weights, replies[0], sent)
    return total


def test_a_client_sends_its_update_times_its_weight():
    sent = {"g": {"w": torch.tensor([1.0, 2.0]), "still": torch.ones(9)}}
    reply = {"g": {"w": torch.tensor([1.5, 1.0]), "still": torch.ones(9)}, "h": {"n": np.array(2)}}
    terms = weigh(reply, sent, {"g": 4, "h": 3}, frozen=["still"]).tensors
    assert {g: {n: t.tolist() for n, t in terms[g].items()} for g in terms} == {
        "g": {"w": [2.0, -4.0]},
        "h": {"n": 6},
    }


def test_a_finite_reply_gives_a_finite_term_and_an_infinite_one_does_not():
    terms = weigh({"g": {"w": torch.tensor([3e38, torch.inf])}}, {}, {"g": 10}, ()).tensors
    assert np.isfinite(terms["g"]["w"]).tolist() == [True, False]


@pytest.mark.parametrize("sent", [{}, {"g": {"w": torch.tensor(100.0)}}])
def test_the_total_is_the_same_whether_or_not_updates_travel(sent):
    replies = [{"g": {"w": torch.tensor(x)}} for x in (8.0, 0.0, 2.0)]
    total = total_of(replies, sent)
    assert (total.sum("g")["w"], total.weight("g"), total.mean("g")["w"]) == (16, 8, 2)
    replies[2]["g"]["w"] += 3
    assert total_of(replies, sent, "aggregator=median").mean("g")["w"] == 5


def test_booleans_are_counted_by_weight_and_a_counter_takes_the_median():
    flags = [True, True], [False, True], [True, False]
    replies = [
        {"flags": {"on": torch.tensor(on)}, "model": {"steps": torch.tensor(steps)}}
        for on, steps in zip(flags, (11, 90, 12), strict=True)
    ]
    total = total_of(replies, {"model": {"steps": torch.tensor(10)}})
    assert total.sum("flags")["on"].tolist() == [5, 4]
    torch.testing.assert_close(total.mean("model")["steps"], torch.tensor(12))


@pytest.mark.parametrize(
    "name",
    "apfl ditto fedavg fedper fedprox fedrep fedselect finetune fjord heterofl scaffold".split(),  # noqa: SIM905
)
def test_a_method_that_only_averages_asks_for_a_sum(name):
    assert isinstance(next(classes(f"algorithm={name}").strategy.round(1, ["a", "b"])), Sum)


def test_every_built_in_method_declares_what_it_sends():
    assert [name for name in choices("algorithm") if AlgorithmFile.named(name).sends is None] == []
