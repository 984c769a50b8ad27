"""The longest run of nodes that one Network can stand for.

A region is made for the shapes of one call, and holds no weights. Dynamo gives every model of a class the
same graph, so a region keeps a pack for each model that it has met, until that model's weights are freed.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from retrograd._network import PreparedNetwork
from retrograd._types import Algorithm
from retrograd.torch import _packs
from retrograd.torch._builder import Symbol, Unsupported
from retrograd.torch._graph import Graph, ancestors, axis_order, is_size, may_expose
from retrograd.torch._passes import Output, Passes
from retrograd.torch._rules import FILTERED, rule_name
from retrograd.torch._translate import Translator, signature

Values = dict[fx.Node, Any]
# Returns something that changes whenever the values of these weights do.
Stamp = Callable[[list[Tensor]], Hashable]


class Region:
    """Stands for the nodes from `start` up to `end`, wherever it `fits` the values.

    If it has an `obstacle`, PyTorch runs those nodes, and that is the reason.
    """

    def __init__(self, graph: Graph, start: int, values: Values, algorithm: Algorithm) -> None:
        self._graph, self._start, self._algorithm = graph, start, algorithm
        self._with_gradients = torch.is_grad_enabled()
        translator, end, self.obstacle = _longest_run(graph, start, values)
        self.end = max(end, start + 1)
        self._guards = list(translator.guards.items())
        if self.obstacle:
            return
        self._nodes = graph.nodes[start:end]
        results = {node: translator.known[node] for node in self._nodes if graph.last_reads[node] >= end}
        # Any node that gives a symbol will do to name it.
        outputs = {each: node for node, each in results.items() if isinstance(each, Symbol) and not each.source}
        if not outputs or not translator.builder.filters:
            self.obstacle = "there is no accelerated convolution or linear layer beside it"
            return

        self._output_nodes = list(outputs.values())
        self._outputs = [Output(y.shape, axis_order(node), y.needs_gradient) for y, node in outputs.items()]
        self._inputs = [symbol.source for symbol in translator.builder.inputs if symbol.source]
        self._weights = translator.weights
        self._aliases = {
            node: each.source or outputs[each] for node, each in results.items() if isinstance(each, Symbol)
        }
        self._sizes = {node: translator.known[node] for node in self._nodes if is_size(node)}
        # Constants that later nodes read are computed on each call, since those nodes may overwrite them.
        constants = [node for node in results if node not in self._aliases and node not in self._sizes]
        needed = ancestors(constants, lambda node: [] if is_size(node) else node.all_input_nodes)
        self._constants = [node for node in self._nodes if node in needed and node not in self._sizes]
        # The inputs of the graph that the filters come from. They tell one model from another.
        filters = [each for node in self._nodes if rule_name(node) in FILTERED for each in node.all_input_nodes]
        sources = ancestors([node for node in filters if node not in graph.varying])
        self.owners = [node for node in graph.inputs if node in sources - graph.varying and not is_size(node)]
        self._packs: dict[tuple[int, ...], _packs.Pack] = {}

    def fits(self, values: Values) -> bool:
        """Whether the region was made for values like these."""
        return self._with_gradients == torch.is_grad_enabled() and all(
            signature(values[node]) == expected for node, expected in self._guards
        )

    def run(self, values: Values, owners: list[Tensor], stamp_of: Stamp) -> None:
        """Add the results that later nodes read to `values`. Raises Unsupported before it has any effect."""
        stamp = stamp_of([values[node] for node in self._weights])
        with _packs.lock:
            pack = self._pack_for(owners)
            if pack.stamp != stamp:
                self._fill(pack, stamp, values)
            prepared: Any = pack.prepared
        inputs = [values[node] for node in self._inputs]
        if any(output.needs_gradient for output in self._outputs):
            held = {node: values[node] for node, _ in self._guards if node not in self._inputs}
            replay = partial(self._replay, held | {node: values[node] for node in self._weights}, stamp, stamp_of)
            results = Passes.apply(prepared, self._outputs, replay, *inputs)
        else:
            results = tuple(output.allocate() for output in self._outputs)
            prepared.forward(inputs, out=results)
        values.update(zip(self._output_nodes, results, strict=True))
        values.update({node: values[original] for node, original in self._aliases.items()})
        values.update(self._sizes)
        for node in self._constants:
            self._graph.run(node, values)

    def _pack_for(self, owners: list[Tensor]) -> _packs.Pack:
        key = tuple(map(id, owners))
        pack = self._packs.get(key)
        if pack is None:
            pack = self._packs[key] = _packs.Pack()
            pack.finalizers = [weakref.finalize(each, _forget, weakref.ref(self), key) for each in owners]
        return pack

    def _fill(self, pack: _packs.Pack, stamp: Hashable, values: Values) -> None:
        translator, end, obstacle = _translate(self._graph, self._start, self.end, values)
        if end < self.end:
            raise Unsupported(obstacle)
        builder = translator.builder
        outputs = [builder.value_of(translator.known[node]) for node in self._output_nodes]
        # Kernels are chosen for one of a few batch sizes, so that most batches share the packed weights.
        batch = builder.inputs[0].shape[0]
        shapes = [(8 if batch > 3 else 2 if batch > 1 else 1, *x.shape[1:]) for x in builder.inputs]

        def prepare(**options: Any) -> PreparedNetwork:
            return builder.network.prepare(shapes, outputs, algorithm=self._algorithm, **options)

        pack.fill(stamp, builder.filters, prepare)

    def _replay(self, held: Values, stamp: Hashable, stamp_of: Stamp, inputs: Sequence[Tensor]) -> list[Tensor]:
        if stamp_of([held[node] for node in self._weights]) != stamp:
            raise RuntimeError(
                "retrograd: a second derivative or a batched gradient needs the weights of the forward pass,"
                " but they have been changed since"
            )
        values = held | dict(zip(self._inputs, inputs, strict=True))
        for node in self._nodes:
            self._graph.run(node, values)
        return [values[node] for node in self._output_nodes]


def _forget(region: "weakref.ref[Region]", key: tuple[int, ...]) -> None:
    if (alive := region()) is not None:
        alive._packs.pop(key, None)


def _longest_run(graph: Graph, start: int, values: Values) -> tuple[Translator, int, str]:
    """Return a translation, where it ends, and why it is empty if it is."""
    limit = len(graph.nodes)
    while True:
        translator, end, obstacle = _translate(graph, start, limit, values)
        cut = min([end, *_cuts(graph, translator, start, end)])
        if cut == start:
            return translator, start, obstacle if end == start else "PyTorch needs its result"
        if cut == limit:
            return translator, cut, ""
        # What lies beyond the cut, or failed at it, has left inputs and guards behind.
        limit = cut


def _cuts(graph: Graph, translator: Translator, start: int, end: int) -> list[int]:
    """Return the positions that a region cannot include, given what is read after `end`."""
    inside = set(graph.nodes[start:end])
    cuts = []
    for node in inside:
        symbol = translator.known[node]
        if graph.last_reads[node] < end or not isinstance(symbol, Symbol) or symbol.source:
            continue
        if symbol.base is not None:
            # Only PyTorch can make a view that shares memory.
            cuts.append(translator.births[symbol])
        elif symbol in translator.first_reads:
            # Autograd would not see our use of it. A hook on it, or its gradient, would miss that part.
            if any(may_expose(user, node) for user in node.users if user not in inside):
                cuts.append(translator.first_reads[symbol])
    return cuts


def _translate(graph: Graph, start: int, end: int, values: Values) -> tuple[Translator, int, str]:
    translator = Translator(graph, values)
    for position in range(start, end):
        try:
            translator.add(position)
        except Unsupported as obstacle:
            return translator, position, str(obstacle)
    return translator, end, ""
