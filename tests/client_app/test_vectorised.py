"""A client in a stack ends where it would by itself, whoever is beside it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from client_app.passes import Pass, pull, shift
from client_app.training.vectorised_layers import vectorised_layers
from client_app.vectorised.jobs import TrainingJob, group_jobs
from client_app.vectorised.scheduler import carry_out, run_together
from client_app.vectorised.step import train_vectorised
from sarto_core.data.rows import Rows
from tests.client_app.test_loop import PICTURES, pictures, trainer
from tests.toys import blobs, one_weight, quadratic, schema, small_net, value

GPU = torch.device("cuda")
SIZES = 40, 3, 25, 17, 1, 16


def moved(weights, by):
    return {name: tensor + by for name, tensor in weights.items()}


def assert_as_alone(jobs, atol=1e-5):
    stacked = train_vectorised(jobs)
    for job in jobs:
        ours, alone = stacked[job], job.trainer.run(job.work, job.rows, job.lr, job.seed)
        torch.testing.assert_close(ours.weights, alone.weights, atol=atol, rtol=0)
        torch.testing.assert_close(ours.optimizer, alone.optimizer, atol=atol, rtol=0)
        assert (ours.steps, ours.diverged) == (alone.steps, alone.diverged)
        if not alone.diverged:
            expected = pytest.approx((alone.loss, alone.first_loss), abs=10 * atol)
            assert (ours.loss, ours.first_loss) == expected
    return [stacked[job] for job in jobs]


def test_each_client_takes_its_own_number_of_steps_on_its_own_mean(device):
    loop = trainer(one_weight(), "train.batch_size=2", encoding=schema(), device=device)
    jobs = [
        TrainingJob(loop, Pass(loop.initial), quadratic(a, count=count), 0.5, 0)
        for a, count in [(8, 1), (4, 5), (-2, 2)]
    ]
    ends = train_vectorised(jobs)
    # Each step halves the way to a: one step, three, and one.
    assert [value(ends[job].weights) for job in jobs] == pytest.approx([4, 3.5, -1])


@pytest.mark.parametrize("batch", [8, 64])
@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["train.max_grad_norm=0.3"],
        ["train.momentum=0.9", "train.weight_decay=0.1"],
        ["train.optimizer=adam"],
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        lambda _: {},
        lambda weights: {"correct": pull(0.7, weights)},
        lambda weights: {"correct": shift(weights), "moves": {"3.weight", "3.bias"}},
        lambda _: {"paces": {"1.weight": 3}},
    ],
    ids=["plain", "pull", "shift", "paces"],
)
def test_a_stack_equals_its_clients_one_by_one(batch, overrides, options, device):
    encoding = schema(4, 3).model_copy(update={"class_weights": [0.5, 1.0, 2.0]})
    settings = f"train.batch_size={batch}", "train.epochs=2", *overrides
    loop = trainer(small_net(), *settings, encoding=encoding, device=device)
    starts = [moved(loop.initial, number / 50) for number in range(len(SIZES))]
    jobs = [
        TrainingJob(loop, Pass(start, **options(moved(start, 0.1))), blobs(size, size), 0.02, size)
        for start, size in zip(starts, SIZES, strict=True)
    ]
    later = [
        replace(job, work=replace(job.work, start=end.weights, optimizer=end.optimizer))
        for job, end in zip(jobs, assert_as_alone(jobs), strict=True)
    ]
    stacks = list(group_jobs(later))
    assert len(stacks) < sum(map(len, stacks)) == len(jobs)
    for stack in stacks:
        assert_as_alone(stack)


def test_convolutions_stack_with_each_clients_own_augmentation(device):
    torch.manual_seed(0)
    block = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(inplace=True))
    rest = nn.Conv2d(4, 6, 3, stride=2, groups=2, bias=False), nn.Tanh(), nn.Flatten()
    settings = "train.batch_size=4", "train.augment=shift_flip"
    model = nn.Sequential(block, *rest, nn.Linear(54, 3))
    loop = trainer(model, *settings, encoding=PICTURES, device=device)
    loop.stacked = vectorised_layers(loop.model, GPU)
    jobs = [
        TrainingJob(loop, Pass(moved(loop.initial, n / 99)), pictures(n), 0.05, n)
        for n in (3, 9, 6)
    ]
    assert_as_alone(jobs, atol=1e-5 if device == "cpu" else 2e-3)  # cuDNN rounds to TF32


def test_a_client_that_diverges_gets_its_start_back_and_harms_nobody(device):
    loop = trainer(small_net(), "train.momentum=0.5", "train.steps=3", device=device)
    wild = Rows(blobs(9).x * np.float32(1e30), blobs(9).y)
    jobs = [
        TrainingJob(loop, Pass(loop.initial), rows, 0.1, 0) for rows in (blobs(12), wild, blobs(5))
    ]
    assert [end.diverged for end in assert_as_alone(jobs)] == [False, True, False]


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def hooked():
    model = small_net()
    model[1].register_forward_hook(lambda _, __, out: 2 * out)
    return model


@pytest.mark.parametrize(
    "model",
    [
        small_net(nn.BatchNorm1d(8)),
        small_net(nn.Dropout()),
        small_net(Doubling(8, 8)),
        small_net(*[nn.Linear(8, 8)] * 2),
        hooked(),
    ],
    ids=["mixes rows", "random", "subclass", "tied", "hook"],
)
def test_a_model_that_a_stack_would_change_is_not_stacked(model):
    assert vectorised_layers(small_net(), GPU)
    assert vectorised_layers(model, GPU) is None


def test_handlers_keep_their_order_and_their_errors_when_they_are_gathered():
    loop = trainer(one_weight(), "train.steps=1", encoding=schema())

    def handler(a, passes):
        weights = loop.initial
        for _ in range(passes):
            weights = carry_out(TrainingJob(loop, Pass(weights), quadratic(a), 0.5, 0)).weights
        return value(weights)

    def failing():
        handler(1, 1)
        with pytest.raises(KeyError):
            carry_out(TrainingJob(loop, Pass({}), quadratic(1), 0.5, 0))
        return "caught"

    calls = [partial(handler, 8, 3), failing, partial(handler, 4, 0), partial(handler, -4, 2)]
    assert run_together(calls) == [pytest.approx(7), "caught", 0, pytest.approx(-3)]
