"""A search for slow layers: shapes of every field, in both layouts, against PyTorch."""

from collections.abc import Iterator

from retrograd.bench.conv_case import ConvCase
from retrograd.bench.drawn import drawn_layers
from retrograd.bench.results import OURS, PYTORCH, Figure, Finding, Row, Table
from retrograd.bench.settings import Settings
from retrograd.bench.shapes import Layer
from retrograd.bench.suites.common import rows
from retrograd.bench.tensors import LAYOUTS

_PAIR = OURS, PYTORCH
# Below this, a call's fixed cost decides, which the suite `overhead` measures.
_LEAST_SECONDS = 2e-4


def drawn(settings: Settings) -> Iterator[Finding]:
    """Each field's mean, and the call that fares worst."""
    calls = []
    for field, layers in settings.networks(drawn_layers(settings.seed)).items():
        cases = [(layer, layout) for layer in layers for layout in LAYOUTS]
        yield (table := Table(field, rows(field, cases, settings, _race), [_PAIR], is_network=False))
        yield Figure(field, "vs PyTorch", table.speedup(_PAIR))
        calls += [
            (row.speedup(_PAIR), row.name) for row in table.rows if row.seconds[PYTORCH] >= _LEAST_SECONDS
        ]
    if calls:
        speedup, name = min(calls)
        slower = sum(each < 1 for each, _ in calls)
        detail = f"{name}; {slower} of {len(calls)} calls are slower than PyTorch"
        yield Figure("worst call", "vs PyTorch", speedup, floor=0.8, goal=1.0, detail=detail)


def _race(shape: tuple[Layer, str], seconds: float) -> Row:
    layer, layout = shape
    case = ConvCase.make(layer, layout)
    case.enter_allocating(*_PAIR)
    row = case.race(seconds)
    row.name = f"{layer.n}x{layer}, {layout}"
    return row
