"""Runs a trace: pieces on our kernels, and the nodes between them in PyTorch."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, fx
from torch.utils import _pytree as pytree

from retrograd._types import Algorithm
from retrograd.torch._piece import Piece
from retrograd.torch._trace import Trace, call

# Each may hold a packed copy of the weights.
_SHAPES_KEPT = 4


class Fallback(NamedTuple):
    """Something that ran in PyTorch."""

    module: str
    operator: str
    reason: str


class Program:
    """Pieces are made when a call first reaches them, since only then are their shapes known."""

    def __init__(self, trace: Trace, algorithm: Algorithm, report: Callable[[Fallback], None]) -> None:
        self._trace = trace
        self._algorithm = algorithm
        self._report = report
        # By first node, the most recently used first.
        self._pieces: dict[int, list[Piece]] = {}

    def run(self, tensors: list[Tensor]) -> Any:
        trace = self._trace
        values: dict[fx.Node, Any] = dict(zip(trace.inputs, tensors, strict=True))
        position = 0
        while position < len(trace.nodes):
            piece = self._piece_at(position, values)
            if piece.end > position:
                piece.run(values)
            else:
                self._run_in_pytorch(trace.nodes[position], values, piece.obstacle)
            position = max(piece.end, position + 1)
            values = {node: value for node, value in values.items() if trace.last_reads[node] >= position}
        results = [values[each] if isinstance(each, fx.Node) else each for each in trace.results]
        return pytree.tree_unflatten(results, trace.structure)

    def _piece_at(self, position: int, values: dict[fx.Node, Any]) -> Piece:
        pieces = self._pieces.get(position, [])
        piece = next((each for each in pieces if each.fits(values)), None)
        piece = piece or Piece(self._trace, position, values, self._algorithm, pieces)
        self._pieces[position] = [piece, *(each for each in pieces if each is not piece)][:_SHAPES_KEPT]
        return piece

    def _run_in_pytorch(self, node: fx.Node, values: dict[fx.Node, Any], reason: str) -> None:
        args = fx.node.map_arg(node.args, values.__getitem__)
        values[node] = call(node, args, fx.node.map_arg(node.kwargs, values.__getitem__))
        # A module reports itself. Unpacking a tuple, or working out a size, is no operator.
        unpacks = node.target in (operator.getitem, getattr) and not isinstance(args[0], Tensor)
        has_tensors = any(isinstance(leaf, Tensor) for leaf in pytree.tree_leaves(values[node]))
        if (has_tensors or node.target is operator.setitem) and not unpacks and "is_module" not in node.meta:
            name = node.target if isinstance(node.target, str) else node.target.__name__
            self._report(Fallback(node.meta["module"], name, reason))
