"""Convolutions against oneDNN and PyTorch."""

from collections.abc import Iterator
from dataclasses import replace

from retrograd import _native
from retrograd.bench import onednn, shapes
from retrograd.bench.conv_case import ConvCase
from retrograd.bench.results import ONEDNN, OURS, PYTORCH, Figure, Finding, Row, Table, Unavailable
from retrograd.bench.settings import Settings
from retrograd.bench.shapes import Layer
from retrograd.bench.suites.common import rows
from retrograd.bench.tensors import CHANNELS_FIRST, CHANNELS_LAST

_ONE_SHOT = "one-shot"
_VS_ONEDNN = OURS, ONEDNN
_VS_PYTORCH = _ONE_SHOT, PYTORCH

# Channels-last against oneDNN: (floor, goal).
_TARGETS = {
    "resnet50": (1.35, 2.0),
    "vgg16": (2.0, 3.0),
    "dilated_resnet50": (1.7, 2.5),
    "resnext50": (1.6, 2.5),
    "mobilenet_v2": (1.15, 1.6),
    "mobilenet_v2_dw": (1.1, 1.4),
    "efficientnet_b0_dw": (1.6, 3.0),
    "convnext_tiny_dw": (1.6, 3.0),
}
_FIRST_LAYER = "3x224x224 to 64 7x7 s2"
_DEPTHWISE_PYTORCH_FLOORS = {net: 1.0 for net in _TARGETS if net.endswith("_dw")}
_CHANNELS_FIRST_PYTORCH_FLOORS = {"resnet50": 1.3, "vgg16": 1.3} | _DEPTHWISE_PYTORCH_FLOORS


def channels_last(settings: Settings) -> Iterator[Finding]:
    """Each network, the first layer of ResNet-50, and the layer that fares worst."""
    tables = []
    for table in _tables(settings, settings.networks(), CHANNELS_LAST, settings.peers):
        tables.append(table)
        yield table
        yield Figure(table.name, "vs oneDNN", table.speedup(_VS_ONEDNN), *_TARGETS.get(table.name, ()))
        yield _vs_pytorch(table, _DEPTHWISE_PYTORCH_FLOORS)
        for row in table.rows:
            if row.name == _FIRST_LAYER and _VS_ONEDNN in table.pairs:
                yield Figure("7x7 first layer", "vs oneDNN", row.speedup(_VS_ONEDNN), floor=3.0, goal=5.0)
    yield from _worst_layer(tables, floor=0.85, goal=1.0)


def channels_first(settings: Settings) -> Iterator[Finding]:
    """Each network against the faster peer on that layout."""
    for table in _tables(settings, settings.networks(), CHANNELS_FIRST, settings.peers):
        yield table
        both = table.speedup(_VS_ONEDNN, _VS_PYTORCH)
        detail = f"{alone:.2f}x oneDNN" if (alone := table.speedup(_VS_ONEDNN)) else ""
        yield Figure(table.name, "vs the faster peer", both, floor=1.15, detail=detail)
        yield _vs_pytorch(table, _CHANNELS_FIRST_PYTORCH_FLOORS)


def batch_1(settings: Settings) -> Iterator[Finding]:
    """One image, channels-last."""
    return _vs_onednn(settings, replace(settings, batch=1).networks(), floor=1.1)


def avx2(settings: Settings) -> Iterator[Finding]:
    """Channels-last, in a process where both libraries are capped."""
    if _native.instruction_set() != "avx2":
        raise Unavailable("this CPU has no AVX2")
    return _vs_onednn(settings, settings.networks(), floor=1.1)


def others(settings: Settings) -> Iterator[Finding]:
    """Channels-last, on networks that the kernels were not designed around."""
    return _vs_onednn(settings, settings.networks(shapes.other_layers()), floor=1.0)


def _tables(
    settings: Settings, networks: dict[str, list[Layer]], layout: str, peers: tuple[str, ...]
) -> Iterator[Table]:
    def race(layer: Layer, seconds: float) -> Row:
        case = ConvCase.make(layer, layout)
        case.enter_plan(OURS)
        if ONEDNN in peers:
            case.enter_onednn(ONEDNN)
        if PYTORCH in peers:
            case.enter_allocating(*_VS_PYTORCH)
        return case.race(seconds)

    for net, layers in networks.items():
        yield Table(net, rows(net, layers, settings, race), [_VS_ONEDNN, _VS_PYTORCH])


def _vs_onednn(settings: Settings, networks: dict[str, list[Layer]], floor: float) -> Iterator[Finding]:
    if onednn.version() is None:
        raise Unavailable("it needs oneDNN 3")
    tables = []
    for table in _tables(settings, networks, CHANNELS_LAST, (ONEDNN,)):
        tables.append(table)
        yield table
        yield Figure(table.name, "vs oneDNN", table.speedup(_VS_ONEDNN), floor)
    yield from _worst_layer(tables)


def _vs_pytorch(table: Table, floors: dict[str, float]) -> Figure:
    return Figure(table.name, "vs PyTorch", table.speedup(_VS_PYTORCH), floors.get(table.name))


def _worst_layer(
    tables: list[Table], floor: float | None = None, goal: float | None = None
) -> Iterator[Figure]:
    layers = [
        (row.speedup(_VS_ONEDNN), f"{table.name}: {row.name}")
        for table in tables
        for row in table.rows
        if ONEDNN in row.seconds
    ]
    if layers:
        speedup, name = min(layers)
        slower = sum(each < 1 for each, _ in layers)
        detail = f"{name}; {slower} of {len(layers)} layers are slower than oneDNN"
        yield Figure("worst layer", "vs oneDNN", speedup, floor, goal, detail=detail)
