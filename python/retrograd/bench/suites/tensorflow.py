"""TensorFlow with our plugin against stock TensorFlow. A plugin stays loaded, so each has its own process."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial

from retrograd.bench import timing
from retrograd.bench.checks import check, check_network
from retrograd.bench.results import OURS, Row
from retrograd.bench.settings import Settings
from retrograd.bench.shapes import Layer
from retrograd.bench.suites.contest import Contest
from retrograd.bench.worker import Worker

_SIDE = "retrograd.bench.tensorflow_side"
_STOCK = "TensorFlow"
_PAIR = OURS, _STOCK
_KERAS = "keras_mobilenet_v2"


def plugin(settings: Settings, nets: tuple[str, ...]) -> Iterator[Contest]:
    """Single operators in `tf.function`, and a Keras model's backward pass to the image."""
    with ExitStack() as stack:
        quiet = {"TF_CPP_MIN_LOG_LEVEL": "3"}
        workers = {name: stack.enter_context(closing(Worker(quiet))) for name in _PAIR}
        for name, worker in workers.items():
            version = worker.call(f"{_SIDE}:start", settings.threads, name == OURS)
        turns = {name: partial(worker.call, f"{_SIDE}:take_turn") for name, worker in workers.items()}
        peer = f"TensorFlow {version}"

        def race(layer: Layer, seconds: float) -> Row:
            check(
                f"the plugin on {layer}",
                *(each.call(f"{_SIDE}:set_layer", layer) for each in workers.values()),
            )
            return Row(
                str(layer), timing.alternate(turns, seconds), layer.count, layer.flops, 4 * layer.elements
            )

        def race_model(batch: int, seconds: float) -> Row:
            check_network(_KERAS, *(each.call(f"{_SIDE}:set_model", batch) for each in workers.values()))
            return Row(f"backward, batch {batch}", timing.alternate(turns, 2 * seconds))

        for net, layers in settings.networks().items():
            if net in nets:
                yield Contest(net, layers, race, [_PAIR], peer=peer)
        if settings.selects(_KERAS):
            yield Contest(_KERAS, [settings.batch or 8], race_model, [_PAIR], is_network=False, peer=peer)
