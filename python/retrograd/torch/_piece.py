"""The longest run of nodes that one Network can stand for, as one node of autograd's graph."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._C._autograd import _get_current_graph_task_keep_graph

from retrograd._network import PreparedNetwork
from retrograd._types import Algorithm
from retrograd.torch._builder import Symbol, Unsupported
from retrograd.torch._layout import allocate, memory_format
from retrograd.torch._trace import Trace
from retrograd.torch._translate import Translator, signature


class Piece:
    """Stands for the nodes from `start` up to `end`, for values like those that it was made from.

    PyTorch runs the node at `end`, if there is one and the piece is empty, because of `obstacle`.

    A piece reads none of its own outputs. Autograd would not see that use, so a hook on such an output, or a
    gradient with respect to it, would silently miss a part.
    """

    def __init__(
        self,
        trace: Trace,
        start: int,
        values: dict[fx.Node, Any],
        algorithm: Algorithm,
        others: Sequence["Piece"],
    ) -> None:
        limit = len(trace.nodes)
        while True:
            translator, self.end, self.obstacle = _translate(trace, start, limit, values)
            wanted = [node for node in trace.nodes[start : self.end] if trace.last_reads[node] >= self.end]
            self._results = {node: translator.known[node] for node in wanted}
            symbols = (each for each in self._results.values() if isinstance(each, Symbol))
            self._outputs = list(dict.fromkeys(each for each in symbols if each.source is None))
            cut = min([self.end, *(translator.first_reads.get(each.value, limit) for each in self._outputs)])
            # What lies beyond the cut, or failed at it, has left inputs and guards behind.
            if cut in (start, limit):
                break
            limit = cut
        self._guards = translator.guards
        self._recipe: Hashable = None
        if not self._outputs:
            return

        builder = translator.builder
        outputs = [builder.value_of(symbol) for symbol in self._outputs]
        self._inputs = [symbol.source for symbol in builder.inputs if symbol.source is not None]
        # Kernels are chosen for one of a few batch sizes, so that most batches share the packed weights.
        batch = builder.inputs[0].shape[0]
        batch = 8 if batch > 3 else 2 if batch > 1 else 1
        self._recipe = (batch, builder.frozen(outputs), *builder.recipe)
        twin = next((other for other in others if other._recipe == self._recipe), None)
        shapes = [(batch, *symbol.shape[1:]) for symbol in builder.inputs]
        self._prepared: PreparedNetwork = (
            twin._prepared if twin else builder.network.prepare(shapes, outputs, algorithm=algorithm)
        )

    def fits(self, values: dict[fx.Node, Any]) -> bool:
        return all(signature(values[node]) == expected for node, expected in self._guards.items())

    def run(self, values: dict[fx.Node, Any]) -> None:
        """Add the results that later nodes read to `values`."""
        tensors: dict[Symbol, Tensor] = {}
        if self._outputs:
            shapes = [symbol.shape for symbol in self._outputs]
            results = _Passes.apply(self._prepared, shapes, *(values[node] for node in self._inputs))
            tensors = dict(zip(self._outputs, results, strict=True))
        for node, result in self._results.items():
            if isinstance(result, Symbol):
                result = tensors[result] if result.source is None else values[result.source]
            values[node] = result


def _translate(trace: Trace, start: int, end: int, values: dict[fx.Node, Any]) -> tuple[Translator, int, str]:
    translator = Translator(trace, values)
    for position in range(start, end):
        try:
            translator.add(position)
        except Unsupported as obstacle:
            return translator, position, str(obstacle)
    return translator, end, ""


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, prepared: PreparedNetwork, shapes: list[tuple[int, ...]], *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.inputs = [(x.shape, memory_format(x)) for x in inputs]
        layouts = {2: torch.contiguous_format, 4: ctx.inputs[0][1]}
        outputs = tuple(allocate(list(shape), inputs[0], layouts[len(shape)]) for shape in shapes)
        _, ctx.tape = prepared.forward(inputs, out=outputs)
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "accelerate: create_graph=True asks for a second derivative, but an accelerated model has"
                " only the first. Use the original model for this."
            )
        tape = ctx.tape
        if tape is None:
            raise RuntimeError(
                "accelerate: an earlier backward pass has freed this graph. Give that one retain_graph=True."
            )
        if not _get_current_graph_task_keep_graph():
            ctx.tape = None
        given = next((dy for dy in gradients if dy is not None), None)
        if given is None:
            return (None,) * (2 + len(ctx.inputs))
        results = [allocate(shape, given, layout) for shape, layout in ctx.inputs]
        tape.backward(gradients, out=results)
        return None, None, *results
