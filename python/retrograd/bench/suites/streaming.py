"""ReLU, batch norm and resample: against PyTorch, both allocating; and against a plain pass, neither."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import torch

import retrograd
from retrograd.bench import machine, tensors, timing
from retrograd.bench.checks import check
from retrograd.bench.results import CHANNELS_FIRST, OURS, PLAIN, PYTORCH, Row
from retrograd.bench.settings import Settings
from retrograd.bench.shapes import Activation, Resize
from retrograd.bench.suites.contest import Contest

_aten = torch.ops.aten
_Shape = TypeVar("_Shape", bound=Activation)

_VS_PYTORCH = "allocating", PYTORCH
_EPSILON = 1e-5


@dataclass(frozen=True)
class Operands:
    """One operator on one shape. `ours` takes `out`; both return a tensor, or a tuple of them."""

    ours: Callable[..., Any]
    pytorch: Callable[[], Any]
    out: Any
    plain: timing.Call


def relu(settings: Settings) -> Iterator[Contest]:
    """The layout makes no difference to it."""
    yield _contest(
        "relu", settings.workload.activations, partial(relu_operands, layout=CHANNELS_FIRST), settings
    )


def batch_norm(settings: Settings) -> Iterator[Contest]:
    """Per channel, in both layouts."""
    for layout in tensors.LAYOUTS:
        yield _contest(
            layout, settings.workload.activations, partial(batch_norm_operands, layout=layout), settings
        )


def resample(settings: Settings) -> Iterator[Contest]:
    """Nearest and linear, in both layouts."""
    for layout in tensors.LAYOUTS:
        for mode in ("nearest", "linear"):
            operands = partial(resample_operands, layout=layout, mode=mode)
            yield _contest(f"{mode}, {layout}", settings.workload.resizes, operands, settings)


def relu_operands(shape: Activation, layout: str) -> Operands:
    """The plain pass adds the same two tensors into the same third."""
    dy, x, dx = _elementwise_tensors(shape, layout)
    pytorch = partial(_aten.threshold_backward.default, dy, x, 0)
    return Operands(partial(retrograd.relu_grad, dy, x), pytorch, dx, partial(torch.add, dy, x, out=dx))


def batch_norm_operands(shape: Activation, layout: str) -> Operands:
    """The plain pass is ReLU's."""
    dy, x, dx = _elementwise_tensors(shape, layout)
    mean, variance, scale = (tensors.per_channel(shape.c, seed) for seed in (3, 4, 5))
    ours = partial(retrograd.batch_norm_grad, dy, x, mean, variance, scale, _EPSILON)
    frozen = scale, mean, variance, None, None, False, _EPSILON, [True] * 3
    pytorch = partial(_aten.native_batch_norm_backward.default, dy, x, *frozen)
    out = dx, torch.full_like(mean, torch.nan), torch.full_like(mean, torch.nan)
    return Operands(ours, pytorch, out, partial(torch.add, dy, x, out=dx))


def resample_operands(shape: Resize, layout: str, mode: Literal["nearest", "linear"]) -> Operands:
    """The plain pass reads dy and writes dx."""
    dy, dx = tensors.random(shape.dy_shape, layout, seed=1), tensors.unwritten(shape.dx_shape, layout)
    sizes = shape.dy_shape[2:], shape.dx_shape
    if mode == "nearest":
        pytorch = partial(_aten.upsample_nearest2d_backward.default, dy, *sizes)
    else:
        pytorch = partial(_aten.upsample_bilinear2d_backward.default, dy, *sizes, False)
    ours = partial(retrograd.resample_grad, dy, shape.dx_shape, mode)
    return Operands(ours, pytorch, dx, machine.plain_pass(dy, dx))


def check_outputs(what: str, actual: Any, expected: Any) -> None:
    """Check a tensor, or each of a tuple."""
    pairs = zip(actual, expected, strict=True) if isinstance(actual, tuple) else [(actual, expected)]
    for pair in pairs:
        check(what, *pair)


def _elementwise_tensors(shape: Activation, layout: str) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    size = shape.dx_shape
    return tensors.random(size, layout, 1), tensors.random(size, layout, 2), tensors.unwritten(size, layout)


def _contest(
    name: str, shapes: Sequence[_Shape], make: Callable[[_Shape], Operands], settings: Settings
) -> Contest:
    def race(shape: _Shape, seconds: float) -> Row:
        operands = make(shape)
        calls: dict[str, timing.Call] = {
            OURS: partial(operands.ours, out=operands.out),
            PLAIN: operands.plain,
        }
        expected = operands.pytorch()
        calls[OURS]()
        check_outputs(f"{OURS} on {shape}", operands.out, expected)
        if PYTORCH in settings.peers:
            check_outputs(f"{OURS} on {shape}", operands.ours(), expected)
            calls |= dict(zip(_VS_PYTORCH, (operands.ours, operands.pytorch), strict=True))
        size = 4 * shape.elements
        return Row(
            str(shape), timing.race(calls, seconds), bytes=size, limit_seconds=machine.limit_seconds(0, size)
        )

    return Contest(name, shapes, race, [(OURS, PLAIN), _VS_PYTORCH], is_network=False)
