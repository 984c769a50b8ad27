"""Convolutions, layer by layer: beside oneDNN and PyTorch, and beside other ways to call our own."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

import retrograd
from retrograd import _native
from retrograd.bench import onednn, shapes, tensors
from retrograd.bench.conv_case import ConvCase, pytorch_call
from retrograd.bench.drawn import drawn_layers
from retrograd.bench.results import CHANNELS_LAST, ONE_SHOT, ONEDNN, OURS, PYTORCH, Row, Unavailable
from retrograd.bench.settings import Settings
from retrograd.bench.shapes import Layer
from retrograd.bench.suites.contest import Contest

_ONEDNN_BFLOAT16 = "oneDNN bfloat16"


def beside_peers(settings: Settings, layout: str, layers: list[Layer] | None = None) -> Iterator[Contest]:
    """A plan against oneDNN, and the one-shot function against PyTorch."""

    def race(layer: Layer, seconds: float) -> Row:
        case = ConvCase.make(layer, layout)
        case.enter_plan(OURS)
        if ONEDNN in settings.peers:
            case.enter_onednn(ONEDNN)
        if PYTORCH in settings.peers:
            case.enter_allocating(ONE_SHOT, PYTORCH)
        return case.race(seconds)

    for net, chosen in settings.networks(layers).items():
        yield Contest(net, chosen, race, [(OURS, ONEDNN), (ONE_SHOT, PYTORCH)])


def beside_onednn(
    settings: Settings, batch: int | None = None, *, needs_avx2: bool = False, others: bool = False
) -> Iterator[Contest]:
    """Channels-last. `others` are the networks that the kernels were not designed around."""
    if needs_avx2 and _native.instruction_set() != "avx2":
        raise Unavailable("this CPU has no AVX2")
    if onednn.version() is None:
        raise Unavailable("it needs oneDNN 3")
    settings = replace(settings, peers=(ONEDNN,), batch=batch or settings.batch)
    return beside_peers(settings, CHANNELS_LAST, shapes.other_layers() if others else None)


def drawn(settings: Settings) -> Iterator[Contest]:
    """A search for slow layers: shapes of every field, in both layouts, against PyTorch."""

    def race(shape: tuple[Layer, str], seconds: float) -> Row:
        layer, layout = shape
        case = ConvCase.make(layer, layout)
        case.enter_allocating(OURS, PYTORCH)
        return replace(case.race(seconds), name=f"{layer.n}x{layer}, {layout}")

    for field, layers in settings.networks(drawn_layers(settings.seed)).items():
        cases = [(layer, layout) for layer in layers for layout in tensors.LAYOUTS]
        yield Contest(field, cases, race, [(OURS, PYTORCH)], is_network=False)


def sixteen_bit(settings: Settings) -> Iterator[Contest]:
    """float16 and bfloat16 against our float32, and against oneDNN's bfloat16."""

    def race(layer: Layer, seconds: float) -> Row:
        case = ConvCase.make(layer, CHANNELS_LAST, exact_in=(torch.bfloat16, torch.float16))
        case.converted(torch.float16).enter_plan("float16")
        case.enter_plan("float32")
        (brain := case.converted(torch.bfloat16)).enter_plan("bfloat16")
        if ONEDNN in settings.peers:
            brain.enter_onednn(_ONEDNN_BFLOAT16)
        return case.race(seconds, size=2 * layer.elements)

    pairs = [("float16", "float32"), ("bfloat16", "float32"), ("bfloat16", _ONEDNN_BFLOAT16)]
    for net, layers in settings.networks().items():
        yield Contest(net, layers, race, pairs)


def fusion(settings: Settings) -> Iterator[Contest]:
    """One call with `dy_scale`, `add` and `gate`, against four that write into existing tensors."""
    for net, layers in settings.chosen_networks("resnet50").items():
        yield Contest(net, layers, _race_fusion, [("fused", "separate")])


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
