"""Buffered asynchronous rounds, on one weight by hand and in whole runs."""

import math

import pytest

import sarto
from sarto_core.errors import RunError, UserError
from strategies.runtime.replies import no_answer
from tests.processes import digests
from tests.toys import Toy, one_weight, quadratic, value

HALF_WAY = "algorithm=fedavg", "train.lr=0.5"


def toy(count, *settings):
    return Toy({str(n): quadratic(1.0) for n in range(count)}, one_weight(), *HALF_WAY, *settings)


def test_an_update_that_is_a_round_old_counts_for_less():
    # Both start from 0. The first to arrive starts again from 1/2, and moves a quarter.
    two, seen = toy(2, "server.buffer=1"), []
    for _ in range(3):
        seen.append(value(two.play().shared))
    assert seen == pytest.approx([0.5, 0.5 + 0.5 / math.sqrt(2), 0.5 + 0.75 / math.sqrt(2)])


def test_a_buffer_of_all_the_clients_is_fedavg():
    clients = {"a": quadratic(1.0, count=3), "b": quadratic(5.0)}
    buffered = Toy(clients, one_weight(), *HALF_WAY, "server.buffer=2").play(2)
    assert value(buffered.shared) == pytest.approx(0.75 * (3 * 1 + 5) / 4)


def test_a_client_that_never_answers_holds_nobody_up():
    three = toy(3, "server.buffer=2")
    three.play(4, deliver=lambda replies: [r for r in replies if r.metadata.src_node_id != 11])
    assert three.strategy.roster.rounds_trained == {"0": 4, "2": 4}
    assert value(three.shared) == pytest.approx(1 - 0.5**4)


def test_others_take_the_place_of_absent_clients_until_too_few_are_left():
    six, absent = toy(6, "server.buffer=2", "clients_per_round=2", "quorum=1"), {10, 11, 12, 13}
    answer = six._answer
    six._answer = lambda m, _: no_answer(m) if m.metadata.dst_node_id in absent else answer(m, None)
    six.play(3)
    assert six.strategy.roster.rounds_trained == {"4": 3, "5": 3}
    assert set(six.strategy.record.dropped.values()) == {"did not answer"}
    absent.add(14)
    with pytest.raises(RunError, match="1 of 2 clients answered"):
        six.play()


def test_a_buffer_that_cannot_fill_is_refused():
    with pytest.raises(UserError, match="more than the 2 clients that train at once"):
        toy(4, "server.buffer=3", "clients_per_round=2")


@pytest.mark.slow
def test_a_run_repeats_resumes_and_keeps_personal_models(train):
    settings = "algorithm=ditto", "server.buffer=4", "rounds=30", "eval_every=10", "baseline=false"
    first, second = train(*settings), train(*settings)
    assert digests(first.results) == digests(second.results)
    longer = sarto.resume(first.path, rounds=35, progress=False).results
    assert longer["summary"]["federated"]["accuracy"]["mean"] > 0.93
    assert len(set(digests(longer).values())) == len(longer["clients"])
