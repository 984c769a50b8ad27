"""Inputs, and the gradients that PyTorch's stock kernels give for them."""

from dataclasses import dataclass

import torch
from hypothesis import strategies as st
from torch.nn import functional

import retrograd.torch

FLOAT_TYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
LAYOUTS = ["first", "last", "sliced", "transposed"]


def integers(*shape, seed=0, dtype=torch.float32):
    """Small enough that every sum is exact in float32, so that any difference is a fault."""
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def normal(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def laid_out(tensor, layout):
    """The same values with other strides."""
    if layout == "first" or tensor.dim() < 2:
        return tensor.contiguous()
    if layout == "last":
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    if layout == "transposed":
        return tensor.transpose(0, -1).contiguous().transpose(0, -1)
    wider = tensor.new_full((*tensor.shape[:-1], 2 * tensor.shape[-1] + 1), torch.nan)
    return wider[..., 1::2].copy_(tensor)


def poisoned(shape, dtype=torch.float32, layout="first"):
    return laid_out(torch.full(tuple(shape), torch.nan, dtype=dtype), layout)


def input_gradient(forward, x, dy):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(forward(x), x, dy)[0]


def served(operator):
    """(ours, stock) since the last enable()."""
    calls = retrograd.torch.stats()[operator]
    return calls["ours"], calls["stock"]


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def assert_near(actual, expected, tolerance=1e-5):
    """Within `tolerance` of the largest value."""
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=tolerance * float(expected.detach().abs().max())
    )


@dataclass(frozen=True)
class Conv:
    input_shape: tuple
    filters: int
    taps: tuple
    stride: tuple = (1, 1)
    padding: tuple = (0, 0)
    dilation: tuple = (1, 1)
    groups: int = 1

    @property
    def options(self):
        return self.stride, self.padding, self.dilation, self.groups

    def operands(self, make=integers, dtype=torch.float32):
        """(dy, weight)"""
        batch, channels, *sizes = self.input_shape
        axes = zip(sizes, self.taps, self.stride, self.padding, self.dilation, strict=True)
        outputs = [(n + 2 * pad - (taps - 1) * gap - 1) // step + 1 for n, taps, step, pad, gap in axes]
        dy = make(batch, self.filters, *outputs, seed=1, dtype=dtype)
        return dy, make(self.filters, channels // self.groups, *self.taps, seed=2, dtype=dtype)

    def forward(self, x, weight):
        return functional.conv2d(x, weight, None, *self.options)

    def expected(self, dy, weight):
        """Computed in float64, and rounded once."""
        assert not retrograd.torch.is_enabled()
        x = torch.zeros(self.input_shape, dtype=torch.float64)
        return input_gradient(lambda x: self.forward(x, weight.double()), x, dy.double()).to(dy.dtype)


@st.composite
def convolutions(draw):
    def pair(low, high):
        return draw(st.integers(low, high)), draw(st.integers(low, high))

    groups = draw(st.sampled_from([1, 1, 1, 2, 3, 17]))
    channels, filters = (groups * count for count in pair(1, 35 if groups == 1 else 3))
    taps, stride, padding, dilation = pair(1, 4), pair(1, 3), pair(0, 4), pair(1, 2)
    axes = zip(taps, padding, dilation, pair(0, 12), strict=True)
    sizes = [max((count - 1) * gap + 1 - 2 * pad, 1) + spare for count, pad, gap, spare in axes]
    return Conv((draw(st.integers(1, 3)), channels, *sizes), filters, taps, stride, padding, dilation, groups)
