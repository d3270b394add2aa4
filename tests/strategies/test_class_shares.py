"""The pooled yardstick, and the shift of a model's biases to a client's classes."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import nn

from client_app.class_shares import label_shift
from client_app.evaluation.fine_tuning import shifted
from sarto_core.config import compose
from sarto_core.data.rows import Rows
from sarto_core.errors import UserError
from strategies.pooled import Pooled
from tests.toys import blobs, classes, schema, small_net

ONE_STEP = "train.batch_size=5000", "rounds=2", "partition.clients=3", "baseline=false"


def test_a_model_that_knows_nothing_is_moved_to_the_smoothed_shares():
    shift = label_shift(np.zeros((100, 4)), np.repeat([0, 1], [90, 10]), schema(4, 4))
    assert shift.softmax(0).tolist() == pytest.approx(
        np.array([90.1, 10.1, 0.1, 0.1]) / 100.4, 1e-3
    )


def test_counts_that_differ_only_by_chance_move_nothing():
    shift = label_shift(np.zeros((30, 3)), np.repeat([0, 1, 2], [12, 10, 8]), schema(4, 3))
    assert shift.abs().max() < 0.003


def test_the_shift_is_the_optimum_of_the_penalised_cross_entropy():
    random = np.random.default_rng(0)
    y = np.repeat([0, 1], [90, 10])
    logits = random.normal(size=(100, 4)) + np.eye(4)[y]

    def cost(b):
        return 0.3 * (np.exp(b) - b).sum() - log_softmax(logits + b, axis=1)[range(100), y].sum()

    found, best = label_shift(logits, y, schema(4, 4)).numpy(), minimize(cost, np.zeros(4)).x
    assert found - found.mean() == pytest.approx(best - best.mean(), abs=0.05)


@pytest.mark.parametrize(("after", "moves"), [(nn.LogSoftmax(1), True), (nn.Tanh(), False)])
def test_a_bias_moves_only_where_the_outputs_follow_it(after, moves):
    one_class = {"a": Rows(blobs(40).x, np.zeros(40, dtype=np.int64))}
    client = classes(model=nn.Sequential(small_net(), after), clients=one_class).clients["a"]
    moved = shifted(client, client.initial)
    assert any(not torch.equal(t, client.initial[name]) for name, t in moved.items()) == moves


def test_pooling_takes_the_steps_of_all_rows_and_adds_each_clients_shares(train):
    """On whole batches, the mean of the clients' steps by rows is the pooled step."""
    pooled, averaged = (train(*ONE_STEP, f"algorithm={name}") for name in ("pooled", "fedavg"))
    for name, client in pooled.results["clients"].items():
        expected = averaged.results["clients"][name]["test"]["global"]["loss"]
        assert client["test"]["global"]["loss"] == pytest.approx(expected, rel=1e-4)
        assert client["variant"] == "class shares"
        assert client["test"]["federated"]["loss"] < expected


def test_real_sites_are_not_pooled():
    toy = classes("algorithm=fedavg")
    config = compose({"algorithm": "pooled", "engine": "deployment", "engine.dir": "x"})
    with pytest.raises(UserError, match="real sites keep theirs"):
        Pooled(config, toy.strategy.schema, toy.strategy.roster, None).begin({})
