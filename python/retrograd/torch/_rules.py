"""The layers that stand for PyTorch's functions. A rule takes its function's arguments, under their names."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from retrograd._types import ActivationName
from retrograd.torch._builder import Builder, Symbol, Unsupported

_Rule = Callable[..., Symbol]
RULES: dict[object, _Rule] = {}
VIEWS = (torch.flatten, torch.reshape, "flatten", "reshape", "view")


def _rule(*targets: object) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(targets, rule))
        return rule

    return register


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


@_rule(F.conv2d)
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
    return to.layer("conv", input, weight, bias, stride, padding, dilation, groups)


@_rule(F.linear)
def _linear(to: Builder, input: Symbol, weight: Tensor, bias: Tensor | None = None) -> Symbol:
    return to.layer("linear", input, weight, bias)


@_rule(F.batch_norm)
def _batch_norm(
    to: Builder,
    input: Symbol,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Symbol:
    _require(not training, "it uses the batch's own statistics")
    scale = torch.ones_like(running_mean) if weight is None else weight
    return to.layer("batch_norm", input, running_mean, running_var, scale, bias, eps)


def _activation(function: ActivationName) -> _Rule:
    return lambda to, input, inplace=False: to.layer("activation", input, function)


_rule(F.relu, torch.relu, torch.relu_, "relu", "relu_")(_activation("relu"))
_rule(F.relu6)(_activation("relu6"))
_rule(F.silu)(_activation("silu"))
_rule(torch.sigmoid, torch.sigmoid_, "sigmoid", "sigmoid_")(_activation("sigmoid"))
_rule(F.hardswish)(_activation("hard_swish"))
_rule(F.hardsigmoid)(_activation("hard_sigmoid"))


@_rule(F.hardtanh)
def _hardtanh(to: Builder, input: Symbol, min_val: float, max_val: float, inplace: bool) -> Symbol:
    return to.layer("activation", input, "clip", lower=min_val, upper=max_val)


@_rule(F.leaky_relu)
def _leaky_relu(to: Builder, input: Symbol, negative_slope: float, inplace: bool) -> Symbol:
    return to.layer("activation", input, "leaky_relu", slope=negative_slope)


@_rule(F.gelu)
def _gelu(to: Builder, input: Symbol, approximate: str = "none") -> Symbol:
    return to.layer("activation", input, "gelu" if approximate == "none" else f"gelu_{approximate}")


@_rule(F.dropout, F.dropout2d)
def _dropout(to: Builder, input: Symbol, p: float, training: bool, inplace: bool) -> Symbol:
    _require(not training and isinstance(input, Symbol), "it drops values at random")
    return input


def _affine(to: Builder, x: Symbol, scale: Tensor | float, bias: Tensor | float) -> Symbol:
    """Return x * scale + bias, for constants that vary at most with the channel."""
    _require(isinstance(x, Symbol) and len(x.shape) > 1, "it has no batch and channel axes")
    shape = (1, x.shape[1], *[1] * (len(x.shape) - 2))

    def per_channel(constant: Tensor | float) -> Tensor:
        _require(torch.as_tensor(constant, device="cpu").isfinite().all(), "its constant is not finite")
        if not isinstance(constant, Tensor):
            return torch.full(shape[1:2], constant, dtype=torch.float32, device="cpu")
        sizes = (1,) * (len(shape) - constant.dim()) + constant.shape
        _require(sizes in (shape, (1,) * len(shape)), "its constant varies with more than the channel")
        return constant.expand(shape).flatten()

    return to.layer("batch_norm", x, *map(per_channel, (0, 1, scale, bias)), 0)


@_rule(operator.add, operator.iadd, torch.add, "add", "add_")
def _add(to: Builder, input: Any, other: Any) -> Symbol:
    if not isinstance(input, Symbol):
        input, other = other, input
    return to.layer("add", input, other) if isinstance(other, Symbol) else _affine(to, input, 1, other)


@_rule(operator.mul, operator.imul, torch.mul, "mul", "mul_")
def _multiply(to: Builder, input: Any, other: Any) -> Symbol:
    if not isinstance(input, Symbol):
        input, other = other, input
    return to.layer("multiply", input, other) if isinstance(other, Symbol) else _affine(to, input, other, 0)


@_rule(operator.sub, operator.isub, torch.sub, "sub", "sub_")
def _subtract(to: Builder, input: Any, other: Any) -> Symbol:
    return _add(to, input, _affine(to, other, -1, 0) if isinstance(other, Symbol) else -other)


@_rule(operator.truediv, operator.itruediv, torch.div, "div", "div_")
def _divide(to: Builder, input: Any, other: Any) -> Symbol:
    _require(
        isinstance(other, Tensor) or (not isinstance(other, Symbol) and other), "its divisor is no constant"
    )
    return _affine(to, input, 1 / other, 0)


@_rule(torch.cat, torch.concat)
def _concatenate(to: Builder, tensors: Sequence[Symbol], dim: int = 0) -> Symbol:
    _require(dim in (1, 1 - len(tensors[0].shape)), "it is not along the channels")
    return to.layer("concatenate", list(tensors))


def _reshaped(to: Builder, x: Symbol, result: Tensor) -> Symbol:
    if result.shape == x.shape and result.dtype == torch.float32:
        return x
    _require(result.dim() == 2 and result.shape[:1] == x.shape[:1], "it does not flatten each image")
    return to.layer("flatten", x)


@_rule(torch.flatten, "flatten")
def _flatten(to: Builder, input: Symbol, start_dim: int = 0, end_dim: int = -1) -> Symbol:
    return _reshaped(to, input, input.hollow().flatten(start_dim, end_dim))


@_rule(torch.reshape, "reshape", "view")
def _reshape(to: Builder, input: Symbol, *shape: Any) -> Symbol:
    return _reshaped(to, input, input.hollow().reshape(*shape))


@_rule(F.max_pool2d)
def _max_pool(
    to: Builder,
    input: Symbol,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    return_indices: bool,
) -> Symbol:
    _require(not return_indices, "it returns indices")
    return to.layer("max_pool", input, kernel_size, stride or None, padding, dilation, ceil_mode=ceil_mode)


@_rule(F.avg_pool2d)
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
    return to.layer("average_pool", input, kernel_size, stride or None, padding, **options)


@_rule(F.adaptive_avg_pool2d)
def _adaptive_average_pool(to: Builder, input: Symbol, output_size: Any) -> Symbol:
    return to.layer("adaptive_average_pool", input, output_size)


@_rule(torch.mean, "mean")
def _mean(to: Builder, input: Symbol, dim: Any = None, keepdim: bool = False) -> Symbol:
    axes = sorted(axis + 4 if axis < 0 else axis for axis in dim) if isinstance(dim, Sequence) else None
    _require(axes == [2, 3], "it is not over the height and width")
    pooled = to.layer("adaptive_average_pool", input, 1)
    return pooled if keepdim else to.layer("flatten", pooled)


@_rule(F.interpolate)
def _interpolate(
    to: Builder,
    input: Symbol,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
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
