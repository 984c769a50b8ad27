"""Records a module's forward as a torch.fx graph of functional calls, and notices when that would mislead.

The weights are constants in the graph. A module that cannot be recorded becomes one node that calls it.
"""

import inspect
import linecache
import operator
import pickle
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from types import FrameType
from typing import Any, NoReturn, Protocol

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch._C._autograd import _get_sequence_nr
from torch.utils import _pytree as pytree

PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device)

_AUGMENTED = (
    "iadd",
    "isub",
    "imul",
    "itruediv",
    "ifloordiv",
    "imod",
    "ipow",
    "iand",
    "ior",
    "ixor",
    "setitem",
)
_MUTATORS = {getattr(operator, name) for name in _AUGMENTED}

KEEPS_STATE = "it stores values or registers hooks as it runs"


class Traceable(Protocol):
    """A module of the model, as the tracer sees it."""

    name: str
    copy: nn.Module
    # Why the model's own module runs instead of the copy, if it does.
    kept_because: str | None

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """Run on real tensors."""


@dataclass(frozen=True)
class Trace:
    """The nodes in order, with `meta["module"]` naming where each came from."""

    inputs: list[fx.Node]
    nodes: list[fx.Node]
    results: list[Any]
    structure: pytree.TreeSpec

    @cached_property
    def last_reads(self) -> dict[fx.Node, int]:
        """For each node, the position of the last that reads it: -1 if none does, the end for a result."""
        reads = dict.fromkeys([*self.inputs, *self.nodes], -1)
        for position, node in enumerate(self.nodes):
            reads.update(dict.fromkeys(node.all_input_nodes, position))
        return reads | {each: len(self.nodes) for each in self.results if isinstance(each, fx.Node)}


class Untraceable(Exception):
    """Running the recorded graph would not be the same as running the code."""


class _KeepsState(Untraceable):
    pass


active_tracer: "ContextVar[Tracer | None]" = ContextVar("active_tracer", default=None)


def mutates(node: fx.Node) -> bool:
    """Whether the node writes to its first argument."""
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    return node.target in _MUTATORS or bool(node.kwargs.get("inplace")) or name.endswith("_")


def call(node: fx.Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run a node in PyTorch."""
    if isinstance(node.target, str):
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)


def trace(module: Traceable, leaves: list[Any], structure: pytree.TreeSpec) -> Trace:
    """Record a call whose (args, kwargs) flatten to `leaves` and `structure`. Raises Untraceable."""
    if not all(isinstance(leaf, (Tensor, *PLAIN)) for leaf in leaves):
        raise Untraceable("it takes an object that is neither a tensor nor a plain value")
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        tracer = Tracer()
        proxies = [tracer.placeholder() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        inputs = list(tracer.nodes)
        token = active_tracer.set(tracer)
        try:
            returned = tracer.inline(module, *pytree.tree_unflatten(proxies, structure))
        finally:
            active_tracer.reset(token)
    if any(constant._version != version for constant, version in tracer.constants):
        raise Untraceable("it overwrites a constant that it has used")
    results, shape = pytree.tree_flatten(returned)
    if not all(isinstance(leaf, (fx.Proxy, *PLAIN)) for leaf in results):
        raise Untraceable("it returns a constant tensor, or an object that cannot be taken apart")
    results = [tracer.create_arg(leaf) for leaf in results]
    return Trace(inputs, tracer.nodes[len(inputs) :], results, shape)


class _Proxy(fx.Proxy):
    """Also records `+=` and its like as what they are. A plain proxy would turn them into `+`."""

    @property
    def shape(self) -> fx.Proxy:
        # A plain proxy asks only when the answer is used, which would keep the tensor alive until then.
        return self.tracer.create_proxy("call_function", getattr, (self, "shape"), {})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # isinstance() comes here before it answers no, which would take the model down another branch.
        caller = sys._getframe(1)
        if caller.f_code is torch.is_tensor.__code__ or _is_models_isinstance(caller):
            raise Untraceable("it asks for the type of a value")
        return type(self)

    def register_hook(self, *args: Any) -> NoReturn:
        raise _KeepsState

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("node", "tracer"):
            raise Untraceable(f"it sets a tensor's {name}")
        super().__setattr__(name, value)


def _is_models_isinstance(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    if package in ("torch", "retrograd") or "isinstance" not in frame.f_code.co_names:
        return False
    # PyTorch's native functions ask too, from the same frame.
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return "isinstance" in line or not line


def _recorder(function: Callable[..., Any]) -> Callable[..., fx.Proxy]:
    return lambda self, *args: self.tracer.create_proxy("call_function", function, (self, *args), {})


for _name in _AUGMENTED:
    setattr(_Proxy, f"__{_name}__", _recorder(getattr(operator, _name)))


class Tracer(fx.proxy.GraphAppendingTracer):
    """Unlike torch.fx.Tracer it patches nothing, so other threads may run modules meanwhile."""

    def __init__(self) -> None:
        super().__init__(fx.Graph())
        self.nodes: list[fx.Node] = []
        # With the version that was read.
        self.constants: list[tuple[Tensor, int]] = []
        self._abandoned: set[fx.Node] = set()
        self._module = ""
        self._generators = _Generators()
        self._autograd_nodes = _get_sequence_nr()

    def placeholder(self) -> fx.Proxy:
        return self.create_proxy("placeholder", "input", (), {})

    def call(self, module: Traceable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Record a submodule's forward, or else a call of it."""
        self._check_side_effects()
        count = len(self.nodes)
        if module.kept_because is None:
            try:
                return self.inline(module, args, kwargs)
            except Untraceable:
                self._abandoned.update(self.nodes[count:])
                del self.nodes[count:]
        proxy = self.create_proxy("call_function", module.run, args, kwargs, name="module")
        proxy.node.meta["is_module"] = True
        return proxy

    def inline(self, module: Traceable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Record a module's forward. Raises Untraceable."""
        outer, self._module = self._module, module.name
        state = state_of(module.copy)
        try:
            try:
                return type(module.copy).forward(module.copy, *args, **kwargs)
            finally:
                self._module = outer
                self._check_side_effects()
                if state_of(module.copy).keys() != state.keys():
                    raise _KeepsState
        except Exception as error:
            if isinstance(error, _KeepsState) or _may_hook_tensors(module.copy):
                module.kept_because = KEEPS_STATE
                raise Untraceable(KEEPS_STATE) from None
            # Any code can fail on a proxy. If it is wrong on tensors too, running it will say so.
            raise Untraceable(str(error).partition("\n")[0]) from None

    def _check_side_effects(self) -> None:
        """What touches no proxy happens now, once, and leaves no node."""
        before, self._autograd_nodes = self._autograd_nodes, _get_sequence_nr()
        if self._generators.rewind():
            raise Untraceable("it draws random numbers")
        if before != self._autograd_nodes:
            raise Untraceable("it applies a torch.autograd.Function, or computes with a trainable tensor")

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def create_arg(self, a: Any) -> Any:
        if isinstance(a, fx.Proxy) and a.node in self._abandoned:
            raise Untraceable("it uses a value from inside a module that cannot be traced")
        if not isinstance(a, Tensor):
            return super().create_arg(a)
        if not a.is_inference():
            self.constants.append((a, a._version))
        return a

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        if not torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            raise Untraceable("it switches gradients off or autocast on")
        node = super().create_node(*args, **kwargs)
        if "out" in node.kwargs or (mutates(node) and node.args and isinstance(node.args[0], Tensor)):
            raise Untraceable("it writes to a tensor that does not come from its input")
        node.meta["module"] = self._module
        self.nodes.append(node)
        return node


class _Generators:
    """The state of the global random generators: PyTorch's, Python's and NumPy's."""

    def __init__(self) -> None:
        self._torch = torch.get_rng_state()
        self._python = random.getstate()
        self._numpy = np.random.get_state(legacy=False)

    def rewind(self) -> bool:
        """Return whether any has been drawn from since, and undo that."""
        has_drawn = (
            not torch.equal(torch.get_rng_state(), self._torch)
            or random.getstate() != self._python
            or pickle.dumps(np.random.get_state(legacy=False)) != pickle.dumps(self._numpy)
        )
        if has_drawn:
            torch.set_rng_state(self._torch)
            random.setstate(self._python)
            np.random.set_state(self._numpy)
        return has_drawn


def _may_hook_tensors(module: nn.Module) -> bool:
    """Tracing may fail before it gets there, as at `if x.requires_grad: x.register_hook(...)`."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return code is not None and "register_hook" in code.co_names


def state_of(module: nn.Module) -> dict[tuple[str, int], object]:
    """Return the attributes and what they hold, by identity. The values keep those identities taken."""
    state: dict[tuple[str, int], object] = {}
    for name, value in vars(module).items():
        items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
        state.update(((name, id(each)), each) for each in (value, *items))
    return state
