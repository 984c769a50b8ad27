"""What a user of ResNet-50 waits for besides the passes: the first call, a new size, and `refresh()`."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import torch
from torch import Tensor

import retrograd.torch
from retrograd.bench import timing
from retrograd.bench.checks import check_network
from retrograd.bench.results import Figure, Finding, Row, Table
from retrograd.bench.settings import Settings
from retrograd.bench.suites.models import DOORS, frozen_model, images, output_gradient
from retrograd.bench.worker import Worker

# Each call: the side of its images, its floor and its goal, in seconds.
_CALLS = {"first call": (224, 6.0, 3.0), "first call at a second size": (256, 4.0, 0.3)}
_PROCESSES = 3


def first_calls(settings: Settings) -> Iterator[Finding]:
    """Both passes, with all that precedes them once. A process has one first call, so several are started."""
    if not settings.selects("resnet50"):
        return
    for door in DOORS:
        samples = []
        for _ in range(_PROCESSES):
            with closing(Worker()) as worker:
                samples.append(worker.call(f"{__name__}:time_first_calls", door, settings.batch or 1))
        for call, (_, floor, goal) in _CALLS.items():
            seconds = round(statistics.median(sample[call] for sample in samples), 2)
            yield Figure(f"resnet50, {door}", call, seconds, floor, goal, at_most=True, unit=" s")


def time_first_calls(door: str, batch: int) -> dict[str, float]:
    """Return the seconds of each call, the first with the wrapping. A call can be checked only afterwards."""
    model = frozen_model("resnet50")
    inputs = [images(batch, side).requires_grad_() for side, _, _ in _CALLS.values()]
    gradients, seconds = [], {}
    start = time.perf_counter()
    fast = DOORS[door](model)
    for call, x in zip(_CALLS, inputs, strict=True):
        gradients.append(_gradient(fast, x))
        seconds[call] = (now := time.perf_counter()) - start
        start = now
    for call, x, gradient in zip(_CALLS, inputs, gradients, strict=True):
        check_network(f"the {call} under {door}", gradient, _gradient(model, x))
    return seconds


def refresh(settings: Settings) -> Iterator[Finding]:
    """What `refresh()` adds to the next forward pass, so that any work that it puts off counts too."""
    if not settings.selects("resnet50"):
        return
    model = frozen_model("resnet50")
    fast = retrograd.torch.accelerate(model)
    x = images(settings.batch or 8).requires_grad_()
    fast(x)
    model.get_parameter("layer2.0.conv2.weight").neg_()
    fast.refresh()
    check_network("accelerate() after refresh()", _gradient(fast, x), _gradient(model, x))

    def refreshed_turn() -> float:
        for weight in model.parameters():
            weight.mul_(1.0001)
        start = time.perf_counter()
        fast.refresh()
        fast(x)
        return time.perf_counter() - start

    both, alone = "refresh, then forward", "forward"
    turns: dict[str, timing.Turn] = {both: refreshed_turn, alone: partial(timing.take_turn, partial(fast, x))}
    row = Row(f"resnet50, batch {len(x)}", timing.alternate(turns, settings.seconds))
    yield Table(row.name, [row], [(both, alone)], is_network=False)
    added, forward = row.seconds[both] - row.seconds[alone], row.seconds[alone]
    detail = f"{added * 1e3:.0f} ms; the pass {forward * 1e3:.0f} ms"
    yield Figure(
        row.name, "time over our forward pass", added / forward, 1.0, 0.33, at_most=True, detail=detail
    )


def _gradient(model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    y = model(x)
    return torch.autograd.grad(y, x, output_gradient(y.shape))[0]
