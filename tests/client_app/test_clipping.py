"""A private step is the mean of the rows' own clipped gradients, whatever the model."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from client_app.passes import Pass
from client_app.privacy.mechanism import Mechanism
from client_app.privacy.steps import Clipper
from sarto_core.data.rows import Rows
from sarto_core.errors import UserError
from sarto_core.models import build_model, weights_of
from sarto_core.models.parts import mark_constants
from tests.client_app.test_loop import PICTURES, trainer
from tests.own_models import (
    BY_CLIPPING,
    NUMBERS,
    STEPS,
    TOKENS,
    Net,
    after,
    rows_of,
    schema_of,
    square,
)
from tests.toys import settings

CASES = {name: (way, *case) for way, cases in BY_CLIPPING.items() for name, case in cases.items()}
pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def true_gradients(model, x, y):
    """A row for each row of `x`, each from a fresh copy of the model."""
    gradients = []
    for row, label in zip(x, y, strict=True):
        clone = copy.deepcopy(model)
        for parameter, original in zip(clone.parameters(), model.parameters(), strict=True):
            for hook in (original._backward_hooks or {}).values():
                parameter.register_hook(hook)
        functional.cross_entropy(clone(row[None]), label[None]).backward()
        parts = (0 * p if p.grad is None else p.grad.to_dense() for p in clone.parameters())
        gradients.append(torch.cat([part.detach().flatten() for part in parts]))
    return torch.stack(gradients)


def private_pass(model, inputs, x, y, mechanism, *overrides, device="cpu", **described):
    loop = trainer(model, "train.steps=1", *overrides, encoding=schema_of(inputs), device=device)
    for parameter, original in zip(loop.model.parameters(), model.parameters(), strict=True):
        for hook in (original._backward_hooks or {}).values():
            parameter.register_hook(hook)
    work = Pass(loop.initial, **described)
    return loop.run(work, Rows(x.numpy(), y.numpy()), 1.0, 0, mechanism).weights


def clipped_sum(model, inputs, x, y, clip, *overrides, **options):
    mechanism = Mechanism(noise=0, rate=1, clip=clip, expected_batch_size=1)
    moved = private_pass(model, inputs, x, y, mechanism, *overrides, **options)
    return torch.cat([(p.detach() - moved[n]).flatten() for n, p in model.named_parameters()])


def way_of(model, schema):
    moving = {name: p for name, p in model.named_parameters() if p.requires_grad}
    methods = Clipper.fitted(model, moving, schema).methods
    return methods[0].__name__ if methods else "one_by_one"


@pytest.mark.parametrize("name", CASES)
def test_the_true_gradient_of_each_row_is_clipped_by_the_fastest_way_that_agrees(name, device):
    way, build, inputs = CASES[name]
    model, (x, y) = build(), rows_of(inputs, 7)
    mark_constants(model, x)
    gradients = true_gradients(model, x, y)
    norms = gradients.norm(dim=1, keepdim=True)
    clip = norms.median().item()  # some rows are clipped, and some not
    expected = (gradients * (clip / norms).clamp(max=1)).sum(dim=0)
    found = clipped_sum(model, inputs, x, y, clip, device=device)
    torch.testing.assert_close(found, expected, atol=1e-5 if device == "cpu" else 1e-2, rtol=1e-4)
    assert way_of(model, schema_of(inputs)) == way


@pytest.mark.parametrize("name", ["linear", "mlp", "cnn", "text"])
def test_the_built_in_models_take_the_fast_path(name):
    schema = schema_of(TOKENS) if name == "text" else PICTURES
    way = way_of(build_model(settings(f"model={name}").model, schema, 0), schema)
    assert way == ("fused_ghost" if name == "cnn" else "ghost")


def test_dropout_keeps_the_fast_path_but_hides_no_fault():
    def in_training(n, x):
        return n.head(n.drop(x)) + (x.cos() @ n.head.weight.T if n.training else 0)

    assert way_of(after(square(), nn.Dropout()), schema_of(NUMBERS)) == "ghost"
    assert way_of(Net(in_training, drop=nn.Dropout()), schema_of(NUMBERS)) == "vectorised"


@pytest.mark.parametrize("name", ["unused", "twice", "rare_branch"])
@pytest.mark.parametrize("wild", [torch.nan, torch.inf])
def test_a_row_whose_gradient_is_not_finite_adds_nothing(name, wild):
    model, (x, y) = CASES[name][1](), rows_of(NUMBERS, 6)
    without = clipped_sum(model, NUMBERS, x[1:], y[1:], 0.1)
    x[0] = wild
    torch.testing.assert_close(clipped_sum(model, NUMBERS, x, y, 0.1), without)


def test_a_row_on_which_the_model_fails_adds_nothing():
    model, (x, y) = CASES["padding"][1](), rows_of(TOKENS, 6)
    without = clipped_sum(model, TOKENS, x[1:], y[1:], 0.1)
    x[0] = 99
    with pytest.warns(UserWarning, match="left out"):
        torch.testing.assert_close(clipped_sum(model, TOKENS, x, y, 0.1), without)


@pytest.mark.parametrize("name", ["circular", "twice", "hooked"])
def test_in_bfloat16_too_a_row_moves_the_model_by_the_clip(name):
    _, build, inputs = CASES[name]
    step = clipped_sum(build(), inputs, *rows_of(inputs, 1), 0.05, "precision=bf16")
    assert step.norm() == pytest.approx(0.05, rel=1e-3)


def test_a_solvers_loss_is_clipped_with_its_penalty():
    def loss(model, batch):
        return batch.task_loss(model(batch.x), batch.y) + 50 * model[1].weight.square().sum()

    x, y = rows_of(NUMBERS, 1)
    step = clipped_sum(after(), NUMBERS, x.repeat(5, 1), y.repeat(5), 0.1, loss=loss)
    assert step.norm() == pytest.approx(0.5, rel=1e-4)


def test_noise_reaches_an_unused_parameter_and_no_frozen_one():
    model = Net(lambda n, x: n.head(n.fixed(x)), fixed=square(), unused=nn.Linear(100, 100))
    model.fixed.requires_grad_(False)
    mechanism = Mechanism(noise=2, rate=1, clip=3)
    moved = private_pass(model, NUMBERS, *rows_of(NUMBERS, 6), mechanism, "train.weight_decay=0.01")
    assert (moved["unused.weight"] - model.unused.weight).std().item() == pytest.approx(1, rel=0.05)
    assert torch.equal(moved["fixed.weight"], model.fixed.weight)


def test_spectral_norm_takes_one_iteration_a_step_however_many_rows_are_drawn():
    model = after(nn.utils.parametrizations.spectral_norm(square()))
    model[0].parametrizations.weight.original.data.normal_()
    start, once, name = weights_of(model), copy.deepcopy(model), "0.parametrizations.weight.0._u"
    once(torch.ones(1, 4))
    assert not torch.equal(once.state_dict()[name], start[name])
    for rate in (1e-12, 1):
        mechanism = Mechanism(noise=0, rate=rate, clip=1, expected_batch_size=1)
        moved = private_pass(model, NUMBERS, *rows_of(NUMBERS, 6), mechanism)
        torch.testing.assert_close(moved[name], once.state_dict()[name])


def test_what_only_real_rows_write_to_a_buffer_is_undone():
    def step(n, x):
        if x.min() < -1:
            n.lowest.copy_(x.min())
            n.count = n.count + 1
        return n.head(x * (1 + n.count))

    model, (x, y) = Net(step, lowest=torch.zeros(()), count=torch.zeros(())), rows_of(NUMBERS, 9)
    moved = private_pass(model, NUMBERS, x, y, Mechanism(noise=0, rate=1, clip=1))
    assert (moved["lowest"], moved["count"]) == (0, 0)
    torch.testing.assert_close(
        clipped_sum(model, NUMBERS, x, y, 9), clipped_sum(model, NUMBERS, x.flip(0), y.flip(0), 9)
    )


def test_an_embeddings_max_norm_does_not_show_which_tokens_came():
    model, y = after(nn.Embedding(999, 4, max_norm=0.1), features=28), torch.zeros(2).long()
    one, other = (clipped_sum(model, TOKENS, torch.full((2, 7), n), y, 1e-3) for n in (500, 600))
    assert (one - other).norm() <= 4e-3


def _centred(n, x):
    return n.head(x - x.mean(0) if n.training else x)


def _averaging(n, x):
    if n.training:
        n.mean.data.lerp_(x.mean(0), 0.1)
    return n.head(x - n.mean)


@pytest.mark.parametrize(
    ("build", "inputs", "message"),
    [
        (lambda: Net(_centred), NUMBERS, "in training it mixes rows"),
        (lambda: Net(_averaging, mean=torch.zeros(4)), NUMBERS, "cannot protect mean"),
        (
            lambda: Net(_averaging, mean=nn.Parameter(torch.zeros(4))),
            NUMBERS,
            "cannot protect mean",
        ),
        (
            lambda: after(nn.InstanceNorm1d(7, track_running_stats=True), features=28),
            STEPS,
            "cannot protect 0.running_mean",
        ),
    ],
)
def test_a_model_that_mixes_rows_or_learns_from_them_without_noise_is_refused(
    build, inputs, message
):
    with pytest.raises(UserError, match=message):
        private_pass(build(), inputs, *rows_of(inputs, 4), Mechanism(noise=1, rate=1, clip=1))
