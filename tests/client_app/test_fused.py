"""The fused convolution, pooling and ReLU, against torch's own layers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from client_app.training.fused import fused_forward

pytestmark = pytest.mark.slow  # the first compiles the kernels


def both_ways(model, x):
    """The outputs and all gradients: torch's, and the fused ones."""
    wanted = [tensor for tensor in (x, *model.parameters()) if tensor.requires_grad]
    for forward in model, fused_forward(model):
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


def test_of_equal_outputs_the_first_gets_the_gradient_and_nan_is_kept():
    model = nn.Sequential(nn.Conv2d(1, 1, 1), nn.MaxPool2d(2), nn.ReLU())
    nn.init.constant_(model[0].weight, 2), nn.init.constant_(model[0].bias, 1)
    x = torch.tensor([[[[3.0, 3, -1, -2], [3, 3, -3, -4]]]], requires_grad=True)
    (y := fused_forward(model)(x)).sum().backward()
    assert y.flatten().tolist() == [7, 0]
    assert x.grad.flatten().tolist() == [2, 0, 0, 0, 0, 0, 0, 0]
    assert (model[0].weight.grad.item(), model[0].bias.grad.item()) == (3, 1)
    for place in range(4):
        x = torch.ones(4).index_fill(0, torch.tensor(place), torch.nan).view(1, 1, 2, 2)
        assert fused_forward(model)(x).isnan()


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
    assert fused_forward(nn.Sequential(convolution, pool, nn.ReLU())) is None


def test_images_that_do_not_fit_get_torchs_error():
    forward = fused_forward(nn.Sequential(nn.Conv2d(1, 2, 5), nn.MaxPool2d(2), nn.ReLU()))
    for shape in (1, 3, 8, 8), (1, 1, 5, 5):
        with pytest.raises(RuntimeError):
            forward(torch.ones(shape))
