"""Gradients of one class's score with respect to the image, computed and timed in several ways."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm import tqdm

import retrograd.torch

_BATCH = 8
_TIMED_PASSES = 7


@dataclass(frozen=True)
class Backend:
    """One way to run the classifier: a model, and a context to run it in."""

    name: str
    model: Callable[[Tensor], Tensor]
    context: Callable[[], AbstractContextManager[object]] = nullcontext


@dataclass(frozen=True)
class Measurement:
    """A gradient, C x H x W, and the seconds that its passes took."""

    gradient: Tensor
    forward: float
    backward: float


def backends(model: torch.nn.Module) -> list[Backend]:
    """Return stock PyTorch first, and last the one whose gradient is drawn."""
    return [Backend("stock PyTorch", model), Backend("retrograd", model, retrograd.torch.enable)]


def straight_path(image: Tensor, baseline: Tensor, steps: int) -> Tensor:
    """Return the midpoints of `steps` equal steps from `baseline` to `image`, as a batch."""
    fractions = (torch.arange(steps).view(-1, 1, 1, 1) + 0.5) / steps
    return baseline + fractions * (image - baseline)


def mean_gradients(contenders: Sequence[Backend], images: Tensor, target: int) -> list[Measurement]:
    """Return each backend's mean gradient over `images`.

    The backends take turns, batch by batch, so that a busy machine slows them alike. Short work is repeated
    and gives its median time.
    """
    batches = images.contiguous(memory_format=torch.channels_last).split(_BATCH)
    repeats = max(1, _TIMED_PASSES // len(batches))
    # The first pass pays for PyTorch's choice of kernels, and is dropped.
    schedule = [batches[0], *batches * repeats]
    passes: list[list[Measurement]] = [[] for _ in contenders]
    for batch in tqdm(schedule, "gradients", unit="batch", delay=0.5, leave=False, disable=None):
        for backend, done in zip(contenders, passes, strict=True):
            done.append(_one_pass(backend, batch, target))

    def combine(timed: list[Measurement]) -> Measurement:
        per_batch = [timed[start :: len(batches)] for start in range(len(batches))]
        return Measurement(
            gradient=torch.stack([runs[0].gradient for runs in per_batch]).sum(0) / len(images),
            forward=sum(statistics.median(run.forward for run in runs) for runs in per_batch),
            backward=sum(statistics.median(run.backward for run in runs) for runs in per_batch),
        )

    return [combine(done[1:]) for done in passes]


def _one_pass(backend: Backend, batch: Tensor, target: int) -> Measurement:
    batch = batch.detach().requires_grad_()
    with backend.context():
        start = time.perf_counter()
        score = backend.model(batch)[:, target].sum()
        middle = time.perf_counter()
        (gradient,) = torch.autograd.grad(score, batch)
        end = time.perf_counter()
    return Measurement(gradient.sum(0), middle - start, end - middle)
