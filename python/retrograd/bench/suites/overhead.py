"""What a call costs when there is next to nothing to compute."""

from collections.abc import Iterator
from functools import partial

import torch

from retrograd.bench import timing
from retrograd.bench.conv_case import ConvCase
from retrograd.bench.results import OURS, PYTORCH, Figure, Finding, Row, Table
from retrograd.bench.settings import Settings
from retrograd.bench.shapes import Activation, Layer, Resize
from retrograd.bench.suites import streaming
from retrograd.bench.tensors import CHANNELS_FIRST

_ON_NUMPY = "on NumPy"
_PAIRS = [(OURS, PYTORCH), (_ON_NUMPY, PYTORCH)]


def small_calls(settings: Settings) -> Iterator[Finding]:
    """Each operator from Python, on tensors and on NumPy arrays, against PyTorch's same operator."""
    conv = ConvCase.make(Layer(4, 4, 4, 4, kh=3, kw=3, pad_h=1, pad_w=1, n=1), CHANNELS_FIRST)
    conv.enter_allocating(OURS, PYTORCH)
    contests = {"conv_input_grad": (conv.calls[OURS], conv.calls[PYTORCH], conv.expected)}
    for name, operands in {
        "relu_grad": streaming.relu_operands(Activation(1, 4, 4, 4), CHANNELS_FIRST),
        "batch_norm_grad": streaming.batch_norm_operands(Activation(1, 4, 4, 4), CHANNELS_FIRST),
        "resample_grad": streaming.resample_operands(Resize(1, 4, 2, 2, 4, 4), CHANNELS_FIRST, "linear"),
    }.items():
        contests[name] = operands.ours, operands.pytorch, operands.pytorch()

    rows = []
    for name, (ours, pytorch, expected) in contests.items():
        calls = {OURS: ours, _ON_NUMPY: _on_numpy(ours)}
        streaming.check_outputs(name, calls[OURS](), expected)
        streaming.check_outputs(name, calls[_ON_NUMPY](), _to_numpy(expected))
        rows.append(Row(name, timing.race(calls | {PYTORCH: pytorch}, settings.seconds / len(contests))))
    yield Table("from Python", rows, _PAIRS, is_network=False)
    for row in rows:
        slowdown = max(1 / row.speedup(pair) for pair in _PAIRS)
        detail = ", ".join(f"{name} {seconds * 1e6:.1f} us" for name, seconds in row.seconds.items())
        yield Figure(row.name, "time over PyTorch's", slowdown, floor=2.0, at_most=True, detail=detail)


def _to_numpy(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_to_numpy, value))
    return value.numpy() if isinstance(value, torch.Tensor) else value


def _on_numpy(call: timing.Call) -> timing.Call:
    assert isinstance(call, partial)
    return partial(call.func, *map(_to_numpy, call.args), **call.keywords)
