import copy

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from sarto_core.data.inputs import ImageInputs, TextInputs
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.models import build_model
from sarto_core.models.parts import example_inputs
from sarto_core.models.slicing import check_nested, corner, cut, kept, narrow, shapes_of
from tests.toys import settings


def encoding(model):
    texts = model in ("lstm", "text")
    images = ImageInputs(height=20, width=20, channels=3, mean=0, std=1)
    inputs = TextInputs(length=6, vocabulary=30) if texts else images
    return Schema(task="classification", inputs=inputs, metric="accuracy", classes=list("abcdefg"))


def built(model, width=1):
    return build_model(settings(f"model={model}", f"model.width={width}").model, encoding(model), 0)


def test_units_are_counted_in_exact_fractions():
    assert [kept(width, 5) for width in (0.2, 3 * 0.2, 0.61, 1)] == [1, 3, 4, 5]
    assert (kept(0.07, 100), kept(1 / 3, 3), kept(0.01, 3)) == (7, 1, 1)


@pytest.mark.parametrize("model", ["mlp", "cnn", "cnn_bn", "resnet18", "lstm", "text"])
def test_each_model_nests_and_nan_outside_a_slice_leaves_its_outputs_finite(model):
    whole, small, example = built(model), built(model, 0.4).eval(), example_inputs(encoding(model))
    check_nested(whole, 0.4, example)
    weights, shapes = whole.state_dict(), shapes_of(small)
    for name, tensor in weights.items():
        if tensor.is_floating_point():
            inside = corner(name, tensor, shapes[name]).clone()
            corner(name, tensor.fill_(torch.nan), shapes[name]).copy_(inside)
    small.load_state_dict(cut(weights, shapes))
    assert small(example).shape == (2, 7)
    assert small(example).isfinite().all()
    assert whole.eval()(example).isnan().all()


def test_a_flattened_convolution_keeps_whole_channels():
    shapes = shapes_of(built("cnn", 0.2))
    assert shapes["conv1.weight"] == (7, 3, 5, 5)
    assert (shapes["fc.weight"], shapes["head.weight"]) == ((103, 13 * 2 * 2), (7, 103))


def test_an_lstm_is_cut_within_each_gate():
    assert cut({"lstm.bias_ih_l0": torch.arange(12)}, {"lstm.bias_ih_l0": (8,)})[
        "lstm.bias_ih_l0"
    ].tolist() == [0, 1, 3, 4, 6, 7, 9, 10]


def test_a_narrow_resnet_is_never_allocated_whole_and_has_under_5_percent_of_the_bytes():
    class Largest(TorchDispatchMode):
        numbers = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and not result.is_meta:
                self.numbers = max(self.numbers, result.numel())
            return result

    with Largest() as largest:
        small = built("resnet18", 0.2)
    assert largest.numbers == 103 * 103 * 9
    sizes = [sum(t.nbytes for t in m.state_dict().values()) for m in (small, built("resnet18"))]
    assert sizes[0] < 0.05 * sizes[1]


def test_a_users_sequential_model_with_groupnorm_is_cut():
    layers = nn.Conv1d(2, 20, 3), nn.GroupNorm(5, 20), nn.Sigmoid(), nn.Flatten(), nn.Linear(60, 4)
    model, example = nn.Sequential(*layers), torch.ones(2, 2, 5)
    check_nested(model, 0.3, example)
    assert [narrow(copy.deepcopy(model), p, example)[1].num_groups for p in (0.3, 0.4)] == [2, 2]
    assert narrow(model, 0.3, example)(example).shape == (2, 4)


class SideBySide(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.joined = nn.Linear(4, 6), nn.Linear(4, 6), nn.Linear(12, 3)

    def forward(self, x):
        return self.joined(torch.cat([self.left(x), self.right(x)], dim=1))


@pytest.mark.parametrize(
    ("middle", "named"),
    [
        (lambda: [nn.LayerNorm(4)], r"layer 1 \(LayerNorm\).*no rule"),
        (lambda: [nn.Unflatten(1, (2, 2)), nn.Flatten()], r"layer 1 \(Unflatten\).*size is fixed"),
        (
            lambda: [nn.Unflatten(1, (4, 1)), nn.Conv1d(4, 4, 1, groups=2)],
            r"layer 2 \(Conv1d\).*groups",
        ),
        (
            lambda: [SideBySide(), nn.Linear(3, 4)],
            r"layer 1.joined \(Linear\).*not the first units",
        ),
    ],
)
def test_a_model_that_cannot_be_cut_is_refused_by_the_name_of_its_layer(middle, named):
    torch.manual_seed(0)
    with pytest.raises(UserError, match=named):
        check_nested(
            nn.Sequential(nn.Linear(4, 4), *middle(), nn.Linear(4, 3)), 0.5, torch.ones(2, 4)
        )
