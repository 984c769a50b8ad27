"""Interleaved timing. Contestants take short turns, so that whatever disturbs the machine hits them alike."""

import gc
import math
import random
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

Call: TypeAlias = Callable[[], object]
# Runs a contestant for a moment, and returns the seconds that one call took.
Turn: TypeAlias = Callable[[], float]

_FEWEST_ROUNDS = 3
# Long enough to dwarf the clock's own cost, short enough for most turns to pass without an interruption.
_TURN_SECONDS = 0.002


def take_turn(call: Call) -> float:
    """Time a run of calls after one as long, in which the last contestant's threads and data give way."""
    start = dropped = time.perf_counter()
    calls = 0
    while dropped - start < _TURN_SECONDS:
        call()
        calls += 1
        dropped = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - dropped) / calls


def alternate(turns: Mapping[str, Turn], seconds: float) -> dict[str, float]:
    """Give each contestant a turn per round for about `seconds`, and return its median time for one call."""
    samples: dict[str, list[float]] = {name: [] for name in turns}
    order = list(turns)
    # In a fixed or rotating order, each would always inherit the caches from the same other one.
    shuffle = random.Random(0).shuffle
    start = time.perf_counter()
    rounds = 0
    gc.disable()
    try:
        while rounds < _FEWEST_ROUNDS or (time.perf_counter() - start) * (1 + 1 / rounds) < seconds:
            for name in order:
                samples[name].append(turns[name]())
            shuffle(order)
            rounds += 1
    finally:
        gc.enable()
    return {name: statistics.median(times) for name, times in samples.items()}


def race(calls: Mapping[str, Call], seconds: float) -> dict[str, float]:
    """`alternate` for contestants that are plain calls."""
    return alternate({name: partial(take_turn, call) for name, call in calls.items()}, seconds)


def fastest(calls: Mapping[str, Call]) -> str:
    """Name the best of a peer's settings, by a trial that soon drops the hopeless ones."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(_FEWEST_ROUNDS):
        if len(best) == 1:
            break
        best = {name: min(least, take_turn(calls[name])) for name, least in best.items()}
        best = {name: least for name, least in best.items() if least < 1.5 * min(best.values())}
    return min(best, key=best.__getitem__)
