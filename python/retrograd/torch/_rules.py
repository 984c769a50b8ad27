"""The table of operators that have a layer. A rule takes its operator's arguments, under their names.

A rule is registered by name, and serves every spelling of that name: `torch.relu`, `F.relu`, `x.relu()`,
`x.relu_()` and `torch.ops.aten.relu`. It raises Unsupported for a call that the layer would not match.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from retrograd import _native
from retrograd.torch._builder import Builder, Symbol, Unsupported

_Rule = Callable[..., Symbol]
RULES: dict[str, _Rule] = {}
# The layers that make a region worth running.
FILTERED = ("conv2d", "conv_transpose2d", "linear")
# The rules whose result may be a view of their input.
VIEWS = ("flatten", "reshape", "squeeze", "contiguous")

_NAMESPACES = (torch, F, torch._C._nn, torch.special, torch.ops.aten, operator, Tensor, torch._C.TensorBase)
# The name of the rule, by function and by the name of a method.
_NAMES: dict[object, str] = {}


def rule_name(node: fx.Node) -> str | None:
    """Return the key in RULES for a node, if it has one."""
    if node.op not in ("call_function", "call_method"):
        return None
    return _NAMES.get(getattr(node.target, "overloadpacket", node.target))


def _rule(name: str, *synonyms: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES[name] = rule
        for word in (name, *synonyms):
            for spelling in (word, f"{word}_", f"i{word}", f"__{word}__", f"__i{word}__"):
                functions = [getattr(each, spelling) for each in _NAMESPACES if hasattr(each, spelling)]
                _NAMES.update(dict.fromkeys([spelling, *functions], name))
        return rule

    return register


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def _pair(value: Any) -> Any:
    """PyTorch lets a list of one stand for both axes."""
    return value[0] if isinstance(value, Sequence) and len(value) == 1 else value


@_rule("conv2d")
def _conv(
    to: Builder,
    input: Symbol,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Symbol:
    padding = _pair(padding)
    if isinstance(input, Symbol) and input.padding and input.base and not isinstance(padding, str):
        own = padding if isinstance(padding, Sequence) else (padding, padding)
        padding = [(before + n, after + n) for (before, after), n in zip(input.padding, own, strict=True)]
        input = input.base
    return to.layer("conv", input, weight, bias, _pair(stride), padding, _pair(dilation), groups)


@_rule("conv_transpose2d")
def _conv_transpose(
    to: Builder,
    input: Symbol,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Symbol:
    sizes = map(_pair, (stride, padding, dilation))
    return to.layer(
        "conv_transpose", input, weight, bias, *sizes, groups, output_padding=_pair(output_padding)
    )


@_rule("pad")
def _pad(to: Builder, input: Symbol, pad: Any, mode: str = "constant", value: float | None = None) -> Symbol:
    _require(mode == "constant" and not value and min(pad) >= 0, "it does not pad with zeros")
    _require(len(input.shape) == 4 and len(pad) in (2, 4), "it does not pad the height and width")
    left, right, top, bottom = (*pad, 0, 0)[:4]
    batch, channels, height, width = input.shape
    shape = (batch, channels, top + height + bottom, left + width + right)
    return Symbol(shape, input.needs_gradient, base=input, padding=((top, bottom), (left, right)))


@_rule("linear")
def _linear(to: Builder, input: Symbol, weight: Tensor, bias: Tensor | None = None) -> Symbol:
    _require(len(input.shape) == 2, "its input is not N x C")
    return to.layer("linear", input, weight, bias)


@_rule("batch_norm")
def _batch_norm(
    to: Builder,
    input: Symbol,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Symbol:
    _require(not training, "it uses the batch's own statistics: call eval() on the module")
    scale = torch.ones(input.shape[1], dtype=torch.float32, device="cpu") if weight is None else weight
    return to.layer("batch_norm", input, running_mean, running_var, scale, bias, eps)


def _weights_first(
    to: Builder,
    input: Symbol,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Symbol:
    return _batch_norm(to, input, running_mean, running_var, weight, bias, training, momentum, eps)


# These spellings take their arguments in another order.
RULES["aten.batch_norm"] = _weights_first
_NAMES.update(dict.fromkeys([torch.batch_norm, torch.ops.aten.batch_norm], "aten.batch_norm"))


def _activation(function: str) -> _Rule:
    def rule(to: Builder, input: Symbol, inplace: object = False) -> Symbol:
        _require(isinstance(inplace, bool), "the layer takes no parameters")
        return to.layer("activation", input, function)

    return rule


# PyTorch writes hard_swish as one word. A rule further down replaces one of these.
for _function in ("relu", "relu6", *_native.CURVES):
    _rule(_function.replace("_", ""), _function)(_activation(_function))
_rule("sigmoid", "expit")(RULES["sigmoid"])


@_rule("hardtanh")
def _hardtanh(
    to: Builder, input: Symbol, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Symbol:
    return to.layer("activation", input, "clip", lower=min_val, upper=max_val)


@_rule("leaky_relu")
def _leaky_relu(to: Builder, input: Symbol, negative_slope: float = 0.01, inplace: bool = False) -> Symbol:
    return to.layer("activation", input, "leaky_relu", slope=negative_slope)


@_rule("gelu")
def _gelu(to: Builder, input: Symbol, approximate: str = "none") -> Symbol:
    return to.layer("activation", input, "gelu" if approximate == "none" else f"gelu_{approximate}")


@_rule("dropout", "dropout2d", "feature_dropout", "alpha_dropout")
def _dropout(
    to: Builder, input: Symbol, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Symbol:
    _require(not training, "it drops values at random: call eval() on the module")
    return input


@_rule("float", "to", "type_as")
def _convert(to: Builder, input: Symbol, *args: Any, dtype: Any = None, device: Any = None) -> Symbol:
    # No rule is asked for a result that is not float32 on the CPU.
    _require(not any(each is True for each in args), "it copies")
    return input


def _affine(to: Builder, x: Symbol, scale: Tensor | float, bias: Tensor | float) -> Symbol:
    """Return x * scale + bias, for constants that vary at most with the channel."""
    _require(isinstance(x, Symbol) and len(x.shape) > 1, "it has no batch and channel axes")
    shape = (1, x.shape[1], *[1] * (len(x.shape) - 2))

    def per_channel(constant: Tensor | float) -> Tensor:
        constant = torch.as_tensor(constant, dtype=torch.float32, device="cpu")
        sizes = (1,) * (len(shape) - constant.dim()) + constant.shape
        _require(sizes in (shape, (1,) * len(shape)), "its constant varies with more than the channel")
        _require(constant.isfinite().all(), "its constant is not finite")
        return constant.expand(shape).flatten()

    return to.layer("batch_norm", x, *map(per_channel, (0, 1, scale, bias)), 0)


@_rule("add", "radd")
def _add(to: Builder, input: Any, other: Any, *, alpha: float = 1) -> Symbol:
    if alpha != 1:
        other = _affine(to, other, alpha, 0) if isinstance(other, Symbol) else other * alpha
    if not isinstance(input, Symbol):
        input, other = other, input
    return to.layer("add", [input, other]) if isinstance(other, Symbol) else _affine(to, input, 1, other)


@_rule("sub", "subtract")
def _subtract(to: Builder, input: Any, other: Any, *, alpha: float = 1) -> Symbol:
    return _add(to, input, other, alpha=-alpha)


@_rule("rsub")
def _subtract_from(to: Builder, input: Any, other: Any, *, alpha: float = 1) -> Symbol:
    return _add(to, other, input, alpha=-alpha)


@_rule("neg", "negative")
def _negate(to: Builder, input: Symbol) -> Symbol:
    return _affine(to, input, -1, 0)


@_rule("mul", "multiply", "rmul")
def _multiply(to: Builder, input: Any, other: Any) -> Symbol:
    if not isinstance(input, Symbol):
        input, other = other, input
    return to.layer("multiply", [input, other]) if isinstance(other, Symbol) else _affine(to, input, other, 0)


@_rule("div", "divide", "truediv", "true_divide")
def _divide(to: Builder, input: Any, other: Any) -> Symbol:
    _require(not isinstance(other, Symbol), "its divisor is no constant")
    return _affine(to, input, 1 / torch.as_tensor(other, dtype=torch.float64, device="cpu"), 0)


@_rule("cat", "concat", "concatenate")
def _concatenate(to: Builder, tensors: Sequence[Symbol], dim: int = 0, *, axis: int = 0) -> Symbol:
    _require((dim or axis) in (1, 1 - len(tensors[0].shape)), "it is not along the channels")
    return to.layer("concatenate", list(tensors))


def _view(method: str) -> _Rule:
    def rule(to: Builder, input: Symbol, *args: Any, **kwargs: Any) -> Symbol:
        shape = getattr(input.hollow(), method)(*args, **kwargs).shape
        if shape == input.shape:
            return Symbol(
                input.shape, input.needs_gradient, to.value_of(input), base=input, lineage=input.lineage
            )
        _require(len(shape) == 2 and shape[0] == input.shape[0], "it does not flatten each image")
        result = to.layer("flatten", input)
        result.base = input
        return result

    return rule


_rule("flatten")(_view("flatten"))
_rule("reshape", "view")(_view("reshape"))
_rule("squeeze")(_view("squeeze"))
_rule("contiguous")(_view("contiguous"))


@_rule("max_pool2d")
def _max_pool(
    to: Builder,
    input: Symbol,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Symbol:
    window = map(_pair, (kernel_size, stride or None, padding, dilation))
    return to.layer("max_pool", input, *window, ceil_mode=ceil_mode)


@_rule("avg_pool2d")
def _average_pool(
    to: Builder,
    input: Symbol,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Symbol:
    _require(divisor_override is None, "it overrides the divisor")
    options = {"ceil_mode": ceil_mode, "include_padding": count_include_pad}
    return to.layer("average_pool", input, *map(_pair, (kernel_size, stride or None, padding)), **options)


@_rule("adaptive_avg_pool2d")
def _adaptive_average_pool(to: Builder, input: Symbol, output_size: Any) -> Symbol:
    return to.layer("adaptive_average_pool", input, output_size)


@_rule("mean")
def _mean(to: Builder, input: Symbol, dim: Any = None, keepdim: bool = False) -> Symbol:
    axes = sorted(axis + 4 if axis < 0 else axis for axis in dim) if isinstance(dim, Sequence) else None
    _require(axes == [2, 3], "it is not over the height and width")
    pooled = to.layer("adaptive_average_pool", input, 1)
    return pooled if keepdim else to.layer("flatten", pooled)


@_rule("interpolate")
def _interpolate(
    to: Builder,
    input: Symbol,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Symbol:
    conventions: dict[tuple[str, bool | None], tuple[str, str]] = {
        ("nearest", None): ("nearest", "asymmetric"),
        ("nearest-exact", None): ("nearest", "half_pixel"),
        ("bilinear", None): ("linear", "half_pixel"),
        ("bilinear", False): ("linear", "half_pixel"),
        ("bilinear", True): ("linear", "align_corners"),
    }
    _require(
        (mode, align_corners) in conventions and not antialias, "it is neither nearest nor plain bilinear"
    )
    _require((size is None) != (scale_factor is None), "it needs either a size or a scale")
    scales = None
    if size is None:
        factors = scale_factor if isinstance(scale_factor, Sequence) else (scale_factor, scale_factor)
        size = [math.floor(n * factor) for n, factor in zip(input.shape[2:], factors, strict=True)]
        if not recompute_scale_factor:
            scales = (1, 1, *factors)
            for n, m, factor in zip(input.shape[2:], size, factors, strict=True):
                _require(m not in (n, 2 * n) or m == n * factor, "PyTorch takes a shortcut at this size")
    kind, coordinates = conventions[mode, align_corners]
    return to.layer(
        "resample",
        input,
        tuple(size) if isinstance(size, Sequence) else size,
        kind,
        coordinates=coordinates,
        scales=scales,
    )
