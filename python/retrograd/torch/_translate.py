"""Turns a run of traced nodes into layers, with PyTorch's rules for tensors that share memory."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree

from retrograd._native import Value
from retrograd.torch._builder import Builder, Symbol, Unsupported, is_served
from retrograd.torch._rules import RULES, VIEWS
from retrograd.torch._trace import PLAIN, Trace, call, mutates


def signature(value: object) -> Hashable:
    """Return all that a translation can learn of a value that PyTorch holds."""
    if isinstance(value, Tensor):
        return value.shape if is_served(value) else None
    if isinstance(value, (tuple, list)):
        return type(value), *map(signature, value)
    return type(value).__name__, value if isinstance(value, PLAIN) else None


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, (tuple, list)) else isinstance(value, PLAIN)


class Translator:
    """Takes nodes one by one. `values` has what PyTorch holds for the nodes before the first."""

    def __init__(self, trace: Trace, values: Mapping[fx.Node, object]) -> None:
        self.builder = Builder()
        # Symbols and plain values.
        self.known: dict[fx.Node, Any] = {}
        # The translation holds wherever these signatures do.
        self.guards: dict[fx.Node, Hashable] = {}
        # The position of the first layer that reads each value.
        self.first_reads: dict[Value | None, int] = {}
        self._trace = trace
        self._values = values

    def add(self, position: int) -> None:
        """Translate a node. After Unsupported, only the guards are of use."""
        node = self._trace.nodes[position]
        if node.target not in RULES and not _may_ask_for_sizes(node):
            raise Unsupported("there is no such layer")
        args = fx.node.map_arg(node.args, self._resolve)
        kwargs = fx.node.map_arg(node.kwargs, self._resolve)
        try:
            result = self._apply(node, args, kwargs)
        except (TypeError, ValueError, LookupError, ArithmeticError, RuntimeError, AttributeError) as error:
            # Either we lack this form of the call, or it is wrong and PyTorch will say so in its own words.
            raise Unsupported(str(error).partition("\n")[0]) from None
        first: object = args[0] if args else kwargs.get("input")
        if isinstance(result, Symbol) and result is not first:
            for each in pytree.tree_leaves((args, kwargs)):
                if isinstance(each, Symbol):
                    self.first_reads.setdefault(each.value, position)
            if mutates(node):
                result = _overwrite(first, result)
            elif node.target in VIEWS and isinstance(first, Symbol):
                self._check_view(first, position)
        self.known[node] = result

    def _apply(self, node: fx.Node, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        has_tensors = any(isinstance(leaf, (Symbol, Tensor)) for leaf in pytree.tree_leaves(args))
        if _is_size_query(node) or (_may_ask_for_sizes(node) and not has_tensors):
            return call(node, [each.hollow() if isinstance(each, Symbol) else each for each in args], kwargs)
        if node.target not in RULES:
            raise Unsupported("there is no such layer")
        return RULES[node.target](self.builder, *args, **kwargs)

    def _resolve(self, node: fx.Node) -> Any:
        if node not in self.known:
            value = self._values[node]
            self.guards[node] = signature(value)
            if isinstance(value, Tensor) and is_served(value):
                self.known[node] = Symbol(tuple(value.shape), source=node)
            elif _is_plain(value):
                self.known[node] = value
            else:
                raise Unsupported("its input is not a float32 tensor on the CPU")
        return self.known[node]

    def _check_view(self, base: Symbol, position: int) -> None:
        """Our reshape copies. That shows only if the base is read again, and something is overwritten."""
        last_reads = self._trace.last_reads
        is_read = any(each is base and last_reads[node] > position for node, each in self.known.items())
        later: Sequence[fx.Node] = self._trace.nodes[position + 1 :]
        # PyTorch may hold other views of its own tensors.
        is_read |= base.source is not None
        if is_read and any(mutates(node) or "is_module" in node.meta for node in later):
            raise Unsupported("it is a view of a tensor that may yet be overwritten")


def _overwrite(target: object, result: Symbol) -> Symbol:
    if not isinstance(target, Symbol) or target.source is not None or target.shape != result.shape:
        raise Unsupported("it overwrites a tensor that PyTorch holds")
    target.value = result.value
    return target


def _is_size_query(node: fx.Node) -> bool:
    if node.target is getattr:
        return node.args[1] in ("shape", "ndim", "dtype")
    return node.target in ("size", "dim", "numel")


def _may_ask_for_sizes(node: fx.Node) -> bool:
    """Whether it is a query, or what might be arithmetic on the answers."""
    is_operator = getattr(node.target, "__module__", "") == "_operator"
    return _is_size_query(node) or is_operator or node.target is torch._assert
