"""This machine's measured limits, and the process's use of memory."""

import ctypes
import functools
import math
import re
from ctypes import c_int64, c_void_p
from pathlib import Path

import numpy as np
import torch

from retrograd.bench.results import Unavailable
from retrograd.bench.timing import Call, take_turn

_STEPS = 200_000
_TRIES = 8
# Bandwidth depends on which cache holds the data, so it is measured at each of these sizes, in bytes.
_WORKING_SETS = [2**power for power in range(18, 29)]


@functools.cache
def probe() -> ctypes.CDLL:
    """Load the native part of the benchmark, bench/probe."""
    library = ctypes.CDLL(str(Path(__file__).with_name("libretrograd_probe.so")))
    library.probe_multiply_add.restype = c_int64
    return library


def multiply_add() -> int:
    """Keep every thread's FMA units full for a moment, and return the number of operations."""
    return int(probe().probe_multiply_add(c_int64(_STEPS)))


def plain_pass(source: torch.Tensor, target: torch.Tensor) -> Call:
    """Return a call that reads one dense float32 tensor and writes another. The caller keeps them alive."""
    arguments = [
        part for each in (source, target) for part in (c_void_p(each.data_ptr()), c_int64(each.numel()))
    ]
    return functools.partial(probe().probe_pass, *arguments)


@functools.cache
def peak_flops() -> float:
    """Return float32 operations per second, on all threads."""
    # New threads may share a core for a while, before the system spreads them out.
    return multiply_add() / min(take_turn(multiply_add) for _ in range(200))


@functools.cache
def _bandwidth_at(size: int) -> float:
    halves = torch.ones(2, size // 8)
    return size / min(take_turn(plain_pass(halves[0], halves[1])) for _ in range(_TRIES))


def bandwidth(size: int = _WORKING_SETS[-1]) -> float:
    """Return the bytes per second of a pass that reads one half of `size` bytes and writes the other."""
    position = float(np.interp(math.log2(size), np.log2(_WORKING_SETS), range(len(_WORKING_SETS))))
    below, above = (_bandwidth_at(_WORKING_SETS[nearest(position)]) for nearest in (math.floor, math.ceil))
    return below + (above - below) * (position % 1)


def limit_seconds(flops: int, size: int) -> float:
    """Return the time that either the arithmetic or the traffic alone would take."""
    return max(flops / peak_flops(), size / bandwidth(size))


def resident_bytes() -> int:
    """Return the memory in use, once the allocator has given back what is free; and restart the peak."""
    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except (AttributeError, OSError) as error:
        raise Unavailable(f"measuring memory needs Linux and glibc: {error}") from None
    return _status_bytes("VmRSS")


def peak_bytes() -> int:
    """Return the most memory in use since the last `resident_bytes`."""
    return _status_bytes("VmHWM")


def _status_bytes(name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10
