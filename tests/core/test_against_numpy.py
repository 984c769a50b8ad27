"""Each operator through the Python package, against its definition in NumPy. Small integers sum exactly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import retrograd


def integers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype("f")


def channels_last(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def doubled(array):
    return array.repeat(2, 2).repeat(2, 3)


def scattered(dy, weight, shape, stride=1, padding=0, dilation=1, groups=1):
    """Each tap of the filter adds its share of dy to the pixels that it read."""
    n, channels, height, width = shape
    dx = np.zeros((n, channels, height + 2 * padding, width + 2 * padding), "f")
    dy, weight = dy.reshape(n, groups, -1, *dy.shape[2:]), weight.reshape(groups, -1, *weight.shape[1:])
    rows, columns = dy.shape[3:]
    for i, j in np.ndindex(weight.shape[3:]):
        share = np.einsum("ngohw,goc->ngchw", dy, weight[..., i, j]).reshape(n, channels, rows, columns)
        dx[:, :, i * dilation :: stride, j * dilation :: stride][:, :, :rows, :columns] += share
    return dx[:, :, padding : padding + height, padding : padding + width]


@given(
    channels=st.tuples(st.integers(1, 20), st.integers(1, 20)),
    size=st.tuples(st.integers(9, 20), st.integers(9, 20)),
    taps=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    stride=st.integers(1, 3),
    padding=st.integers(0, 2),
    dilation=st.integers(1, 2),
    groups=st.integers(1, 3),
    layout=st.sampled_from([np.asarray, channels_last]),
)
def test_convolution(channels, size, taps, stride, padding, dilation, groups, layout):
    shape = 2, channels[0] * groups, *size
    weight = integers(channels[1] * groups, channels[0], *taps)
    outputs = (np.array(size) + 2 * padding - dilation * (np.array(taps) - 1) - 1) // stride + 1
    dy, geometry = layout(integers(2, len(weight), *outputs)), (stride, padding, dilation, groups)
    dx = retrograd.conv_input_grad(dy, weight, shape, *geometry, algorithm="direct")
    assert_array_equal(dx, scattered(dy, weight, shape, *geometry))


@pytest.mark.parametrize(("algorithm", "error"), [("direct", 0), ("winograd", 1e-5)])
def test_a_plan_with_its_neighbours_fused_in(algorithm, error):
    shape = 2, 16, 12, 12
    dy, weight, scale = integers(2, 24, 12, 12), integers(24, 16, 3, 3), integers(24)
    add, gate = integers(*shape, seed=1), integers(*shape, seed=2)
    plan = retrograd.ConvInputGrad(weight, shape, padding=1, dy_scale=scale, algorithm=algorithm)
    expected = (scattered(dy * scale[:, None, None], weight, shape, padding=1) + add) * (gate > 0)
    assert_allclose(plan(dy, add=add, gate=gate), expected, rtol=0, atol=error * abs(expected).max())


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_relu_and_leaky_relu(dtype):
    dy, x = integers(3, 50).astype(dtype), integers(3, 50, seed=1).astype(dtype)
    assert_array_equal(retrograd.relu_grad(dy, x), dy * (x > 0), strict=True)
    assert_array_equal(retrograd.activation_grad(dy, x, "leaky_relu", slope=0.5), np.where(x > 0, dy, dy / 2))


def test_batch_norm():
    dy, x, mean, scale = integers(2, 5, 6, 7), integers(2, 5, 6, 7, seed=1), integers(5), integers(5, seed=1)
    dx, dscale, dbias = retrograd.batch_norm_grad(dy, x, mean, np.full(5, 3, "f"), scale, 1.0)
    assert_array_equal(dx, dy * scale[:, None, None] / 2)
    assert_array_equal(dscale, (dy * (x - mean[:, None, None]) / 2).sum((0, 2, 3)))
    assert_array_equal(dbias, dy.sum((0, 2, 3)))


def test_resample():
    dy = integers(2, 3, 8, 10)
    assert_array_equal(retrograd.resample_grad(dy, (2, 3, 4, 5)), dy.reshape(2, 3, 4, 2, 5, 2).sum((3, 5)))
    places = np.arange(10) / 2 - 0.25
    forward = np.array([np.interp(places, np.arange(5), pixel) for pixel in np.eye(5)])
    assert_array_equal(retrograd.resample_grad(dy, (2, 3, 8, 5), "linear"), dy @ forward.T)


def test_pooling():
    dy, x = integers(2, 3, 4, 5), np.random.default_rng(0).permutation(480).reshape(2, 3, 8, 10).astype("f")
    largest = x.reshape(2, 3, 4, 2, 5, 2).max((3, 5))
    assert_array_equal(retrograd.max_pool_grad(dy, x, 2), doubled(dy) * (x == doubled(largest)))
    assert_array_equal(retrograd.average_pool_grad(dy, x.shape, 2), doubled(dy) / 4)
    assert_array_equal(retrograd.adaptive_average_pool_grad(dy, x.shape), doubled(dy) / 4)


def test_a_residual_block_of_a_network():
    x, weight, dy = integers(2, 8, 9, 9), integers(8, 8, 3, 3), integers(2, 8, 9, 9, seed=1)
    network = retrograd.Network()
    image = network.input()
    block = network.activation(network.add(network.conv(image, weight, padding=1), image), "relu")
    y, tape = network.prepare(x.shape, block, algorithm="direct").forward(x)

    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    assert_array_equal(y, np.maximum(np.einsum("nchwij,ocij->nohw", windows, weight) + x, 0))
    gated = dy * (y > 0)
    assert_array_equal(tape.backward(dy), scattered(gated, weight, x.shape, padding=1) + gated)
