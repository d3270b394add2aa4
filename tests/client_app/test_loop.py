import copy

import numpy as np
import pytest
import torch
from torch import nn

from client_app.passes import Pass, pull
from client_app.training.minibatches import augment, minibatches
from client_app.training.optimizers import learning_rate
from client_app.training.trainer import Trainer
from sarto_core.bundle import digest
from sarto_core.config.models import FixedModel
from sarto_core.data.inputs import ImageInputs
from sarto_core.data.rows import Rows
from sarto_core.data.schema import Schema
from sarto_core.devices import computing
from sarto_core.models import build_model
from tests.toys import blobs, schema, settings, small_net

PICTURES = Schema(
    task="classification",
    inputs=ImageInputs(height=16, width=16, channels=3, mean=128, std=64),
    metric="accuracy",
    classes=list("abc"),
)


def trainer(model, *overrides, encoding=None, device="cpu"):
    config = settings(*overrides)
    model, encoding = copy.deepcopy(model), encoding or schema(4, 3)
    return Trainer(model, encoding, config.train, torch.device(device), config.precision)


def pictures(count):
    random = np.random.default_rng(0)
    return Rows(random.integers(256, size=(count, 16, 16, 3), dtype=np.uint8), np.arange(count) % 3)


@pytest.mark.parametrize(
    ("overrides", "optimizer", "options"),
    [
        ([], torch.optim.SGD, {}),
        (["train.weight_decay=0.1"], torch.optim.SGD, {"weight_decay": 0.1}),
        (["train.momentum=0.9"], torch.optim.SGD, {"momentum": 0.9}),
        (
            ["train.optimizer=adam", "train.weight_decay=0.1"],
            torch.optim.Adam,
            {"weight_decay": 0.1},
        ),
    ],
)
def test_passes_equal_torchs_optimiser_with_the_penalty_in_autograd(
    overrides, optimizer, options, device
):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 5), nn.Tanh(), nn.Flatten(), nn.Linear(576, 3))
    held, lam, lr = pictures(6), 0.7, 0.01
    loop = trainer(model, "train.steps=2", *overrides, encoding=PICTURES, device=device)
    anchor = {name: tensor + 0.1 for name, tensor in loop.initial.items()}
    first = loop.run(Pass(loop.initial, correct=pull(lam, anchor)), held, lr, 0)
    ours = loop.run(
        Pass(first.weights, correct=pull(lam, anchor), optimizer=first.optimizer), held, lr, 1
    )

    theirs = optimizer(model.parameters(), lr=lr, **options)
    x = (torch.from_numpy(held.x).float().permute(0, 3, 1, 2).contiguous() - 128) / 64
    for _ in range(4):
        theirs.zero_grad()
        penalty = sum(((p - anchor[name]) ** 2).sum() for name, p in model.named_parameters())
        (
            nn.functional.cross_entropy(model(x), torch.from_numpy(held.y)) + lam / 2 * penalty
        ).backward()
        theirs.step()
    torch.testing.assert_close(ours.weights, dict(model.state_dict()), atol=2e-4, rtol=0)


def test_buffers_get_no_pull():
    loop = trainer(small_net(nn.BatchNorm1d(8)), "train.steps=1")
    far = {name: tensor + 100 for name, tensor in loop.initial.items()}
    pulled, free = (
        loop.run(Pass(loop.initial, correct=c), blobs(8), 0.1, 0) for c in (pull(1, far), None)
    )
    assert torch.equal(pulled.weights["2.running_mean"], free.weights["2.running_mean"])
    torch.testing.assert_close(pulled.weights["2.weight"], free.weights["2.weight"] + 10)


def test_parameters_that_may_not_move_stay_bit_identical():
    loop = trainer(small_net(), "train.momentum=0.9", "train.weight_decay=0.1")
    head = loop.run(Pass(loop.initial, moves={"3.weight"}), blobs(40), 0.1, 0).weights
    assert [name for name in head if not torch.equal(head[name], loop.initial[name])] == [
        "3.weight"
    ]
    whole = loop.run(Pass(loop.initial), blobs(40), 0.1, 0).weights
    assert not torch.equal(whole["1.weight"], loop.initial["1.weight"])


def test_a_pass_may_bring_its_own_loss_rows_and_length():
    loop, seen = trainer(small_net(), "train.steps=9"), []

    def bias_only(model, batch):
        seen.append(len(batch.y))
        return model[3].bias.sum()

    trained = loop.run(
        Pass(loop.initial, loss=bias_only, rows=torch.arange(5), epochs=2), blobs(40), 0.5, 0
    )
    assert seen == [5, 5]
    torch.testing.assert_close(trained.weights["3.bias"], loop.initial["3.bias"] - 1)


def test_class_weights_do_not_cancel_in_a_batch_of_one_class():
    loop = trainer(
        small_net(), encoding=schema(4, 3).model_copy(update={"class_weights": [4.0, 1, 1]})
    )
    loss = loop.task_loss(torch.zeros(2, 3), torch.tensor([0, 0]))
    assert loss.tolist() == pytest.approx([4 * np.log(3)] * 2)


@pytest.mark.parametrize(
    ("name", "parameters"), [("cnn", 582_026), ("cnn_bn", 583_242), ("resnet18", 11_172_810)]
)
def test_the_image_models_have_their_published_sizes(name, parameters):
    grey = ImageInputs(height=28, width=28, channels=1, mean=0, std=1)
    mnist = PICTURES.model_copy(update={"inputs": grey, "classes": list("0123456789")})
    assert (
        sum(p.numel() for p in build_model(FixedModel(name=name), mnist, 0).parameters())
        == parameters
    )


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("linear", "bf16"),
        ("linear", "fp32"),
        ("cnn", "fp32"),
        ("cnn_bn", "fp32"),
        ("resnet18", "fp32"),
    ],
)
@computing(1)  # as every message is handled: it asks cuDNN for repeatable kernels
def test_each_model_learns_and_repeats_itself(name, precision, device):
    model = build_model(FixedModel(name=name), PICTURES, 0)
    loop = trainer(
        model, "train.steps=2", f"precision={precision}", encoding=PICTURES, device=device
    )
    first, again = (loop.run(Pass(loop.initial), pictures(6), 0.002, 5) for _ in range(2))
    assert digest(first.weights) == digest(again.weights)
    assert loop.run(Pass(first.weights), pictures(6), 0.002, 6).loss < first.loss


def test_schedules():
    def rates(name):
        train = settings(f"train.schedule={name}", "train.lr=0.3").train
        return [learning_rate(train, number, 10) for number in range(1, 11)]

    assert rates("constant") == [0.3] * 10
    assert rates("cooldown") == pytest.approx([0.3] * 8 + [0.2, 0.1])
    assert rates("cosine")[::5] == pytest.approx([0.3, 0.15])


def test_an_epoch_shows_each_row_once_in_even_batches():
    batches = list(
        minibatches([33], 5, 32, lambda rows: (rows, rows), torch.Generator().manual_seed(0))
    )
    assert [len(y) for _, y in batches] == [17, 16, 17, 16, 17]
    assert all(torch.equal(x, y) for x, y in batches)
    first, second = (torch.cat([y for _, y in batches[i : i + 2]]).tolist() for i in (0, 2))
    assert sorted(first) == sorted(second) == list(range(33))
    assert first != second


@pytest.mark.parametrize(
    ("kind", "columns"), [("shift", {1, 2, 3}), ("shift_flip", {1, 2, 3, 4, 5, 6})]
)
def test_augmentation_moves_a_dot_within_reach_and_is_seeded(kind, columns):
    images = torch.zeros(200, 8, 8, 1, dtype=torch.uint8)
    images[:, 4, 2] = 255
    moved, again = (augment(images, kind, torch.Generator().manual_seed(1)) for _ in range(2))
    assert torch.equal(moved, again)
    image, down, across, _ = moved.nonzero().T
    assert (image.tolist(), set(down.tolist()), set(across.tolist())) == (
        list(range(200)),
        {3, 4, 5},
        columns,
    )
