"""What more cores than this machine has could gain at best. It is a simulation, and runs on one.

An executor claims many threads, runs its workers in turn and times each task (bench/probe/many_cores.cpp). So
work that grows with the threads counts, as does work that is not shared. Contention for memory does not.
"""

import ctypes
import heapq
from collections.abc import Iterator, Mapping, Sequence
from ctypes import CFUNCTYPE, POINTER, c_double, c_int, c_int64, c_void_p

import torch

from retrograd.bench import machine
from retrograd.bench.results import Failed, Figure
from retrograd.bench.settings import Settings
from retrograd.bench.suites.models import images

_CASES = [(net, batch) for net in ("resnet50", "vgg16", "mobilenet_v2") for batch in (1, 8)]
_THREADS = 8, 16, 64
_ROUNDS = 3
_BARRIER_SECONDS = 3e-6
_REPORT = CFUNCTYPE(None, c_int, c_double, POINTER(c_double), c_int64)


def simulate(settings: Settings, floors: Mapping[str, float]) -> Iterator[Figure]:
    """The speedup over one thread if every parallel region split evenly, and with its tasks as they are."""
    probe = machine.probe()
    probe.probe_classifier.restype, probe.probe_simulate.restype = c_void_p, c_double
    for net, batch in settings.cases(_CASES):
        x = images(batch)
        classifier = c_void_p(probe.probe_classifier(net.encode(), c_int64(batch), c_int64(x.shape[-1])))
        dx = {threads: torch.full_like(x, torch.nan) for threads in (1, *_THREADS)}
        rounds = [
            {threads: _run(probe, classifier, threads, x, dx[threads]) for threads in dx}
            for _ in range(_ROUNDS)
        ]
        probe.probe_release(classifier)
        alone = min(each[1][0] for each in rounds)
        for threads in _THREADS:
            name = f"{net}, batch {batch}, {threads} threads"
            if not torch.equal(dx[threads], dx[1]):
                raise Failed(f"{name}: the gradient differs from that of one thread")
            even, by_tasks = (alone / min(each[threads][i] for each in rounds) for i in (0, 1))
            detail = f"{by_tasks:.1f}x with the imbalance between tasks"
            yield Figure(name, "simulated bound", even, floors.get(name), detail=detail)


def span(tasks: Sequence[float], workers: int) -> float:
    """Return how long the tasks take if each goes to the first worker that is free."""
    ends = [0.0] * workers
    for task in tasks:
        heapq.heapreplace(ends, ends[0] + task)
    return max(ends)


def _run(
    probe: ctypes.CDLL, classifier: c_void_p, threads: int, x: torch.Tensor, dx: torch.Tensor
) -> tuple[float, float]:
    """Return the seconds of both passes with even regions, and with whole tasks."""
    saved = [0.0, 0.0]

    def report(workers: int, seconds: float, tasks: list[float], count: int) -> None:
        saved[0] += seconds - seconds / workers - _BARRIER_SECONDS
        saved[1] += seconds - max(span(tasks[:count], workers), seconds / workers) - _BARRIER_SECONDS

    pointers = c_void_p(x.data_ptr()), c_void_p(dx.data_ptr())
    total: float = probe.probe_simulate(classifier, threads, *pointers, _REPORT(report))
    return total - saved[0], total - saved[1]
