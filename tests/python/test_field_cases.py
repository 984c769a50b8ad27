"""Inputs on which other libraries have failed their users, through NumPy, torch tensors and autograd."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

import retrograd
import retrograd.torch
from oracles import (
    Conv,
    assert_near,
    assert_same,
    input_gradient,
    integers,
    laid_out,
    normal,
    poisoned,
    served,
)


def on_tensors(conv, dy, weight, layout):
    dx = poisoned(conv.input_shape, dy.dtype, layout)
    return retrograd.conv_input_grad(dy, weight, conv.input_shape, *conv.options, algorithm="direct", out=dx)


def on_numpy_with_a_plan(conv, dy, weight, layout):
    dx = poisoned(conv.input_shape, dy.dtype, layout)
    plan = retrograd.ConvInputGrad(weight.numpy(), conv.input_shape, *conv.options, algorithm="direct")
    plan(dy.numpy(), out=dx.numpy())
    return dx


def under_autograd(conv, dy, weight, layout):
    x = laid_out(torch.zeros(conv.input_shape, dtype=dy.dtype), layout)
    with retrograd.torch.enable(algorithm="direct"):
        dx = input_gradient(lambda x: conv.forward(x, weight), x, dy)
    assert served("convolution_backward") == (1, 0)
    return dx


@pytest.fixture(params=[on_tensors, on_numpy_with_a_plan, under_autograd])
def front_end(request):
    return request.param


CONVOLUTIONS = {
    "last row beyond every window": Conv((1, 9, 32, 32), 3, (5, 5), (3, 3), (1, 1)),
    "1x1 skips pixels, odd": Conv((2, 5, 7, 7), 4, (1, 1), (2, 2)),
    "1x1 skips pixels, even": Conv((2, 5, 8, 8), 4, (1, 1), (2, 2)),
    "padding beyond the filter": Conv((1, 3, 5, 6), 2, (3, 3), padding=(4, 4)),
    "unequal axes": Conv((1, 3, 17, 6), 2, (5, 1), (3, 1)),
    "a layer that suits winograd": Conv((2, 64, 28, 28), 64, (3, 3), padding=(1, 1)),
    "depthwise, a channel tail": Conv((2, 24, 13, 13), 24, (3, 3), (2, 2), (1, 1), groups=24),
    "depthwise, dilated": Conv((1, 8, 11, 11), 8, (3, 3), dilation=(2, 2), groups=8),
    "depthwise, multiplier 3": Conv((1, 4, 8, 8), 12, (3, 3), (2, 2), (1, 1), groups=4),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_in_every_pair_of_layouts(front_end, name):
    conv = CONVOLUTIONS[name]
    dy, weight = conv.operands()
    expected = conv.expected(dy, weight)
    for dy_layout, dx_layout in itertools.product(["first", "last"], repeat=2):
        assert_same(front_end(conv, laid_out(dy, dy_layout), weight, dx_layout), expected)


@pytest.mark.parametrize("weight_layout", ["first", "transposed", "sliced"])
def test_each_group_keeps_its_filters_in_any_view(front_end, weight_layout):
    conv = Conv((1, 4, 6, 6), 6, (3, 3), groups=2)
    dy, weight = conv.operands()[0], torch.arange(108.0).view(6, 2, 3, 3)
    assert_same(front_end(conv, dy, laid_out(weight, weight_layout), "first"), conv.expected(dy, weight))


@pytest.mark.parametrize("layout", ["first", "last"])
def test_dy_broadcast_from_one_element(front_end, layout):
    conv = Conv((2, 20, 9, 9), 18, (3, 3), padding=(1, 1))
    dy, weight = conv.operands()
    dy = torch.ones(()).expand(dy.shape)
    assert_same(front_end(conv, dy, weight, layout), conv.expected(dy, weight))


@pytest.mark.parametrize("subnormal", [0, 1], ids=["dy", "weight"])
def test_subnormals_are_not_flushed(front_end, subnormal):
    conv = Conv((1, 4, 6, 6), 3, (3, 3))
    operands = list(conv.operands())
    operands[subnormal] *= 2.0**-140
    expected = conv.expected(*operands)
    assert expected.any()
    assert_same(front_end(conv, *operands, "last"), expected)


def test_depthwise_same_puts_the_odd_padding_after():
    dy, weight = integers(1, 12, 4, 4), integers(12, 1, 3, 3, seed=1)
    padded = Conv((1, 4, 9, 9), 12, (3, 3), (2, 2), groups=4).expected(dy, weight)
    assert_same(retrograd.conv_input_grad(dy, weight, (1, 4, 8, 8), 2, "same", groups=4), padded[..., :8, :8])


@pytest.mark.parametrize("library", [np, torch])
def test_an_empty_batch_and_an_input_smaller_than_the_filter(library):
    weight = library.ones((4, 2, 3, 3))
    assert retrograd.conv_input_grad(library.ones((0, 4, 3, 3)), weight, (0, 2, 5, 5)).shape == (0, 2, 5, 5)
    dx = library.full((1, 2, 2, 2), np.nan)
    retrograd.conv_input_grad(library.ones((1, 4, 0, 0)), weight, dx.shape, out=dx)
    assert (dx == 0).all()


def batch_norm_directly(dy, x, mean, variance, scale):
    return retrograd.batch_norm_grad(dy, x, mean, variance, scale)


def batch_norm_under_autograd(dy, x, mean, variance, scale):
    leaves = [tensor.detach().requires_grad_() for tensor in (x, scale, torch.zeros_like(scale))]
    with retrograd.torch.enable():
        gradients = torch.autograd.grad(
            functional.batch_norm(leaves[0], mean, variance, *leaves[1:]), leaves, dy
        )
    assert served("native_batch_norm_backward") == (1, 0)
    return gradients


@pytest.fixture(params=[batch_norm_directly, batch_norm_under_autograd])
def batch_norm(request):
    return request.param


@pytest.mark.parametrize(("dy_layout", "x_layout"), [("first", "last"), ("last", "first")])
def test_batch_norm_with_mixed_layouts(batch_norm, dy_layout, x_layout):
    dy, x = integers(3, 19, 5, 7), integers(3, 19, 5, 7, seed=1)
    parameters = (integers(19, seed=2), torch.full((19,), 4.0), integers(19, seed=3))
    mixed = batch_norm(laid_out(dy, dy_layout), laid_out(x, x_layout), *parameters)
    torch.testing.assert_close(mixed, batch_norm(dy, x, *parameters))


def test_float16_sums_do_not_overflow(batch_norm):
    dy = torch.ones(16, 3, 224, 224, dtype=torch.float16)
    assert batch_norm(dy, dy, *[torch.ones(3)] * 3)[2].tolist() == [802816] * 3
    dy[8:] = -1
    assert batch_norm(dy, dy, *[torch.ones(3, dtype=torch.float16)] * 3)[2].tolist() == [0] * 3


def test_the_given_scales_pick_the_pixels():
    dx = retrograd.resample_grad(np.ones((2, 8), "f"), (2, 4), scales=(1.25, 2.1))
    assert dx.tolist() == [[6, 4, 4, 2], [0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("interpolation", "convention", "operator"),
    [
        ({"mode": "nearest"}, {}, "upsample_nearest2d_backward"),
        ({"mode": "nearest-exact"}, {"coordinates": "half_pixel"}, "_upsample_nearest_exact2d_backward"),
        ({"mode": "bilinear"}, {"mode": "linear"}, "upsample_bilinear2d_backward"),
        (
            {"mode": "bilinear", "align_corners": True},
            {"mode": "linear", "coordinates": "align_corners"},
            "upsample_bilinear2d_backward",
        ),
    ],
)
def test_resample_transposes_the_forward_pass_for_every_pair_of_sizes(interpolation, convention, operator):
    # In 2-D: PyTorch's 1-D forward pass of nearest-exact rounds three ties unlike its own backward pass.
    gradients = normal(64)
    with retrograd.torch.enable():
        for inputs, outputs in itertools.product(range(1, 65), repeat=2):
            dy = gradients[:outputs]
            basis = torch.eye(inputs).view(1, inputs, 1, inputs).requires_grad_()
            matrix = functional.interpolate(basis, (1, outputs), **interpolation)
            expected = matrix.detach()[0, :, 0] @ dy
            (through_autograd,) = torch.autograd.grad(matrix, basis, dy.expand_as(matrix))
            for dx in (retrograd.resample_grad(dy, (inputs,), **convention), through_autograd):
                assert (dx - expected).abs().max() < 5e-5, (inputs, outputs)
    assert served(operator) == (64 * 64, 0)


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resample_gives_the_same_bits_on_any_number_of_threads(mode):
    dy = normal(4, 16, 97, 101)
    results = []
    for threads in (1, 2, 3, 7):
        retrograd.set_num_threads(threads)
        results.append(retrograd.resample_grad(dy.numpy(), (4, 16, 40, 33), mode))
    assert len({dx.tobytes() for dx in results}) == 1
    assert_near(torch.from_numpy(results[0]).sum((2, 3)), dy.sum((2, 3)))
