"""How our convolution scales with the threads and with the batch."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import torch

import retrograd
from retrograd.bench import machine, tensors, timing
from retrograd.bench.conv_case import ConvCase, geometry
from retrograd.bench.results import CHANNELS_LAST, Figure, Row, Unavailable
from retrograd.bench.settings import Settings
from retrograd.bench.shapes import Layer
from retrograd.bench.suites.contest import Contest
from retrograd.bench.tensors import LAYOUTS
from retrograd.bench.worker import Worker

_THREADS = {"2 threads": 2, "1 thread": 1}
_TWO_VS_ONE = "2 threads", "1 thread"
# Two hardware threads of one core share its FMA units, and no kernel can double on them.
_PEAK_DOUBLES = 1.9

_FACTOR = 10
_SMALL_VS_LARGE = "batch", "10x batch"


def threads(settings: Settings, nets: tuple[str, ...]) -> Iterator[Contest | Figure]:
    """Two threads against one, beside the same ratio for the FMA peak."""
    if settings.threads < 2:
        raise Unavailable("it needs two threads")

    def race(layer: Layer, seconds: float) -> Row:
        case = ConvCase.make(layer, CHANNELS_LAST)
        call = partial(case.plan(), case.dy, out=case.dx)
        for name, count in _THREADS.items():
            case.enter(name, partial(_on_threads, count, call))
        row = case.race(seconds)
        # The limit was measured on all threads.
        return row if settings.threads == 2 else replace(row, limit_seconds=0.0)

    probes = {name: partial(_on_threads, count, machine.multiply_add) for name, count in _THREADS.items()}
    times = timing.race(probes, settings.seconds / 4)
    peak = 2 * times["1 thread"] / times["2 threads"]
    yield Figure("FMA peak", "2 threads vs 1", peak)
    for net, layers in settings.chosen_networks(*nets).items():
        yield Contest(net, layers, race, [_TWO_VS_ONE], has_floors=peak >= _PEAK_DOUBLES)


def _on_threads(count: int, call: timing.Call) -> None:
    before = retrograd.get_num_threads()
    retrograd.set_num_threads(count)
    call()
    retrograd.set_num_threads(before)


def batch(settings: Settings) -> Iterator[Contest | Figure]:
    """The time and the scratch memory of ten times the batch."""
    for net, layers in settings.chosen_networks("resnet50").items():
        yield Contest(net, layers, _race_batches, [_SMALL_VS_LARGE[::-1]])

        mebibytes = []
        for factor in (1, _FACTOR):
            with closing(Worker()) as worker:
                scaled = [replace(layer, n=factor * layer.n) for layer in layers]
                mebibytes.append(worker.call(f"{__name__}:scratch_bytes", scaled) / 2**20)
        small, large = mebibytes
        detail = f"{small:.1f} MiB, and {large:.1f} MiB at 10x the batch"
        # The process's size is known only to within some hundred KiB.
        more = round(large - small)
        yield Figure(net, "more scratch memory", more, floor=0, at_most=True, unit=" MiB", detail=detail)


def _race_batches(layer: Layer, seconds: float) -> Row:
    small = ConvCase.make(layer, CHANNELS_LAST)
    small.enter_plan(_SMALL_VS_LARGE[0])
    dy, dx, expected = (
        torch.cat([tensor] * _FACTOR).contiguous(memory_format=LAYOUTS[CHANNELS_LAST])
        for tensor in (small.dy, small.dx, small.expected)
    )
    large = replace(small, layer=replace(layer, n=_FACTOR * layer.n), dy=dy, dx=dx, expected=expected)
    large.enter_plan(_SMALL_VS_LARGE[1])
    return small.race(seconds)


def scratch_bytes(layers: list[Layer]) -> int:
    """Return how far running the plans raises the peak memory of a process that already holds all tensors."""
    dy_memory = torch.ones(max(math.prod(layer.dy_shape) for layer in layers))
    dx_memory = torch.ones(max(math.prod(layer.dx_shape) for layer in layers))

    def view(memory: torch.Tensor, n: int, c: int, h: int, w: int) -> torch.Tensor:
        return memory[: n * c * h * w].view(n, h, w, c).permute(0, 3, 1, 2)

    def plan(layer: Layer) -> retrograd.ConvInputGrad:
        return retrograd.ConvInputGrad(
            tensors.random(layer.weight_shape, CHANNELS_LAST, 1), **geometry(layer)
        )

    # A thread keeps its scratch blocks, so those of the packing are left to one that ends.
    with ThreadPoolExecutor(1) as packer:
        plans = list(packer.map(plan, layers))
    before = machine.resident_bytes()
    for layer, each in zip(layers, plans, strict=True):
        each(view(dy_memory, *layer.dy_shape), out=view(dx_memory, *layer.dx_shape))
    return machine.peak_bytes() - before
