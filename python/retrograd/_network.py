"""A network with frozen weights, differentiated with respect to its inputs."""

from collections.abc import Sequence
from itertools import compress
from typing import Literal, TypeAlias

from retrograd import _native
from retrograd._native import Value
from retrograd._types import ActivationName, Algorithm, Array, Coordinates, Padding, Pair, Result, Rounding

_Shapes: TypeAlias = Sequence[int] | Sequence[Sequence[int]]


class Network:
    """A graph of layers, free of any input shape. Values are float32, and N x C x H x W or N x C.

    ```python
    network = retrograd.Network()
    y = network.activation(network.conv(network.input(), weight, padding=1), "relu")
    prepared = network.prepare(image.shape, y)
    features, tape = prepared.forward(image)
    dx = tape.backward(dy)
    ```

    Weights may have any floating type and strides. They are read when `prepare` is called.
    """

    __slots__ = ("__weakref__", "_differentiable", "_graph")

    def __init__(self) -> None:
        self._graph = _native.Graph()
        self._differentiable: tuple[bool, ...] = ()

    def input(self, *, differentiable: bool = True) -> Value:
        """Add an input. Inputs count in the order of these calls.

        What depends on no differentiable input has no backward pass, and keeps nothing on the tape.
        """
        self._differentiable += (bool(differentiable),)
        return _native.network_input(self._graph, self._differentiable[-1])

    def conv(
        self,
        x: Value,
        weight: Array,
        bias: Array | None = None,
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
        groups: int = 1,
    ) -> Value:
        """Add a 2-D convolution. The arguments are those of `conv_input_grad`."""
        return _native.network_conv(self._graph, x, weight, bias, stride, padding, dilation, groups)

    def conv_transpose(
        self,
        x: Value,
        weight: Array,
        bias: Array | None = None,
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
        groups: int = 1,
        *,
        output_padding: Pair = 0,
    ) -> Value:
        """Add a 2-D transposed convolution, whose `weight` is C_in x C_out / groups x KH x KW.

        `output_padding`, which is below the stride, adds rows and columns at the end of the result.
        """
        return _native.network_conv_transpose(
            self._graph, x, weight, bias, stride, padding, dilation, groups, output_padding
        )

    def linear(self, x: Value, weight: Array, bias: Array | None = None) -> Value:
        """Add x @ weight.T + bias, for x of N x C."""
        return _native.network_linear(self._graph, x, weight, bias)

    def batch_norm(
        self,
        x: Value,
        mean: Array,
        variance: Array,
        scale: Array,
        bias: Array | None = None,
        epsilon: float = 1e-5,
    ) -> Value:
        """Add (x - mean) / sqrt(variance + epsilon) * scale + bias, with one value of each per channel."""
        return _native.network_batch_norm(self._graph, x, mean, variance, scale, bias, epsilon)

    def activation(
        self,
        x: Value,
        function: ActivationName,
        *,
        slope: float | None = None,
        lower: float | None = None,
        upper: float | None = None,
    ) -> Value:
        """Add an activation. The arguments are those of `activation_grad`."""
        return _native.network_activation(self._graph, x, function, slope, lower, upper)

    def add(self, a: Value, b: Value) -> Value:
        """Add the sum of two values of one shape."""
        return _native.network_add(self._graph, a, b)

    def multiply(self, a: Value, b: Value) -> Value:
        """Add the product of two values of one shape, or of which one is N x C x 1 x 1."""
        return _native.network_multiply(self._graph, a, b)

    def concatenate(self, parts: Sequence[Value]) -> Value:
        """Add a concatenation along the channels."""
        return _native.network_concatenate(self._graph, _several(parts))

    def flatten(self, x: Value) -> Value:
        """Add a reshape from N x C x H x W to N x CHW."""
        return _native.network_flatten(self._graph, x)

    def max_pool(
        self,
        x: Value,
        window: Pair,
        stride: Pair | None = None,
        padding: Padding = 0,
        dilation: Pair = 1,
        *,
        ceil_mode: bool = False,
    ) -> Value:
        """Add max pooling, over at most 256 elements. The arguments are those of `max_pool_grad`."""
        return _native.network_max_pool(self._graph, x, window, stride, padding, dilation, ceil_mode)

    def average_pool(
        self,
        x: Value,
        window: Pair,
        stride: Pair | None = None,
        padding: Padding = 0,
        *,
        ceil_mode: bool = False,
        include_padding: bool = True,
    ) -> Value:
        """Add average pooling. The arguments are those of `average_pool_grad`."""
        return _native.network_average_pool(
            self._graph, x, window, stride, padding, ceil_mode, include_padding
        )

    def adaptive_average_pool(self, x: Value, size: Pair = 1) -> Value:
        """Add average pooling to a given height and width."""
        return _native.network_adaptive_average_pool(self._graph, x, size)

    def resample(
        self,
        x: Value,
        size: Pair | None = None,
        mode: Literal["nearest", "linear"] = "nearest",
        *,
        coordinates: Coordinates | None = None,
        rounding: Rounding | None = None,
        scales: Sequence[float] | None = None,
    ) -> Value:
        """Add a resample to the height and width `size`, or by `scales`, which are (1, 1, height, width).

        The other arguments are those of `resample_grad`.
        """
        return _native.network_resample(self._graph, x, size, mode, coordinates, rounding, scales)

    def shape_of(self, value: Value, input_shape: _Shapes) -> tuple[int, ...]:
        """Return the shape that `value` has for an input shape, or for a list with one for each input."""
        return _native.network_shape_of(self._graph, value, _shapes(input_shape))

    def prepare(
        self,
        input_shape: _Shapes,
        output: Value | Sequence[Value],
        *,
        algorithm: Algorithm = "auto",
        reuse: Sequence["PreparedNetwork"] = (),
        recycle: "PreparedNetwork | None" = None,
    ) -> "PreparedNetwork":
        """Fuse the layers that `output` needs, and pack a copy of their weights.

        Args:
            input_shape: A shape, or a list with one for each input. `backward` returns an array for the
                former, and a tuple for the latter. The batch size is only what the kernels are chosen for.
            output: A value, or a list of them. `forward` returns an array or a tuple, likewise.
            algorithm: "direct" keeps true zeros in the gradient. "winograd" is used wherever it applies.
                "auto" picks the cheaper for each layer.
            reuse: Networks whose packed filters are shared, wherever the values and the packing are the same.
            recycle: One more, which cannot run afterwards. Its memory serves for the filters that have
                changed, unless a tape or another network still needs it.
        """
        shared = [_native_of("reuse", each) for each in _several(reuse)]
        outdated = None if recycle is None else _native_of("recycle", recycle)
        prepared = _native.network_prepare(
            self._graph, _shapes(input_shape), _several(output), algorithm, shared, outdated
        )
        has_one_input = not _is_nested(input_shape)
        return PreparedNetwork(prepared, has_one_input, isinstance(output, Value), self._differentiable)


class PreparedNetwork:
    """What `Network.prepare` returns. It never changes, and may be run from many threads at once."""

    __slots__ = ("__weakref__", "_differentiable", "_has_one_input", "_has_one_output", "_prepared")

    def __init__(
        self,
        prepared: _native.Prepared,
        has_one_input: bool,
        has_one_output: bool,
        differentiable: tuple[bool, ...],
    ) -> None:
        self._differentiable = differentiable
        self._prepared = prepared
        self._has_one_input = has_one_input
        self._has_one_output = has_one_output

    def forward(
        self, x: Array | Sequence[Array], *, out: Array | Sequence[Array] | None = None
    ) -> tuple[Result, "Tape"]:
        """Return the output, and the tape for its backward pass.

        `x` is float32, with any strides and any batch size. Unless `out` is given, the output has x's layout.
        """
        outputs, tape = _native.network_forward(self._prepared, _several(x), _targets(out))
        return outputs[0] if self._has_one_output else outputs, Tape(
            tape, self._has_one_input, self._differentiable
        )

    def describe(self) -> str:
        """Return a line for each fused kernel of the two passes, for people. Its wording may change."""
        return self._prepared.describe()


class Tape:
    """What one forward pass left for the backward pass. It does not refer to that pass's arrays."""

    __slots__ = ("__weakref__", "_differentiable", "_has_one_input", "_tape")

    def __init__(self, tape: _native.Tape, has_one_input: bool, differentiable: tuple[bool, ...]) -> None:
        self._differentiable = differentiable
        self._tape = tape
        self._has_one_input = has_one_input

    def backward(
        self, dy: Array | Sequence[Array | None], *, out: Array | Sequence[Array | None] | None = None
    ) -> Result:
        """Return the gradient of the input for that of the output. Call it as often as you like.

        In a list of gradients, None counts as zeros. Unless `out` is given, the result has dy's layout.
        An input that is not differentiable has None in the result, and in `out`.
        """
        targets = _targets(out)
        if targets is not None and len(targets) == len(self._differentiable):
            targets = tuple(compress(targets, self._differentiable))
        computed = iter(_native.network_backward(self._tape, _several(dy), targets))
        gradients = tuple(next(computed) if each else None for each in self._differentiable)
        return gradients[0] if self._has_one_input else gradients

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        return self._tape.bytes()


def _native_of(name: str, given: object) -> _native.Prepared:
    if not isinstance(given, PreparedNetwork):
        raise TypeError(
            f"Network.prepare: {name} has a {type(given).__name__}, but takes what prepare returns"
        )
    return given._prepared


def _several(given: object) -> tuple[object, ...]:
    return tuple(given) if isinstance(given, Sequence) else (given,)


def _targets(out: object) -> tuple[object, ...] | None:
    return None if out is None else _several(out)


def _is_nested(shapes: object) -> bool:
    return isinstance(shapes, Sequence) and any(isinstance(each, Sequence) for each in shapes)


def _shapes(shapes: _Shapes) -> tuple[object, ...]:
    return tuple(shapes) if _is_nested(shapes) else (shapes,)
