"""The fused convolution, pooling and ReLU, against torch's own layers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from client_app.fused import fused_model
from client_app.fused.dense import Dense
from client_app.privacy.clipping import Objective, agreeing_methods, fused_ghost, ghost, one_by_one
from sarto_core.devices import computing
from sarto_core.models.builtin import cnn

pytestmark = pytest.mark.slow  # the first compiles the kernels


@pytest.fixture(autouse=True, scope="module")
def _on_one_core():
    with computing(1):
        yield


def both_ways(model, x):
    """The outputs and all gradients: torch's, and the fused ones."""
    wanted = [tensor for tensor in (x, *model.parameters()) if tensor.requires_grad]
    for forward in model, fused_model(model):
        y = forward(x)
        back = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
        yield [y, *torch.autograd.grad(y, wanted, back)]


@given(
    channels=st.sampled_from([1, 3, 4, 5, 16, 32]),
    filters=st.sampled_from([1, 7, 16, 33]),
    kernel=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    padding=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    size=st.tuples(st.integers(1, 3), st.integers(6, 11), st.integers(6, 11)),
    flags=st.tuples(*[st.booleans()] * 4),
)
def test_any_shape_gives_torchs_outputs_and_gradients(
    channels, filters, kernel, padding, size, flags
):
    bias, pool_first, is_first_layer, channels_last = flags
    torch.manual_seed(0)
    after = [nn.MaxPool2d(2), nn.ReLU()][:: 1 if pool_first else -1]
    model = nn.Sequential(nn.Conv2d(channels, filters, kernel, padding=padding, bias=bias), *after)
    x = torch.randn(size[0], channels, *size[1:])
    if channels_last:
        x, model = (one.to(memory_format=torch.channels_last) for one in (x, model))
    true, fused = both_ways(model, x.requires_grad_(not is_first_layer))
    torch.testing.assert_close(fused, true, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("size", [(1, 6, 6), (3, 12, 12), (2, 14, 9), (2, 7, 21)])
@pytest.mark.parametrize(("channels", "filters", "padding"), [(16, 48, 2), (32, 16, 0)])
def test_winograds_convolution_gives_them_too(size, channels, filters, padding):
    torch.manual_seed(0)
    convolution = nn.Conv2d(channels, filters, 5, padding=padding)
    model = nn.Sequential(convolution, nn.MaxPool2d(2), nn.ReLU(), nn.Dropout(0, inplace=True))
    x = torch.randn(size[0], channels, *size[1:], requires_grad=True)
    true, fused = both_ways(model, x)
    torch.testing.assert_close(fused, true, atol=1e-4, rtol=1e-4)
    assert not torch.equal(fused[0], true[0])


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize(("bias", "frozen"), [(True, False), (True, True), (False, False)])
def test_a_large_dense_layer_gives_them_too(rows, bias, frozen):
    torch.manual_seed(0)
    dense = nn.Linear(7 * 9 * 9, 301, bias=bias)
    dense.weight.requires_grad_(not frozen)
    block = nn.Conv2d(1, 7, 3), nn.MaxPool2d(2), nn.ReLU()
    model = nn.Sequential(*block, nn.Flatten(), dense, nn.ReLU(inplace=True))
    if not Dense.suits(dense):
        pytest.skip("needs AVX-512")
    assert type(fused_model(model)[2]) is Dense
    true, fused = both_ways(model, torch.randn(rows, 1, 20, 20))
    torch.testing.assert_close(fused, true, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("frozen", ["", "conv1", "conv2.weight", "conv2.bias"])
def test_each_rows_gradient_is_clipped_as_it_is_by_itself(channels, frozen):
    torch.manual_seed(0)
    model = cnn((channels, 18, 20), 3, batch_norm=False)
    moving = {n: p for n, p in model.named_parameters() if not (frozen and n.startswith(frozen))}
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name in moving)
    objective = Objective(model, moving, lambda forward, x, y: (forward(x) * y).sum(dim=1))
    x, y = torch.randn(5, channels, 18, 20), torch.randn(5, 3) * torch.logspace(-2, 2, 5)[:, None]
    assert agreeing_methods(objective, x, y) == [fused_ghost, ghost]
    found, true = (method(objective, x, y, 1.0) for method in (fused_ghost, one_by_one))
    torch.testing.assert_close(found, true, atol=1e-5, rtol=1e-4)


def test_of_equal_outputs_the_first_gets_the_gradient_and_nan_is_kept():
    model = nn.Sequential(nn.Conv2d(1, 1, 1), nn.MaxPool2d(2), nn.ReLU())
    nn.init.constant_(model[0].weight, 2), nn.init.constant_(model[0].bias, 1)
    x = torch.tensor([[[[3.0, 3, -1, -2], [3, 3, -3, -4]]]], requires_grad=True)
    (y := fused_model(model)(x)).sum().backward()
    assert y.flatten().tolist() == [7, 0]
    assert x.grad.flatten().tolist() == [2, 0, 0, 0, 0, 0, 0, 0]
    assert (model[0].weight.grad.item(), model[0].bias.grad.item()) == (3, 1)
    for place in range(4):
        x = torch.ones(4).index_fill(0, torch.tensor(place), torch.nan).view(1, 1, 2, 2)
        assert fused_model(model)(x).isnan()


@pytest.mark.parametrize(
    ("convolution", "pool"),
    [
        (nn.Conv2d(2, 2, 3, stride=2), nn.MaxPool2d(2)),
        (nn.Conv2d(2, 2, 3, groups=2), nn.MaxPool2d(2)),
        (nn.Conv2d(2, 2, 3, padding=1, padding_mode="circular"), nn.MaxPool2d(2)),
        (nn.Conv2d(2, 2, 3), nn.MaxPool2d(2, stride=1)),
        (nn.Conv2d(2, 2, 3), nn.MaxPool2d(2, ceil_mode=True)),
        (nn.utils.spectral_norm(nn.Conv2d(2, 2, 3)), nn.MaxPool2d(2)),
    ],
)
def test_other_layers_are_left_to_torch(convolution, pool):
    assert fused_model(nn.Sequential(convolution, pool, nn.ReLU())) is None


def test_with_more_cores_or_in_bfloat16_torchs_layers_run():
    model, x = cnn((1, 16, 16), 3, batch_norm=False), torch.randn(2, 1, 16, 16)
    for context in computing(2), torch.autocast("cpu", torch.bfloat16):
        with context:
            assert torch.equal(fused_model(model)(x), model(x))


def test_images_that_do_not_fit_get_torchs_error():
    forward = fused_model(nn.Sequential(nn.Conv2d(1, 2, 5), nn.MaxPool2d(2), nn.ReLU()))
    for shape in (1, 3, 8, 8), (1, 1, 5, 5):
        with pytest.raises(RuntimeError):
            forward(torch.ones(shape))
