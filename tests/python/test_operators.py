"""The Python functions against PyTorch's autograd, on seeded random shapes, types and strides."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import conformance
import retrograd
from oracles import (
    FLOAT_TYPES,
    LAYOUTS,
    Conv,
    assert_near,
    assert_same,
    convolutions,
    input_gradient,
    integers,
    laid_out,
    normal,
    poisoned,
)

types = st.sampled_from(FLOAT_TYPES)
layouts = st.sampled_from(LAYOUTS)
shapes = st.lists(st.integers(1, 4), min_size=1, max_size=8) | st.lists(
    st.integers(1, 35), min_size=1, max_size=3
)


@given(convolutions(), types, layouts, layouts, layouts)
def test_convolution_is_exact_on_integers(conv, dtype, dy_layout, weight_layout, dx_layout):
    dy, weight = conv.operands(dtype=dtype)
    dx = poisoned(conv.input_shape, dtype, dx_layout)
    arguments = (laid_out(dy, dy_layout), laid_out(weight, weight_layout), conv.input_shape, *conv.options)
    assert retrograd.conv_input_grad(*arguments, algorithm="direct", out=dx) is dx
    assert_same(dx, conv.expected(dy, weight))


@given(convolutions(), layouts)
def test_a_plan_fuses_scale_add_and_gate(conv, layout):
    dy, weight = conv.operands()
    scale = integers(conv.filters, seed=3)
    add, gate = (laid_out(integers(*conv.input_shape, seed=seed), layout) for seed in (4, 5))
    expected = torch.where(gate > 0, conv.expected(dy * scale.view(-1, 1, 1), weight) + add, 0)

    plan = retrograd.ConvInputGrad(
        weight, conv.input_shape, *conv.options, dy_scale=scale, algorithm="direct"
    )
    weight.zero_()
    scale.zero_()
    assert (plan.input_shape, plan.output_shape) == (conv.input_shape, dy.shape)
    assert_same(plan(laid_out(dy, layout), add=add, gate=gate), expected)


@given(convolutions())
def test_convolution_is_the_adjoint_of_the_forward_pass(conv):
    dy, weight = conv.operands(dtype=torch.float64)
    x = integers(*conv.input_shape, seed=3, dtype=torch.float64)
    dx = retrograd.conv_input_grad(dy, weight, x.shape, *conv.options, algorithm="direct")
    assert (conv.forward(x, weight) * dy).sum() == (x * dx).sum()


@pytest.mark.parametrize("algorithm", ["auto", "direct", "winograd"])
def test_every_algorithm_is_within_its_stated_error(algorithm):
    conv = Conv((2, 48, 19, 21), 40, (3, 3), padding=(1, 1))
    dy, weight = conv.operands(normal)
    dx = retrograd.conv_input_grad(dy, weight, conv.input_shape, padding=1, algorithm=algorithm)
    assert_near(dx, conv.expected(dy, weight))


@pytest.mark.parametrize(
    ("padding", "left_right_top_bottom"),
    [
        (1, (1, 1, 1, 1)),
        ((2, 0), (0, 0, 2, 2)),
        (((0, 3), (2, 1)), (2, 1, 0, 3)),
        (np.array([[0, 3], [2, 1]]), (2, 1, 0, 3)),
        ("valid", (0, 0, 0, 0)),
        ("same", (1, 1, 0, 1)),
    ],
)
def test_the_spellings_of_padding(padding, left_right_top_bottom):
    x, weight = integers(1, 2, 8, 7), integers(3, 2, 3, 3, seed=1)

    def forward(x):
        return functional.conv2d(functional.pad(x, left_right_top_bottom), weight, stride=2)

    dy = integers(*forward(x).shape, seed=2)
    assert_same(retrograd.conv_input_grad(dy, weight, x.shape, 2, padding), input_gradient(forward, x, dy))


@given(shapes, types, layouts, layouts)
def test_relu(shape, dtype, dy_layout, x_layout):
    dy, x = normal(*shape, dtype=dtype), integers(*shape, seed=1, dtype=dtype)
    dx = retrograd.relu_grad(laid_out(dy, dy_layout), laid_out(x, x_layout))
    assert_same(dx, input_gradient(torch.relu, x, dy))


def test_relu_selects_and_has_two_answers_for_nan():
    dy, x = np.array([np.nan, np.nan, 3, 4], "f"), np.array([-1, 0, np.nan, 1], "f")
    assert retrograd.relu_grad(dy, x).tolist() == [0, 0, 0, 4]
    assert retrograd.relu_grad(dy, x, nan="pass").tolist() == [0, 0, 3, 4]


@given(shapes, st.data(), layouts, layouts, st.booleans())
def test_batch_norm_with_any_broadcast(shape, data, dy_layout, x_layout, is_gated):
    kept = [data.draw(st.sampled_from([1, size])) for size in shape]
    dy, x, gate = (integers(*shape, seed=seed) for seed in range(3))
    # With these variances r is a power of two, so every result is exact.
    mean, variance, scale = (
        integers(*kept, seed=3),
        4.0 ** integers(*kept, seed=4) / 2,
        integers(*kept, seed=5),
    )
    variance = variance.clamp(min=0.5) * 2 - 0.25

    leaves = [tensor.double().requires_grad_() for tensor in (x, scale, torch.zeros(kept))]
    y = (leaves[0] - mean) / (variance + 0.25).sqrt() * leaves[1] + leaves[2]
    expected = torch.autograd.grad(y, leaves, (dy * (gate > 0) if is_gated else dy).double())

    dy, x = laid_out(dy, dy_layout), laid_out(x, x_layout)
    actual = retrograd.batch_norm_grad(dy, x, mean, variance, scale, 0.25, dy_gate=gate if is_gated else None)
    assert_same(actual, [gradient.float() for gradient in expected])


@pytest.mark.parametrize("outputs", [("dx",), ["dscale"], {"dbias", "dx"}, "dbias", ()])
def test_batch_norm_returns_none_for_what_was_not_asked(outputs):
    arguments = (normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(3), torch.ones(3), normal(3, seed=2))
    full = dict(zip(("dx", "dscale", "dbias"), retrograd.batch_norm_grad(*arguments), strict=True))
    expected = [value if name in outputs else None for name, value in full.items()]
    torch.testing.assert_close(retrograd.batch_norm_grad(*arguments, outputs=outputs), expected)


def test_resample_gives_the_example_of_directml():
    dx = retrograd.resample_grad(
        np.array([[4, 5, 6]], "f"),
        (2, 2),
        scales=(0.5, 1.5),
        input_offsets=(0.5, 0.5),
        output_offsets=(-0.5, -0.5),
    )
    assert dx.tolist() == [[9, 6], [0, 0]]


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [("floor", [15, 240]), ("ceil", [1, 254]), ("half_down", [7, 248]), ("half_up", [3, 252])],
)
def test_the_roundings_of_nearest(rounding, expected):
    # The outputs read positions 0, 1/4, 2/4 ... 7/4, and each sets its own bit.
    assert retrograd.resample_grad(2.0 ** np.arange(8), (2,), rounding=rounding).tolist() == expected


def test_cases_from_the_test_suites_of_other_projects():
    conformance.check_operators()
