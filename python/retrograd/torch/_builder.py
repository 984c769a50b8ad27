"""A Network under construction, whose values have the shapes of the tensors at hand."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree as pytree

from retrograd._native import Value
from retrograd._network import Network


class Unsupported(Exception):
    """PyTorch has to run this call."""


@dataclass(eq=False)
class Symbol:
    """A tensor. All nodes that return it share the symbol, so an operation in place shows through each."""

    shape: tuple[int, ...]
    # The node at which PyTorch holds it, if it came from there. It then has no value until a layer reads it.
    source: fx.Node | None = None
    value: Value | None = None

    def hollow(self) -> Tensor:
        """Return a tensor without data, on which PyTorch can work out sizes."""
        return torch.empty(self.shape, dtype=torch.float32, device="meta")


def is_served(tensor: Tensor) -> bool:
    """Whether it is an ordinary float32 tensor on the CPU."""
    is_plain = type(tensor) in (Tensor, nn.Parameter) and not tensor.is_nested
    return is_plain and tensor.dtype == torch.float32 and tensor.is_cpu and tensor.layout == torch.strided


class Builder:
    """Beside the network it writes a recipe. Equal recipes make equal networks, whatever the batch size."""

    def __init__(self) -> None:
        self.network = Network()
        self.inputs: list[Symbol] = []
        self.recipe: list[Hashable] = []
        self._lines: dict[Value, int] = {}

    def layer(self, method: str, *args: Any, **options: Any) -> Symbol:
        """Call a method of the network, with symbols for its values."""
        args = pytree.tree_map_only(Symbol, self.value_of, args)
        line = self.frozen((method, args, *options.items()))
        value = self._note(getattr(self.network, method)(*args, **options), line)
        return Symbol(self.network.shape_of(value, [each.shape for each in self.inputs]), value=value)

    def value_of(self, symbol: Symbol) -> Value:
        if symbol.value is None:
            if len(symbol.shape) not in (2, 4):
                raise Unsupported("its input is neither N x C x H x W nor N x C")
            symbol.value = self._note(self.network.input(), symbol.shape[1:])
            self.inputs.append(symbol)
        return symbol.value

    def frozen(self, argument: object) -> Hashable:
        """Return what stands for it in a recipe."""
        if isinstance(argument, (tuple, list)):
            return tuple(map(self.frozen, argument))
        if isinstance(argument, Tensor):
            if not is_served(argument) or argument.requires_grad:
                raise Unsupported("its weights are not frozen float32 on the CPU")
            # The trace keeps each filter alive. A vector may have been made just now.
            return argument.numpy().tobytes() if argument.dim() == 1 else id(argument)
        return self._lines[argument] if isinstance(argument, Value) else argument

    def _note(self, value: Value, line: Hashable) -> Value:
        self._lines[value] = len(self.recipe)
        self.recipe.append(line)
        return value
