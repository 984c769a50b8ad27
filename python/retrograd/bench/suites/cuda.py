"""The operators on a CUDA device, in float32, beside cuDNN and PyTorch. Both sides allocate.

PyTorch runs as it ships, so its convolutions may use TF32 on tensor cores. It also has `cudnn.benchmark`.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch

import retrograd
from retrograd.bench import timing
from retrograd.bench.conv_case import geometry, pytorch_call
from retrograd.bench.results import OURS, PYTORCH, Figure, Finding, Row, Table, Unavailable
from retrograd.bench.settings import Settings
from retrograd.bench.shapes import Activation, Layer, Resize, Shape
from retrograd.bench.suites.contest import Contest
from retrograd.bench.suites.streaming import check_outputs
from retrograd.bench.tensors import LAYOUTS

_aten = torch.ops.aten
_PAIR = OURS, PYTORCH
# The first fills a large GPU. At the second, the cost of a launch and a half-empty GPU show.
_BATCHES = 32, 1
_CALLS_PER_TURN = 10
_EPSILON = 1e-5

_Random = Callable[[Shape], torch.Tensor]


@dataclass(frozen=True)
class _Case:
    """Both sides take the same tensors."""

    tensors: list[torch.Tensor]
    ours: Callable[..., Any]
    pytorch: Callable[..., Any]


def operators(settings: Settings) -> Iterator[Finding]:
    """On PyTorch's current GPU."""
    if not torch.cuda.is_available():
        raise Unavailable("PyTorch finds no CUDA device")
    # 1 GiB, far beyond any cache.
    source = torch.zeros(1 << 28, device="cuda")
    copy = partial(_turn, partial(torch.empty_like(source).copy_, source), "cuda")
    bandwidth = 2 * source.nbytes / timing.alternate({"copy": copy}, 0.2)["copy"]
    yield Figure(torch.cuda.get_device_name(), "a copy's bandwidth", round(bandwidth / 1e9), unit=" GB/s")
    yield from measure(settings, "cuda", bandwidth)


def measure(settings: Settings, device: str, bandwidth: float) -> Iterator[Finding]:
    """Race on any device of PyTorch's. `bandwidth` is in bytes a second."""
    for batch in (settings.batch,) if settings.batch else _BATCHES:
        yield from _measure_batch(replace(settings, batch=batch), batch, device, bandwidth)


def _measure_batch(settings: Settings, batch: int, device: str, bandwidth: float) -> Iterator[Finding]:
    def table(name: str, shapes: list[Any], make: Callable[..., _Case], layout: str) -> Table:
        def random(shape: Shape) -> torch.Tensor:
            return torch.empty(shape, device=device, memory_format=LAYOUTS[layout]).uniform_(-1, 1)

        def race(shape: Layer | Activation, seconds: float) -> Row:
            times = _race(str(shape), make(shape, random), device, seconds)
            size = 4 * shape.elements
            if isinstance(shape, Layer):
                return Row(str(shape), times, shape.count, shape.flops, size)
            return Row(str(shape), times, bytes=size, limit_seconds=size / bandwidth)

        title = f"{name}, {layout}, batch {batch}"
        return Contest(title, shapes, race, [_PAIR], is_network=make is _convolution).run(settings.seconds)

    workload = settings.workload.at_batch(batch)
    streaming: dict[str, tuple[list[Any], Callable[..., _Case]]] = {
        "relu": (workload.activations, _relu),
        "batch norm": (workload.activations, _batch_norm),
        "nearest": (workload.resizes, partial(_resample, "nearest")),
        "linear": (workload.resizes, partial(_resample, "linear")),
    }
    for layout in LAYOUTS:
        for net, layers in settings.networks().items():
            yield (result := table(net, layers, _convolution, layout))
            is_depthwise = all(layer.groups == layer.c_in for layer in layers)
            yield Figure(result.name, "vs PyTorch", result.speedup(_PAIR), goal=1.5 if is_depthwise else 1)
        for name, (shapes, make) in streaming.items():
            if not shapes:
                continue
            yield (result := table(name, shapes, make, layout))
            yield Figure(result.name, "vs PyTorch", result.speedup(_PAIR))
            total = result.total()
            share = total.limit_seconds / total.seconds[OURS]
            # One image fits in the cache, and its time is mostly the launch.
            yield Figure(result.name, "of a copy's bandwidth", share, goal=0.85 if batch > 1 else None)


def _race(what: str, case: _Case, device: str, seconds: float) -> dict[str, float]:
    """The oracle is PyTorch in float64, since cuDNN's quickest algorithm need not be accurate."""
    expected = case.pytorch(*(tensor.double() for tensor in case.tensors))
    check_outputs(f"{OURS} on {what}", case.ours(*case.tensors), expected)
    sides = zip(_PAIR, (case.ours, case.pytorch), strict=True)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True):
        turns = {name: partial(_turn, partial(call, *case.tensors), device) for name, call in sides}
        return timing.alternate(turns, seconds)


def _turn(call: timing.Call, device: str) -> float:
    """The first call is dropped: it may compile a kernel, or try cuDNN's algorithms."""
    wait = torch.get_device_module(device).synchronize
    call()
    wait()
    start = time.perf_counter()
    for _ in range(_CALLS_PER_TURN):
        call()
    wait()
    return (time.perf_counter() - start) / _CALLS_PER_TURN


def _convolution(layer: Layer, random: _Random) -> _Case:
    options = geometry(layer)
    return _Case(
        [random(shape) for shape in (layer.dy_shape, layer.weight_shape, layer.dx_shape)],
        lambda dy, weight, x: retrograd.conv_input_grad(dy, weight, **options),
        lambda dy, weight, x: pytorch_call(layer, dy, weight, x)()[0],
    )


def _relu(shape: Activation, random: _Random) -> _Case:
    tensors = [random(shape.dx_shape), random(shape.dx_shape)]
    return _Case(tensors, retrograd.relu_grad, lambda dy, x: _aten.threshold_backward.default(dy, x, 0))


def _batch_norm(shape: Activation, random: _Random) -> _Case:
    def pytorch(dy: Any, x: Any, mean: Any, variance: Any, scale: Any) -> Any:
        # Autograd passes a frozen layer's batch statistics as empty tensors.
        frozen = mean[:0], mean[:0], False, _EPSILON, [True] * 3
        return _aten.native_batch_norm_backward.default(dy, x, scale, mean, variance, *frozen)

    parameters = [random((1, shape.c, 1, 1)).flatten() + 2 for _ in range(3)]
    tensors = [random(shape.dx_shape), random(shape.dx_shape), *parameters]
    return _Case(tensors, partial(retrograd.batch_norm_grad, epsilon=_EPSILON), pytorch)


def _resample(mode: Literal["nearest", "linear"], shape: Resize, random: _Random) -> _Case:
    sizes = shape.dy_shape[2:], shape.dx_shape

    def pytorch(dy: torch.Tensor) -> Any:
        # The float32 map is part of the operator's definition, so this oracle stays in float32.
        if mode == "nearest":
            return _aten.upsample_nearest2d_backward.default(dy.float(), *sizes)
        return _aten.upsample_bilinear2d_backward.default(dy.float(), *sizes, False)

    ours = partial(retrograd.resample_grad, input_shape=shape.dx_shape, mode=mode)
    return _Case([random(shape.dy_shape)], ours, pytorch)
