"""A Network under construction, whose values have the shapes of the tensors at hand."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from retrograd._native import Value
from retrograd._network import Network


class Unsupported(Exception):
    """PyTorch has to run this call. The message says why, to the user."""


@dataclass(eq=False)
class Symbol:
    """A tensor. All nodes that return it share the symbol, so an operation in place shows through each."""

    shape: tuple[int, ...]
    needs_gradient: bool
    value: Value | None = None
    # The node at which PyTorch holds it, if it came from there. It then has no value until a layer reads it.
    source: fx.Node | None = None
    # The tensor whose memory it may share in PyTorch. Ours is a copy.
    base: "Symbol | None" = None
    # Zeros around `base`, as ((top, bottom), (left, right)). Only a convolution can read such a symbol.
    padding: tuple[tuple[int, int], ...] = ()
    # What its gradient flows through: the symbols of inputs, and those of convolutions and linear layers.
    lineage: "frozenset[Symbol]" = frozenset()

    def hollow(self) -> Tensor:
        """Return a tensor without data, on which PyTorch can work out sizes."""
        return torch.empty(self.shape, dtype=torch.float32, device="meta")


def is_ordinary(tensor: Tensor) -> bool:
    """Whether it is a dense tensor on the CPU, and of no subclass."""
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    return type(tensor) in (Tensor, nn.Parameter) and tensor.is_cpu and is_dense


class Builder:
    """Rules add their layers here. They pass symbols for data, and real tensors for weights."""

    def __init__(self) -> None:
        self.network = Network()
        self.inputs: list[Symbol] = []

    def layer(self, method: str, data: Any, *args: Any, **options: Any) -> Symbol:
        """Call a method of the network. `data` is a symbol, or a list of them."""
        parts = data if isinstance(data, list) else [data]
        values = [self.value_of(part) for part in parts]
        operands = [values] if method == "concatenate" else values
        value = getattr(self.network, method)(*operands, *map(_checked, args), **options)
        shape = self.network.shape_of(value, [each.shape for each in self.inputs])
        symbol = Symbol(shape, any(part.needs_gradient for part in parts), value)
        own = [symbol] if symbol.needs_gradient and method in ("conv", "conv_transpose", "linear") else []
        symbol.lineage = frozenset(own).union(*(part.lineage for part in parts))
        return symbol

    def value_of(self, symbol: Symbol) -> Value:
        """Return the network's value for a symbol, which becomes an input if PyTorch holds it."""
        if not isinstance(symbol, Symbol):
            raise Unsupported("its input is a constant")
        if symbol.padding:
            raise Unsupported("only a convolution can take padding over")
        if symbol.value is None:
            if len(symbol.shape) not in (2, 4):
                raise Unsupported("its input is neither N x C x H x W nor N x C")
            symbol.value = self.network.input(differentiable=symbol.needs_gradient)
            symbol.lineage = frozenset([symbol] if symbol.needs_gradient else [])
            self.inputs.append(symbol)
        return symbol.value


def _checked(argument: Any) -> Any:
    if isinstance(argument, Symbol):
        raise Unsupported(
            "its weights require a gradient: freeze them with requires_grad_(False)"
            if argument.needs_gradient
            else "its weights change with each call"
        )
    if isinstance(argument, Tensor) and argument.dtype is not torch.float32:
        raise Unsupported("its weights are not float32")
    return argument
