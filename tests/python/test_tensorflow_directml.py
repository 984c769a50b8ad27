"""RESAMPLE_GRAD as Microsoft's tensorflow-directml-plugin writes it, against TensorFlow's own gradients."""

import itertools
from fractions import Fraction

import pytest
import torch

from front_ends import c_abi, directml, tensorflow_resize
from front_ends.tensorflow_style import inside
from oracles import assert_near, assert_same, normal

pytestmark = [
    pytest.mark.parametrize("front_end", [c_abi, directml], ids=["c", "directml"]),
    pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "align_corners"]),
]

# The height and width of the forward pass's input, and of its output.
RESIZES = [
    ((2, 2), (1, 3)),
    ((4, 6), (8, 12)),
    ((8, 12), (4, 6)),
    ((3, 5), (9, 20)),
    ((5, 7), (8, 3)),
    ((9, 4), (5, 7)),
    ((6, 6), (6, 6)),
    ((1, 1), (4, 5)),
    ((7, 4), (1, 1)),
    ((32, 24), (48, 17)),
]


def scale_of(inputs, outputs, coordinates):
    ends = coordinates == "align_corners" and inputs > 1
    return Fraction(outputs - ends, inputs - ends)


def ours(front_end, mode, coordinates, dy, size):
    scales = [float(scale_of(*pair, coordinates)) for pair in zip(size, dy.shape[1:3], strict=True)]
    input_offset = -0.5 if coordinates == "half_pixel" else 0
    # To take the floor, it moves the position by half a pixel and lets it round.
    output_offset = 0.5 if (mode, coordinates) == ("nearest", "asymmetric") else -input_offset
    return front_end.resample_grad(
        dy,
        (dy.shape[0], *size, dy.shape[3]),
        mode,
        coordinates="tensorflow_directml",
        scales=[1, *scales, 1],
        input_offsets=[-0.5, input_offset, input_offset, -0.5],
        output_offsets=[0.5, output_offset, output_offset, 0.5],
    )


def tensorflows(mode, coordinates, cases):
    arrays = [(dy.numpy(), size) for dy, size in cases]
    return map(torch.from_numpy, inside("stock", tensorflow_resize.gradients, mode, coordinates, arrays))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_images_get_tensorflows_gradient(front_end, coordinates, mode):
    cases = [(normal(2, *output, 3), size) for size, output in RESIZES]
    for case, expected in zip(cases, tensorflows(mode, coordinates, cases), strict=True):
        assert_near(ours(front_end, mode, coordinates, *case), expected)


def rows(longest):
    """A case for each pair of widths. Channel o of its gradient shows what output o read."""
    widths = itertools.product(range(1, longest + 1), repeat=2)
    return [(torch.eye(outputs)[None, None], (1, inputs)) for inputs, outputs in widths]


def test_linear_has_tensorflows_weights_for_every_pair_of_sizes(front_end, coordinates):
    cases = rows(24)
    for case, expected in zip(cases, tensorflows("linear", coordinates, cases), strict=True):
        assert_near(ours(front_end, "linear", coordinates, *case), expected)


def test_nearest_picks_tensorflows_pixel_unless_a_rounded_scale_decides_a_tie(front_end, coordinates):
    cases = rows(24)
    half = Fraction(1, 2)
    for (dy, size), expected in zip(cases, tensorflows("nearest", coordinates, cases), strict=True):
        dx = ours(front_end, "nearest", coordinates, dy, size)
        assert_same(dx.sum(2), expected.sum(2))
        scale = scale_of(size[1], dy.shape[2], coordinates)
        moves = (dx.argmax(2) - expected.argmax(2)).flatten()
        for output in moves.nonzero().flatten().tolist():
            position = (output + half * (coordinates == "half_pixel")) / scale
            assert (position + half * (coordinates == "align_corners")).denominator == 1
            assert abs(moves[output]) == 1
            # One divides by the scale and the other multiplies by its inverse.
            assert any(float(torch.tensor(float(factor))) != factor for factor in (scale, 1 / scale))
