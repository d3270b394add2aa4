"""Momentum, Adam and Yogi at the server."""

import pytest
import torch
from torch import nn

import sarto
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.errors import UserError
from tests.toys import (
    NETWORK_ALGORITHMS,
    Toy,
    classes,
    one_weight,
    quadratic,
    settings,
    small_net,
    stopped_in_round,
    value,
)


def halfway(*overrides):
    """Each round's mean change is half of the way to 1."""
    toy = Toy({"a": quadratic(1)}, one_weight(), "algorithm=fedavg", "train.lr=0.5", *overrides)
    return [value(toy.play().shared) for _ in range(3)]


def test_adams_steps_are_those_of_torch():
    optimizer, expected = torch.optim.Adam([w := torch.zeros(())], 0.3, (0.7, 0.99), 1e-5), []
    for _ in range(3):
        w.grad = (w - 1) / 2
        optimizer.step()
        expected.append(w.item())
    assert halfway("server.optimizer=adam", "server.lr=0.3") == pytest.approx(expected, rel=1e-5)


def test_momentum_looks_ahead_before_each_round():
    # 0.5 looks ahead to 0.9, and 0.95 by 0.8 · 0.45 to 1.31.
    assert halfway("server.optimizer=momentum") == pytest.approx([0.5, 0.95, 1.155])


@pytest.mark.parametrize(
    ("overrides", "algorithm", "optimizer"),
    [
        ("", "finetune", "momentum"),
        ("algorithm.last_pass=1 server.optimizer=none", "finetune", "none"),
        ("clients_per_round=2", "finetune", "none"),
        ("algorithm=finetune", "finetune", "auto"),
        ("algorithm.lam=0.1", "ditto", "auto"),
        ("aggregator=median", "ditto", "auto"),
        ("privacy=dp_sgd", "ditto", "auto"),
        ("data=table data.target=y server.optimizer=adam", "ditto", "adam"),
    ],
)
def test_the_default_for_samples_is_fine_tuning_with_momentum(overrides, algorithm, optimizer):
    config = settings(*overrides.split())
    assert (config.algorithm.name, config.server.optimizer) == (algorithm, optimizer)


@pytest.mark.slow
def test_a_run_that_starts_from_the_default_keeps_its_momentum_only_with_its_method(train):
    init = f"init={train('partition.clients=3', 'data.limit=200', 'rounds=1').path}"
    configs = (settings(init, *more) for more in ((), ["algorithm.lam=1"], ["algorithm=pfedhn"]))
    found = [(config.algorithm.name, config.server.optimizer) for config in configs]
    assert found == [("finetune", "momentum"), ("ditto", "auto"), ("pfedhn", "auto")]


def test_yogi_adds_each_square_whole_while_its_sum_is_below_it():
    # d = 0.5 and then 0.35: m = 0.21, and s = 0.01(0.25 + 0.1225).
    second = 0.3 + 0.3 * (0.21 / 0.51) / (0.003725 / 0.0199) ** 0.5
    assert halfway("server.optimizer=yogi", "server.lr=0.3")[:2] == pytest.approx(
        [0.3, second], 1e-4
    )


def test_batchnorm_statistics_take_the_plain_mean():
    plain, fast = (
        classes(
            "algorithm=fedavg", f"server.optimizer={name}", model=small_net(nn.BatchNorm1d(8))
        ).play()
        for name in ("none", "adam")
    )
    assert torch.equal(plain.shared["2.running_var"], fast.shared["2.running_var"])
    assert not torch.equal(plain.shared["2.weight"], fast.shared["2.weight"])


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", NETWORK_ALGORITHMS)
def test_a_method_that_averages_learns_faster_and_any_other_refuses(algorithm, train):
    if not AlgorithmFile.named(algorithm).averages:
        with pytest.raises(UserError, match="methods that average"):
            settings(f"algorithm={algorithm}", "server.optimizer=adam")
        return
    slow = (
        f"algorithm={algorithm}",
        "partition=iid",
        "partition.clients=3",
        "data.limit=400",
        "rounds=6",
    )
    slow += "train.lr=0.02", "baseline=false", "eval_every=0"
    plain, fast = (
        train(*slow, f"server.optimizer={name}").results for name in ("none", "momentum")
    )
    role = "global" if "global" in plain["summary"] else "federated"
    assert fast["summary"][role]["loss"]["mean"] < plain["summary"][role]["loss"]["mean"]


@pytest.mark.slow
def test_its_memory_is_resumed_and_masks_change_nothing(train, tmp_path):
    small = (
        "algorithm=fedavg",
        "server.optimizer=yogi",
        "partition.clients=3",
        "data.limit=300",
        "rounds=5",
    )
    unbroken = train(*small).results["clients"]
    with stopped_in_round(4):
        train(*small, out=tmp_path / "stopped")
    assert sarto.resume(tmp_path / "stopped", progress=False).results["clients"] == unbroken
    masked = train(*small, "secure=true").results["clients"]["0"]["test"]["global"]
    assert masked["loss"] == pytest.approx(unbroken["0"]["test"]["global"]["loss"], abs=1e-3)


def test_a_rate_without_an_optimiser_is_refused():
    with pytest.raises(UserError, match=r"server\.lr needs server\.optimizer"):
        settings("algorithm=fedavg", "server.lr=2")
