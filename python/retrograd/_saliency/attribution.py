"""Gradients of one class's score with respect to the image, computed and timed."""

import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from retrograd._saliency.classifier import Backend, Floats

_BATCH = 8
_TIMED_PASSES = 9


@dataclass(frozen=True)
class Measurement:
    """A gradient, H x W x C, and the seconds that its passes took."""

    gradient: Floats
    forward: float
    backward: float


def straight_path(image: Floats, baseline: Floats, steps: int) -> Floats:
    """Return the midpoints of `steps` equal steps from `baseline` to `image`, as a batch."""
    fractions = (np.arange(steps, dtype=np.float32).reshape(-1, 1, 1, 1) + 0.5) / steps
    return np.asarray(baseline + fractions * (image - baseline), np.float32)


def mean_gradient(backend: Backend, images: Floats, target: int, *, show_progress: bool = False) -> Floats:
    """Return the mean gradient over `images`."""
    batches = _with_progress(_batches(images)) if show_progress else _batches(images)
    total = np.sum([_one_pass(backend, batch, target).gradient for batch in batches], axis=0)
    return np.asarray(total / len(images), np.float32)


def race(backends: Sequence[Backend], images: Floats, target: int) -> list[Measurement]:
    """Return each backend's mean gradient over `images`, and its times.

    The backends take turns, batch by batch, so that a busy machine slows them alike. Short work is repeated
    and gives its median time.
    """
    batches = _batches(images)
    repeats = max(1, _TIMED_PASSES // len(batches))
    # The first pass pays for the choice of kernels and for fresh memory, and is dropped.
    schedule = [batches[0], *batches * repeats]
    passes: list[list[Measurement]] = [[] for _ in backends]
    for batch in _with_progress(schedule):
        for backend, done in zip(backends, passes, strict=True):
            done.append(_one_pass(backend, batch, target))

    def combine(timed: list[Measurement]) -> Measurement:
        per_batch = [timed[start :: len(batches)] for start in range(len(batches))]
        return Measurement(
            gradient=np.sum([runs[0].gradient for runs in per_batch], axis=0) / len(images),
            forward=sum(statistics.median(run.forward for run in runs) for runs in per_batch),
            backward=sum(statistics.median(run.backward for run in runs) for runs in per_batch),
        )

    return [combine(done[1:]) for done in passes]


def _batches(images: Floats) -> list[Floats]:
    return [images[start : start + _BATCH] for start in range(0, len(images), _BATCH)]


def _with_progress(batches: list[Floats]) -> Iterable[Floats]:
    yield from tqdm(batches, "gradients", unit="batch", delay=0.5, leave=False, disable=None)


def _one_pass(backend: Backend, batch: Floats, target: int) -> Measurement:
    with backend.context():
        start = time.perf_counter()
        scores, backward = backend.forward(batch)
        middle = time.perf_counter()
        selector = np.zeros_like(scores)
        selector[:, target] = 1
        gradient = backward(selector)
        end = time.perf_counter()
    return Measurement(gradient.sum(axis=0), middle - start, end - middle)
