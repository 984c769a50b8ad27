"""Turns a run of nodes into layers, for the values of one call.

Each node becomes one of three things. Data becomes a symbol, through a rule. A size becomes a plain number.
What is computed from frozen weights alone is computed now, and is a real tensor like the weights themselves.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from retrograd.torch._builder import Builder, Symbol, Unsupported, is_ordinary
from retrograd.torch._graph import Graph, example, is_size
from retrograd.torch._report import KEPT
from retrograd.torch._rules import FILTERED, RULES, rule_name
from retrograd.torch._writes import name_of

_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device)
_SIZE_QUERIES = ("size", "dim", "numel", "sym_size", "sym_numel")
_CHECKS = ("_assert", "_check", "_assert_scalar", "_log_api_usage_once")
_NO_LAYER = "there is no such layer"


def signature(value: object) -> Hashable:
    """Return all that a translation depends on in something that PyTorch holds, but a weight's values."""
    if isinstance(value, Tensor):
        return (value.shape, value.dtype, value.requires_grad) if is_ordinary(value) else None
    if isinstance(value, (tuple, list)):
        return type(value), *map(signature, value)
    return type(value).__name__, value if isinstance(value, _PLAIN) else None


class Translator:
    """Takes nodes one by one. `values` has what PyTorch holds for the nodes before the first.

    No layer reads one of the `kept` inputs.
    """

    def __init__(self, graph: Graph, values: Mapping[fx.Node, Any], kept: frozenset[fx.Node]) -> None:
        self.builder = Builder()
        self.known: dict[fx.Node, Any] = {}
        # The translation holds wherever these signatures do, and these weights have the same values.
        self.guards: dict[fx.Node, Hashable] = {}
        self.weights: list[fx.Node] = []
        # The position of the node that made each symbol, and of the first that read it in its last state.
        self.births: dict[Symbol, int] = {}
        self.first_reads: dict[Symbol, int] = {}
        self._viewed: set[Symbol] = set()
        self._origins: set[fx.Node] | None = None
        self._graph = graph
        self._values = values
        self._kept = kept

    def add(self, position: int) -> None:
        """Translate a node. After Unsupported, only the guards are of use."""
        node = self._graph.nodes[position]
        name = rule_name(node)
        try:
            if is_size(node) or name_of(node.target) in _CHECKS:
                self.known[node] = self._size(node)
            elif node not in self._graph.varying and not any(map(self._is_symbol, node.all_input_nodes)):
                self.known[node] = self._constant(node)
            elif name is None:
                raise Unsupported(_NO_LAYER)
            else:
                self.known[node] = self._layer(node, name, position)
        except (TypeError, AttributeError):
            raise Unsupported("the layer does not take these arguments") from None
        except (ValueError, LookupError, ArithmeticError, RuntimeError) as error:
            # Either we lack this form of the call, or it is wrong and PyTorch will say so in its own words.
            raise Unsupported(str(error).partition("\n")[0]) from None

    def _size(self, node: fx.Node) -> Any:
        def hollow(each: fx.Node) -> Any:
            value = self._resolve(each)
            if not isinstance(value, (Symbol, Tensor)):
                return value
            if name_of(node.target) not in _SIZE_QUERIES:
                raise Unsupported(_NO_LAYER)
            return value.hollow() if isinstance(value, Symbol) else value

        if not node.all_input_nodes and is_size(node):
            raise Unsupported(_NO_LAYER)
        return self._call(node, hollow)

    def _constant(self, node: fx.Node) -> Any:
        results = pytree.tree_leaves(example(node))
        is_function = node.op != "get_attr" and not isinstance(node.target, torch._ops.HigherOrderOperator)
        is_pytorchs = node.op == "call_method" or _package(node.target) in ("torch", "_operator", "builtins")
        if not (is_function and is_pytorchs and all(isinstance(each, Tensor) for each in results)):
            raise Unsupported(_NO_LAYER)
        if node in self._graph.mutations or node.kwargs.get("requires_grad"):
            raise Unsupported("it changes a constant")
        with _PureOperators():  # type: ignore[no-untyped-call]
            result = self._call(node, self._resolve)
        if not all(map(is_ordinary, pytree.tree_leaves(result))):
            raise Unsupported("it is not on the CPU")
        return result

    def _layer(self, node: fx.Node, name: str, position: int) -> Symbol:
        result = example(node)
        if not isinstance(result, Tensor):
            raise Unsupported("it has several results")
        if result.dtype is not torch.float32 or result.device.type != "cpu":
            raise Unsupported(f"it is in {result.dtype} on {result.device}, not in torch.float32 on cpu")
        if node in self._graph.reshaped:
            raise Unsupported("its result is reshaped in place: write squeeze for squeeze_, and so on")
        first = node.all_input_nodes[0]
        args: Any = fx.node.map_arg(node.args, self._resolve)
        kwargs = fx.node.map_arg(node.kwargs, self._resolve)
        if name in FILTERED and args and first in self.weights:
            # An image that a module owns looks like a weight.
            args = (Symbol(tuple(args[0].shape), False, source=first), *args[1:])
        symbol: object = RULES[name](self.builder, *args, **kwargs)
        if not isinstance(symbol, Symbol):
            raise Unsupported("its input is a constant")
        if id(symbol) == id(self.known[first]):
            return symbol
        if symbol.needs_gradient:
            # Our backward pass runs whole. Autograd can only skip the branch of one input if it is a region.
            self._origins = self._origins or self._graph.origins[node]
            if self._origins != self._graph.origins[node]:
                raise Unsupported("it belongs to another input")
        for each in pytree.tree_leaves((args, kwargs)):
            if isinstance(each, Symbol):
                self.first_reads.setdefault(each, position)
        if node in self._graph.mutations:
            return self._overwrite(self.known[first], symbol)
        if symbol.base is not None:
            self._viewed.add(symbol.base)
        self.births[symbol] = position
        return symbol

    def _overwrite(self, target: object, result: Symbol) -> Symbol:
        if not isinstance(target, Symbol) or target.source is not None or target.shape != result.shape:
            raise Unsupported("it overwrites a tensor that PyTorch holds")
        if target.base is not None or target in self._viewed:
            raise Unsupported("it overwrites a tensor that shares its memory with another")
        target.value, target.needs_gradient, target.lineage = (
            result.value,
            result.needs_gradient,
            result.lineage,
        )
        del self.first_reads[target]
        return target

    def _call(self, node: fx.Node, resolve: Callable[[fx.Node], Any]) -> Any:
        return self._graph.call(node, *fx.node.map_arg((node.args, node.kwargs), resolve))

    def _is_symbol(self, node: fx.Node) -> bool:
        return isinstance(self._resolve(node), Symbol)

    def _resolve(self, node: fx.Node) -> Any:
        if node not in self.known:
            self.guards[node] = signature(self._values[node])
            self.known[node] = self._adopt(node, self._values[node])
        return self.known[node]

    def _adopt(self, node: fx.Node, value: Any) -> Any:
        if all(isinstance(leaf, _PLAIN) for leaf in (value if isinstance(value, (tuple, list)) else [value])):
            return value
        if node in self._kept:
            raise Unsupported(KEPT)
        if not isinstance(value, Tensor) or not is_ordinary(value):
            raise Unsupported("its input is not an ordinary tensor on the CPU")
        needs_gradient = value.requires_grad and torch.is_grad_enabled()
        if node not in self._graph.varying and not needs_gradient and not value.is_complex():
            self.weights.append(node)
            return value
        if value.dtype is not torch.float32:
            raise Unsupported(f"its input is {value.dtype}, not torch.float32")
        return Symbol(tuple(value.shape), needs_gradient, source=node)


def _package(function: object) -> str:
    return (getattr(function, "__module__", None) or "").partition(".")[0]


class _PureOperators(TorchDispatchMode):
    """Stops an operator before it runs, unless running it once is as good as running it on every call."""

    _TAGS = (
        torch.Tag.nondeterministic_seeded,
        torch.Tag.data_dependent_output,
        torch.Tag.dynamic_output_shape,
    )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Batch norm writes to its running statistics without saying so in its schema.
        updates_statistics = "batch_norm" in func.__name__ and args[3] is not None
        is_pure = func.namespace == "aten" and not func._schema.is_mutable and not updates_statistics
        if not is_pure or any(tag in func.tags for tag in self._TAGS):
            raise Unsupported(_NO_LAYER)
        return func(*args, **(kwargs or {}))
