"""Faults in a round: every reply is untrusted."""

import pytest
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from torch import nn

from sarto_core.bundle import Bundle, digest, is_finite
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.errors import RunError
from strategies.base import Exchange
from tests.toys import (
    NETWORK_ALGORITHMS,
    Toy,
    blobs,
    one_weight,
    quadratic,
    schema,
    small_net,
    value,
)


def five(*overrides):
    """One step takes each client to its own optimum: 0, 1, 2, 3 and 100."""
    clients = {name: quadratic(a) for name, a in zip("abcde", (0, 1, 2, 3, 100), strict=True)}
    return Toy(clients, one_weight(), "algorithm=fedavg", "train.lr=1", *overrides)


def from_e(change):
    return lambda name, result, reply: change(result, reply) if name == "e" else None


@pytest.mark.parametrize(
    ("tensors", "named"),
    [
        ({"1.weight": torch.full((1, 1), torch.nan)}, "NaN or infinity"),
        ({"1.weight": torch.full((1, 1), -torch.inf)}, "NaN or infinity"),
        ({}, "no tensor shared/1.weight"),
        ({"1.weight": torch.ones(1)}, "shape (1,)"),
        ({"1.weight": torch.ones(1, 1, dtype=torch.int64)}, "type int64"),
        ({"1.weight": torch.ones(1, 1), "more": torch.ones(1)}, "unexpected tensor"),
    ],
)
def test_a_bad_update_is_named_and_dropped_and_the_rest_aggregate(tensors, named):
    toy = five().play(tamper=from_e(lambda result, _: (result, Bundle({"shared": tensors}))))
    assert value(toy.shared) == pytest.approx(1.5)
    assert list(toy.strategy.record.dropped) == ["e"]
    assert named in toy.strategy.record.dropped["e"]
    assert "e" not in toy.strategy.roster.accepted


@pytest.mark.parametrize(
    ("key", "record", "named"),
    [
        ("header", ConfigRecord({"json": "{"}), "malformed header"),
        ("header", ConfigRecord({"json": '{"state_version": 1, "loss": NaN}'}), "malformed header"),
        ("header", ConfigRecord({"json": '{"state_version": 7}'}), "another round"),
        ("header", ArrayRecord(), "malformed header"),
        ("payload", ArrayRecord({"bundle": Array("uint8", (3,), "x", b"abc")}), "cannot be read"),
        ("payload", ConfigRecord(), "cannot be read"),
    ],
)
def test_a_malformed_or_stale_message_is_named_and_dropped(key, record, named):
    def spoil_last(replies):
        replies[-1].content = RecordDict({**replies[-1].content, key: record})
        return replies

    toy = five().play(deliver=spoil_last)
    assert value(toy.shared) == pytest.approx(1.5)
    assert named in toy.strategy.record.dropped["e"]


def test_a_second_reply_does_not_count_twice():
    toy = five().play(deliver=lambda replies: [*replies, replies[-1]])
    assert value(toy.shared) == pytest.approx(1.5)
    assert toy.strategy.record.dropped == {"e": "answered more than once"}


def test_a_claim_of_a_billion_rows_changes_no_weight():
    def boast(result, reply):
        claim = {"rows": 1e9, "num-examples": 1e9}
        return result.model_copy(update={"numbers": claim}), Bundle(reply.tensors, claim)

    assert value(five().play(tamper=from_e(boast)).shared) == pytest.approx(106 / 5)


def test_below_quorum_the_round_stops_and_changes_nothing():
    toy = five("quorum=0.8")
    toy.play(deliver=lambda replies: replies[:4])
    with pytest.raises(RunError, match=r"3 of 5 clients answered.*needs 4.*d did not answer"):
        toy.play(deliver=lambda replies: replies[:3])
    assert value(toy.shared) == pytest.approx(1.5)


def test_a_diverged_client_declines_and_counts_toward_quorum():
    clients = {"a": quadratic(2), "b": quadratic(1, h=1e4)}
    overrides = "algorithm=fedavg", "train.lr=1", "train.steps=20", "quorum=1"
    toy = Toy(clients, one_weight(), *overrides).play()
    assert value(toy.shared) == pytest.approx(2)
    assert toy.strategy.record.declined == {"b": "its training diverged"}


def test_the_order_of_replies_changes_no_bit():
    def shared(deliver):
        clients = {name: blobs(20 + 7 * n, n) for n, name in enumerate("abcde")}
        return digest(
            Toy(clients, small_net(), encoding=schema(4, 3)).play(2, deliver=deliver).shared
        )

    assert shared(list) == shared(lambda replies: replies[::-1])


@pytest.mark.parametrize("algorithm", NETWORK_ALGORITHMS)
def test_every_solver_trains_on_33_5_and_1_rows_with_batchnorm(algorithm, device, tmp_path):
    if AlgorithmFile.named(algorithm).aligned:
        pytest.skip("these clients share no rows")
    clients = {"a": blobs(33), "b": blobs(5), "c": blobs(1)}
    model = small_net(nn.BatchNorm1d(8))
    overrides = f"algorithm={algorithm}", "train.batch_size=32"
    toy = Toy(
        clients, model, *overrides, encoding=schema(4, 3), device=device, folder=tmp_path
    ).play(2)
    assert toy.strategy.record.dropped == toy.strategy.record.declined == {}
    for name in clients:
        assert is_finite(toy.model_of(name))
        assert not torch.equal(toy.model_of(name)["4.weight"], model[4].weight)


def test_a_learning_rate_of_zero_moves_nothing():
    model = small_net()
    toy = Toy({"a": blobs(9), "b": blobs(5)}, model, "train.lr=0", encoding=schema(4, 3)).play(2)
    assert digest(toy.shared) == digest(toy.model_of("a")) == digest(model.state_dict())


def test_cohorts_are_seeded_and_vary_by_round():
    def cohorts(seed):
        toy, seen = five("clients_per_round=2", f"seed={seed}"), []
        toy.play(6, tamper=lambda name, *_: seen.append(name))
        return list(zip(seen[::2], seen[1::2], strict=True))

    assert cohorts(0) == cohorts(0) != cohorts(1)
    assert len(set(cohorts(0))) > 1


def test_a_round_may_have_several_exchanges_with_a_payload_for_each_client():
    toy, got = five(), []

    def two_exchanges(number, cohort):
        for start in (10.0, 20.0):
            sent = {
                name: {"shared": {"1.weight": torch.full((1, 1), start + n)}}
                for n, name in enumerate(cohort[:2])
            }
            updates = yield Exchange({n: Bundle(t) for n, t in sent.items()}, expect=sent)
            got.extend(value(update.tensors["shared"]) for update in updates.values())

    toy.strategy.round = two_exchanges
    toy.play()
    assert got == pytest.approx([0, 1, 0, 1], abs=1e-5)
    assert toy.strategy.roster.accepted == {"a": 2, "b": 2}
    assert toy.strategy.roster.rounds_trained == {"a": 1, "b": 1}
