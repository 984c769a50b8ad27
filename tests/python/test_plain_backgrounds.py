"""Images whose windows repeat. Max pooling then has ties, which rounding noise must not break."""

import copy

import pytest
import torch
import torchvision

import retrograd
from retrograd.torch import accelerate

SIZE = 64


def framed(colour, top=16, left=16):
    image = torch.full((1, 3, SIZE, SIZE), colour)
    inside = ..., slice(top, SIZE - top), slice(left, SIZE - left)
    image[inside] = torch.rand(1, 3, SIZE, SIZE)[inside]
    return image


IMAGES = {
    "white": lambda: framed(1.0),
    "grey": lambda: framed(0.37),
    "black": lambda: framed(0.0, 13, 18),
    "letterbox": lambda: framed(0.45, 6, 0),
    "stripes": lambda: torch.rand(1, 3, SIZE, 1).repeat(1, 1, 1, SIZE),
    "pixel art": lambda: torch.nn.functional.interpolate(torch.rand(1, 3, 8, 8), SIZE),
    "tiles": lambda: torch.rand(1, 3, 4, 4).repeat(1, 1, SIZE // 4, SIZE // 4),
}


@pytest.fixture(scope="module")
def models():
    torch.manual_seed(0)
    layers = torchvision.models.vgg.make_layers([64, 64, "M", 128, 128, "M", 256, 256, "M"])
    for layer in layers.modules():
        if isinstance(layer, torch.nn.Conv2d):
            # As VGG starts. Without biases, a black background is exactly 0 in every layer.
            torch.nn.init.kaiming_normal_(layer.weight)
            torch.nn.init.zeros_(layer.bias)
    model = layers.eval().requires_grad_(False)
    return accelerate(model), model, copy.deepcopy(model).double()


def gradient(model, x):
    y = model(x.requires_grad_())
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    return torch.autograd.grad(y, x, dy.to(y))[0]


@pytest.mark.parametrize("name", IMAGES)
def test_the_gradient_is_near_float64s(models, name):
    fast, stock, double = models
    torch.manual_seed(2)
    x = IMAGES[name]()
    exact = gradient(double, x.double())
    ours, pytorch = (
        float((gradient(model, x.clone()) - exact).norm() / exact.norm()) for model in (fast, stock)
    )
    assert fast.report() == []
    assert ours <= max(0.05, 3 * pytorch)


@pytest.mark.parametrize("channels", [20, 64])
@pytest.mark.parametrize("corner", [3, 4, 5, 6])
@pytest.mark.parametrize("level", [0, 0.37], ids=["black", "grey"])
def test_noise_opens_no_relu_on_a_flat_patch_wherever_the_tiles_cut_it(level, corner, channels):
    torch.manual_seed(3)
    x, weight = torch.randn(2, channels, 19, 19), torch.randn(channels, channels, 3, 3)
    x[..., corner:-2, corner:-2] = level
    # The bias brings the patch to the ReLU's corner: exactly if it is black, and else within rounding.
    bias = -level * weight.sum((1, 2, 3))
    inside = ..., slice(corner + 1, -3), slice(corner + 1, -3)
    dy = torch.zeros_like(x)
    dy[inside] = torch.randn_like(dy[inside])

    network = retrograd.Network()
    output = network.activation(network.conv(network.input(), weight, bias, padding=1), "relu")
    y, tape = network.prepare(x.shape, output, algorithm="winograd").forward(x)
    assert (y[inside] == y[inside][..., :1, :1]).all()
    assert y[inside].any() == (level != 0)
    expected = retrograd.conv_input_grad(dy * (y > 0), weight, x.shape, padding=1, algorithm="direct")
    assert (tape.backward(dy) - expected).abs().max() <= 1e-5 * expected.abs().max()
