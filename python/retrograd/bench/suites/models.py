"""Whole torchvision models, under `enable()` and under `accelerate()`."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import torch
import torchvision
from torch import nn

import retrograd.torch
from retrograd.bench import machine, tensors, timing
from retrograd.bench.checks import check_network
from retrograd.bench.results import OURS, PYTORCH, Failed, Figure, Finding, Row, Table
from retrograd.bench.settings import Settings
from retrograd.bench.tensors import CHANNELS_FIRST, CHANNELS_LAST, LAYOUTS
from retrograd.bench.worker import Worker

IMAGE = 3, 224, 224
_CLASSES = 1000
_COMPILED = "torch.compile"

# (model, batch): (floor, goal).
_ACCELERATE_TARGETS = {
    ("resnet50", 8): (1.5, 2.5),
    ("resnet50", 1): (1.3, 2.0),
    ("vgg16", 2): (2.0, 3.0),
    ("mobilenet_v2", 8): (2.5, 4.0),
}


def enable(settings: Settings) -> Iterator[Finding]:
    """ResNet-50's backward pass to the image, from one forward pass, with and without our kernels."""
    if not settings.selects("resnet50"):
        return
    batch = settings.batch or 8
    model = frozen_model("resnet50")
    rows = [_race_backward(model, batch, layout, settings.seconds) for layout in LAYOUTS]
    yield Table(f"resnet50, batch {batch}", rows, [(OURS, PYTORCH)], is_network=False)
    for row in rows:
        yield Figure(f"resnet50, {row.name}", "vs PyTorch", row.speedup((OURS, PYTORCH)), floor=1.15)


def _race_backward(model: nn.Module, batch: int, layout: str, seconds: float) -> Row:
    image, dy = _inputs(batch, layout)
    stock = partial(torch.autograd.grad, _in_layout(model, layout)(image), image, dy, retain_graph=True)

    def enabled_turn() -> float:
        with retrograd.torch.enable():
            return timing.take_turn(stock)

    with retrograd.torch.enable():
        [gradient] = stock()
    if not any(calls["ours"] for calls in retrograd.torch.stats().values()):
        raise Failed("enable() served no call")
    check_network(f"enable() on {layout}", gradient, stock()[0])
    return Row(
        layout, timing.alternate({OURS: enabled_turn, PYTORCH: partial(timing.take_turn, stock)}, seconds)
    )


def accelerate(settings: Settings) -> Iterator[Finding]:
    """Forward plus backward to the image, against the fastest of eager PyTorch and `torch.compile`."""
    for (name, batch), targets in settings.cases(_ACCELERATE_TARGETS).items():
        model = frozen_model(name)
        inputs = {layout: _inputs(batch, layout) for layout in LAYOUTS}
        eager = {layout: _in_layout(model, layout) for layout in LAYOUTS}
        peers = {f"eager {layout}": partial(_gradient, eager[layout], *inputs[layout]) for layout in LAYOUTS}
        torch.compiler.reset()
        if _COMPILED in settings.peers:
            compiled = torch.compile(eager[CHANNELS_LAST], dynamic=False)
            peers[_COMPILED] = partial(_gradient, compiled, *inputs[CHANNELS_LAST])
        calls = {
            OURS: partial(_gradient, retrograd.torch.accelerate(model), *inputs[CHANNELS_FIRST]),
            **peers,
        }

        expected = _gradient(model, *inputs[CHANNELS_FIRST])
        for contestant, call in calls.items():
            check_network(f"{contestant} on {name}", _first_call(contestant, call), expected)
        row = Row(f"{name}, batch {batch}", timing.race(calls, settings.seconds))
        yield (table := Table(row.name, [row], [(OURS, peer) for peer in peers], is_network=False))
        best = min(peers, key=row.seconds.__getitem__)
        detail = f"{row.seconds[OURS] * 1e3:.0f} ms; {best} {row.seconds[best] * 1e3:.0f} ms"
        measure = "vs the fastest PyTorch" if _COMPILED in peers else "vs eager PyTorch"
        yield Figure(row.name, measure, table.speedup(*table.pairs), *targets, detail=detail)


def _first_call(contestant: str, call: Callable[[], torch.Tensor]) -> torch.Tensor:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            return call()
    except RuntimeError as error:
        if contestant != _COMPILED:
            raise
        cause = str(error).strip().splitlines()[0]
        raise Failed(f"torch.compile failed, and `--peers pytorch` leaves it out: {cause}") from None


def memory(settings: Settings) -> Iterator[Finding]:
    """What ResNet-50 keeps between its passes, and how far both passes raise the process's peak."""
    if not settings.selects("resnet50"):
        return
    measures = {
        "kept between the passes": ("kept_bytes", settings.batch or 8, 20.0, 50.0),
        "growth of the peak": ("peak_growth", settings.batch or 64, 8.0, 20.0),
    }
    for what, (function, batch, floor, goal) in measures.items():
        sizes, gradients = [], []
        for accelerated in (True, False):
            with closing(Worker()) as worker:
                size, gradient = worker.call(f"{__name__}:{function}", batch, accelerated)
            sizes.append(max(size, 1) / 2**20)
            gradients.append(gradient)
        check_network(f"accelerate() at batch {batch}", *gradients)
        detail = f"{sizes[0]:.1f} MiB; PyTorch {sizes[1]:.0f} MiB"
        yield Figure(
            f"batch {batch}: {what}", "less than PyTorch", sizes[1] / sizes[0], floor, goal, detail=detail
        )


def kept_bytes(batch: int, accelerated: bool) -> tuple[int, object]:
    """Return what one more live forward pass costs, and its gradient. The first also fills the pools."""
    model = frozen_model("resnet50")
    model = retrograd.torch.accelerate(model) if accelerated else model
    image, dy = _inputs(batch, CHANNELS_FIRST)
    alive = [model(image)]
    before = machine.resident_bytes()
    alive += [model(image), model(image)]
    size = (machine.resident_bytes() - before) // 2
    return size, torch.autograd.grad(alive[-1], image, dy)[0].numpy()


def peak_growth(batch: int, accelerated: bool) -> tuple[int, object]:
    """Return the growth of the peak over both passes, our packed weights included, and the gradient."""
    model = frozen_model("resnet50")
    image, dy = _inputs(batch, CHANNELS_FIRST)
    before = machine.resident_bytes()
    gradient = _gradient(retrograd.torch.accelerate(model) if accelerated else model, image, dy)
    return machine.peak_bytes() - before, gradient.numpy()


def frozen_model(name: str) -> nn.Module:
    """Return a torchvision model with seeded weights, whose batch norms have seen its activations.

    Without that, activations grow or vanish layer by layer, which no trained network's do.
    """
    torch.manual_seed(0)
    model: nn.Module = torchvision.models.get_model(name).requires_grad_(False)
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        model(tensors.random((2, *IMAGE), CHANNELS_FIRST, seed=3))
    return model.eval()


def _in_layout(model: nn.Module, layout: str) -> nn.Module:
    if layout == CHANNELS_FIRST:
        return model
    converted: nn.Module = copy.deepcopy(model).to(memory_format=LAYOUTS[layout])
    return converted


def _inputs(batch: int, layout: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The same images in either layout, and the gradient of the logits."""
    image = tensors.random((batch, *IMAGE), CHANNELS_FIRST, seed=1).contiguous(memory_format=LAYOUTS[layout])
    return image.requires_grad_(), tensors.random((batch, _CLASSES), CHANNELS_FIRST, seed=2)


def _gradient(
    model: Callable[[torch.Tensor], torch.Tensor], image: torch.Tensor, dy: torch.Tensor
) -> torch.Tensor:
    return torch.autograd.grad(model(image), image, dy)[0]
