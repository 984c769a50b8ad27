"""Whole models under `torch.compile(backend="retrograd")`, against eager PyTorch in its faster layout."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from retrograd.bench import tensors, timing, zoo
from retrograd.bench.checks import check_network
from retrograd.bench.results import OURS, Figure, Finding, Row, Table
from retrograd.bench.settings import Settings
from retrograd.bench.suites.models import IMAGE, frozen_model
from retrograd.bench.tensors import CHANNELS_FIRST, CHANNELS_LAST
from retrograd.bench.zoo.builders import build

_MEASURE = "vs eager PyTorch"
# By the input's rank. A 1-D model has only one layout.
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}

# (model, batch): (floor, goal). The goals are those of `accelerate`.
_TARGETS = {
    ("resnet50", 8): (1.85, 2.5),
    ("resnet50", 1): (1.6, 2.0),
    ("mobilenet_v2", 8): (2.8, 4.0),
}


def classifiers(settings: Settings) -> Iterator[Finding]:
    """The models that our layers cover completely."""
    for (name, batch), targets in settings.cases(_TARGETS).items():
        image = tensors.random((batch, *IMAGE), CHANNELS_FIRST, seed=1)
        yield from _compare(f"{name}, batch {batch}", frozen_model(name), [image], settings, *targets)


def lpips(settings: Settings) -> Iterator[Finding]:
    """The perceptual loss on VGG-16, wrapped whole. Of its two images, only the first needs a gradient."""
    if not settings.selects("lpips"):
        return
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", UserWarning
        )  # It calls torchvision with arguments that are deprecated.
        loss = import_module("lpips").LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
    for weight in loss.lins.parameters():
        weight.detach().abs_()  # As the trained ones are.
    batch = settings.batch or 2
    pair = [tensors.random((batch, *IMAGE), CHANNELS_FIRST, seed) for seed in (1, 2)]
    yield from _compare(f"lpips, batch {batch}", loss.requires_grad_(False), pair, settings, 2.3, 3.0)


def every_model(settings: Settings) -> Iterator[Finding]:
    """Each model of the zoo, however little of it we cover, and the one that fares worst."""
    speedups = {}
    for name in tqdm(list(filter(settings.selects, zoo.MODELS)), "zoo", leave=False, disable=None):
        batch, *shape = zoo.MODELS[name].shape
        x = torch.randn(settings.batch or batch, *shape, generator=torch.Generator().manual_seed(1))
        table, figure = _compare(name, build(name), [x], settings)
        yield from (table, figure)
        speedups[name] = figure.value or 0.0
    if speedups:
        worst = min(speedups, key=speedups.__getitem__)
        slower = sum(each < 1 for each in speedups.values())
        detail = f"{worst}; {slower} of {len(speedups)} models are slower than PyTorch"
        yield Figure("worst model", _MEASURE, speedups[worst], floor=0.97, goal=1.0, detail=detail)


def _compare(
    name: str,
    model: nn.Module,
    inputs: Sequence[Tensor],
    settings: Settings,
    floor: float | None = None,
    goal: float | None = None,
) -> tuple[Table, Figure]:
    """Race both passes, to the gradient of the first input. We get the model and its inputs as they are."""
    with torch.no_grad():
        dy = tensors.random(_first_tensor(model(*inputs)).shape, CHANNELS_FIRST, seed=2)
    peers = {f"eager {CHANNELS_FIRST}": _both_passes(model, inputs, dy)}
    expected = peers[f"eager {CHANNELS_FIRST}"]()
    if layout := _CHANNELS_LAST.get(inputs[0].dim()):
        converted = copy.deepcopy(model).to(memory_format=layout)
        converted_inputs = [x.contiguous(memory_format=layout) for x in inputs]
        converted_dy = dy.contiguous(memory_format=layout) if dy.dim() == inputs[0].dim() else dy
        peers[f"eager {CHANNELS_LAST}"] = _both_passes(converted, converted_inputs, converted_dy)
    torch.compiler.reset()
    calls = {OURS: _both_passes(torch.compile(model, backend="retrograd"), inputs, dy), **peers}
    for contestant, call in calls.items():
        check_network(f"{contestant} on {name}", call(), expected)

    row = Row(name, timing.race(calls, settings.seconds))
    table = Table(name, [row], [(OURS, peer) for peer in peers], is_network=False)
    best = min(peers, key=row.seconds.__getitem__)
    detail = f"{row.seconds[OURS] * 1e3:.0f} ms; {best} {row.seconds[best] * 1e3:.0f} ms"
    return table, Figure(name, _MEASURE, table.speedup(*table.pairs), floor, goal, detail=detail)


def _both_passes(model: Callable[..., Any], inputs: Sequence[Tensor], dy: Tensor) -> Callable[[], Tensor]:
    x = inputs[0].detach().requires_grad_()
    return lambda: torch.autograd.grad(_first_tensor(model(x, *inputs[1:])), x, dy)[0]


def _first_tensor(result: Any) -> Tensor:
    while not isinstance(result, Tensor):
        result = next(iter(result.values())) if hasattr(result, "values") else result[0]
    return result
