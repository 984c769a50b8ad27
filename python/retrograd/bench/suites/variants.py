"""Our convolution against itself: in 16 bits, and with its neighbours fused in."""

from collections.abc import Iterator
from functools import partial

import torch

import retrograd
from retrograd.bench import tensors
from retrograd.bench.conv_case import ConvCase, pytorch_call
from retrograd.bench.results import ONEDNN, Figure, Finding, Row, Table
from retrograd.bench.settings import Settings
from retrograd.bench.shapes import Layer
from retrograd.bench.suites.common import rows
from retrograd.bench.tensors import CHANNELS_LAST

_ONEDNN_BFLOAT16 = "oneDNN bfloat16"


def sixteen_bit(settings: Settings) -> Iterator[Finding]:
    """float16 and bfloat16 against our float32, and against oneDNN's bfloat16."""

    def race(layer: Layer, seconds: float) -> Row:
        case = ConvCase.make(layer, CHANNELS_LAST, exact_in=(torch.bfloat16, torch.float16))
        case.converted(torch.float16).enter_plan("float16")
        case.enter_plan("float32")
        (brain := case.converted(torch.bfloat16)).enter_plan("bfloat16")
        if ONEDNN in settings.peers:
            brain.enter_onednn(_ONEDNN_BFLOAT16)
        return case.race(seconds, size=2 * layer.elements)

    own = [("float16", "float32"), ("bfloat16", "float32")]
    peer = "bfloat16", _ONEDNN_BFLOAT16
    for net, layers in settings.networks().items():
        yield (table := Table(net, rows(net, layers, settings, race), [*own, peer]))
        for pair in own:
            yield Figure(net, f"{pair[0]} vs our float32", table.speedup(pair), floor=0.9)
        yield Figure(net, "bfloat16 vs oneDNN's", table.speedup(peer), goal=1.0)


def fusion(settings: Settings) -> Iterator[Finding]:
    """One call with `dy_scale`, `add` and `gate`, against four that write into existing tensors."""
    pair = "fused", "separate"
    for net, layers in settings.chosen_networks("resnet50").items():
        yield (table := Table(net, rows(net, layers, settings, _race_fusion), [pair]))
        yield Figure(net, "vs our separate calls", table.speedup(pair), 1.15 if net == "resnet50" else None)


def _race_fusion(layer: Layer, seconds: float) -> Row:
    case = ConvCase.make(layer, CHANNELS_LAST)
    dy, dx = case.dy, case.dx
    scale = tensors.per_channel(layer.c_out, seed=3)
    add, gate = (tensors.random(layer.dx_shape, CHANNELS_LAST, seed) for seed in (4, 5))
    scaled = dy * scale[:, None, None]
    case.expected = (pytorch_call(layer, scaled, case.weight, dx)()[0] + add) * (gate > 0)
    case.enter("fused", partial(case.plan(dy_scale=scale), dy, add=add, gate=gate, out=dx))

    plan = case.plan()
    mean, variance = torch.zeros_like(scale), torch.ones_like(scale)

    def separate() -> None:
        # dx alone does not depend on x, so dy stands in for it.
        retrograd.batch_norm_grad(
            dy, dy, mean, variance, scale, 0.0, outputs=["dx"], out=(scaled, None, None)
        )
        plan(scaled, out=dx)
        dx.add_(add)
        retrograd.relu_grad(dx, gate, out=dx)

    case.enter("separate", separate)
    return case.race(seconds, size=4 * (layer.elements + 2 * dx.numel()))
