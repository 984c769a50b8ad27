"""The memory that ResNet-50 takes under `accelerate()`, measured in fresh processes."""

from collections.abc import Iterator
from contextlib import closing

import torch

import retrograd.torch
from retrograd.bench import machine
from retrograd.bench.checks import check_network
from retrograd.bench.results import Figure, Finding
from retrograd.bench.settings import Settings
from retrograd.bench.suites.models import frozen_model, images, output_gradient
from retrograd.bench.worker import Worker


def resnet50(settings: Settings) -> Iterator[Finding]:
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
    image, dy = images(batch).requires_grad_(), output_gradient((batch, 1000))
    alive = [model(image)]
    before = machine.resident_bytes()
    alive += [model(image), model(image)]
    size = (machine.resident_bytes() - before) // 2
    return size, torch.autograd.grad(alive[-1], image, dy)[0].numpy()


def peak_growth(batch: int, accelerated: bool) -> tuple[int, object]:
    """Return the growth of the peak over both passes, our packed weights included, and the gradient."""
    model = frozen_model("resnet50")
    image, dy = images(batch).requires_grad_(), output_gradient((batch, 1000))
    before = machine.resident_bytes()
    model = retrograd.torch.accelerate(model) if accelerated else model
    [gradient] = torch.autograd.grad(model(image), image, dy)
    return machine.peak_bytes() - before, gradient.numpy()
