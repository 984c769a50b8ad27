"""The gradients of activations and of pooling. They run on the CPU."""

from collections.abc import Sequence

from retrograd import _native
from retrograd._types import ActivationName, Array, Padding, Pair, Result


def activation_grad(
    dy: Array,
    x: Array,
    function: ActivationName,
    *,
    slope: float | None = None,
    lower: float | None = None,
    upper: float | None = None,
    out: Array | None = None,
) -> Result:
    """Return dy * f'(x), for rank 1 to 8.

    Args:
        dy: The gradient of the activation's output.
        x: The activation's input, with dy's shape.
        function: "relu", "relu6", "clip", "leaky_relu", or one without parameters, such as "silu", "gelu",
            "gelu_tanh", "sigmoid", "hard_swish" and "hard_sigmoid". They are as PyTorch defines them.
        slope: For "leaky_relu": the slope where x <= 0. By default 0.01.
        lower: For "clip": the gradient is 0 where x <= lower.
        upper: For "clip": the gradient is 0 where x >= upper.
        out: Where to write dx. It may be dy or x.
    """
    return _native.activation_grad(dy, x, function, slope, lower, upper, out)


def max_pool_grad(
    dy: Array,
    x: Array,
    window: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    dilation: Pair = 1,
    *,
    ceil_mode: bool = False,
    out: Array | None = None,
) -> Result:
    """Return the gradient of 2-D max pooling: dy goes to the first of the largest x in each window.

    Args:
        dy: The gradient of the pooled output, N x C x OH x OW.
        x: The input, N x C x H x W.
        window: An int, or (height, width).
        stride: Likewise. By default the window's size.
        padding: As for `conv_input_grad`.
        dilation: An int, or (height, width).
        ceil_mode: Whether a last window may hang over the end.
        out: Where to write dx.
    """
    return _native.max_pool_grad(dy, x, window, stride, padding, dilation, ceil_mode, out)


def average_pool_grad(
    dy: Array,
    input_shape: Sequence[int],
    window: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    *,
    ceil_mode: bool = False,
    include_padding: bool = True,
    out: Array | None = None,
) -> Result:
    """Return the gradient of 2-D average pooling, with the shape `input_shape`.

    `include_padding` says whether padding counts in the divisor. The rest is as for `max_pool_grad`.
    """
    return _native.average_pool_grad(
        dy, input_shape, window, stride, padding, ceil_mode, include_padding, out
    )


def adaptive_average_pool_grad(dy: Array, input_shape: Sequence[int], *, out: Array | None = None) -> Result:
    """Return the gradient of PyTorch's `adaptive_avg_pool2d` from `input_shape` to dy's shape."""
    return _native.adaptive_average_pool_grad(dy, input_shape, out)
