"""TensorFlow with our plugin against stock TensorFlow. A plugin stays loaded, so each has its own process."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial

from retrograd.bench import timing
from retrograd.bench.checks import check, check_network
from retrograd.bench.results import OURS, Figure, Finding, Row, Table
from retrograd.bench.settings import Settings
from retrograd.bench.shapes import Layer
from retrograd.bench.suites.common import rows
from retrograd.bench.worker import Worker

_SIDE = "retrograd.bench.tensorflow_side"
_STOCK = "TensorFlow"
_PAIR = OURS, _STOCK
_LAYER_FLOORS = {"resnet50": 1.5, "mobilenet_v2_dw": 2.0}
_KERAS = "keras_mobilenet_v2"


def plugin(settings: Settings) -> Iterator[Finding]:
    """Single operators in `tf.function`, and a Keras model's backward pass to the image."""
    with ExitStack() as stack:
        quiet = {"TF_CPP_MIN_LOG_LEVEL": "3"}
        workers = {name: stack.enter_context(closing(Worker(quiet))) for name in _PAIR}
        for name, worker in workers.items():
            version = worker.call(f"{_SIDE}:start", settings.threads, name == OURS)
        turns = {name: partial(worker.call, f"{_SIDE}:take_turn") for name, worker in workers.items()}
        measure = f"vs TensorFlow {version}"

        def race(layer: Layer, seconds: float) -> Row:
            check(
                f"the plugin on {layer}",
                *(each.call(f"{_SIDE}:set_layer", layer) for each in workers.values()),
            )
            return Row(
                str(layer), timing.alternate(turns, seconds), layer.count, layer.flops, 4 * layer.elements
            )

        for net, layers in settings.networks().items():
            if net in _LAYER_FLOORS:
                yield (table := Table(net, rows(net, layers, settings, race), [_PAIR]))
                yield Figure(net, measure, table.speedup(_PAIR), _LAYER_FLOORS[net])

        if settings.selects(_KERAS):
            batch = settings.batch or 8
            check_network(_KERAS, *(each.call(f"{_SIDE}:set_model", batch) for each in workers.values()))
            row = Row(f"backward, batch {batch}", timing.alternate(turns, 2 * settings.seconds))
            yield Table(_KERAS, [row], [_PAIR], is_network=False)
            yield Figure(_KERAS, measure, row.speedup(_PAIR), floor=1.05)
