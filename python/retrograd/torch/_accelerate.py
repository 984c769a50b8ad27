"""accelerate(): a snapshot of a model, whose modules trace themselves when they are first called."""

import copy
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NoReturn, get_args

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_globals
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils import _pytree as pytree

from retrograd._types import Algorithm
from retrograd.torch._program import Fallback, Program
from retrograd.torch._trace import KEEPS_STATE, Untraceable, active_tracer, state_of, trace
from retrograd.torch._translate import signature

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")

# Calls that differ in more than their tensors need a trace each.
_TRACES_KEPT = 4


def accelerate(
    model: nn.Module, *, keep: Iterable[str | nn.Module] = (), algorithm: Algorithm = "auto"
) -> "Accelerated":
    """Return a module that computes `model` and its gradient with respect to the input, on fused kernels.

    It takes a snapshot of the weights, which get no gradients. What it does not cover runs in PyTorch, and
    its `report()` lists that.

    Args:
        model: A module in eval mode. It is not changed.
        keep: Submodules, or their names, that are to stay in PyTorch so that they can be hooked. Those that
            have hooks already stay too.
        algorithm: "direct" keeps true zeros in the gradient. "winograd" is used wherever it applies. "auto"
            picks the cheaper for each layer.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate: model is of type {type(model).__name__}, but must be an nn.Module")
    if algorithm not in get_args(Algorithm):
        raise ValueError(f"accelerate: algorithm is {algorithm!r}, but must be one of {get_args(Algorithm)}")
    for name, module in model.named_modules():
        if module.training:
            raise ValueError(_in_training(name))
    kept = _kept_modules(model, [keep] if isinstance(keep, str) else keep)
    fused = (module for module in model.modules() if module not in kept)
    if any(weight.requires_grad for module in fused for weight in module.parameters(recurse=False)):
        warnings.warn(
            "accelerate: the weights require gradients, but a snapshot of them is used, so they get none."
            " Call model.requires_grad_(False) first to silence this.",
            stacklevel=2,
        )
    return Accelerated(model, kept, algorithm)


class Accelerated(nn.Module):
    """What `accelerate` returns. Its submodules and other attributes are the model's own."""

    def __init__(self, model: nn.Module, kept: dict[nn.Module, str], algorithm: Algorithm) -> None:
        super().__init__()
        self.training = False
        # A client that hooks every ReLU must find them, so that it gets an error and not a plain gradient.
        self._modules, self._parameters, self._buffers = model._modules, model._parameters, model._buffers
        self._non_persistent_buffers_set = model._non_persistent_buffers_set
        self._fallbacks: dict[Fallback, None] = {}
        self._has_run = False
        self._twins = [
            _Twin(name, module, snapshot, kept.get(module), algorithm, self._fallbacks)
            for name, module, snapshot in _snapshot(model)
        ]
        self.register_load_state_dict_pre_hook(_refuse_weights)  # type: ignore[no-untyped-call]
        # Twins and their copies refer to each other. The packed weights should not wait for the collector.
        for twin in self._twins:
            weakref.finalize(self, twin.forget)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Return what the model would."""
        if self.training:
            raise RuntimeError(_in_training(""))
        if any(getattr(module_globals, f"_global{hooks}") for hooks in _HOOKS):
            raise RuntimeError(
                "accelerate: a hook is registered for all modules, but fused ones cannot call it"
            )
        for twin in self._twins:
            twin.check()
        result = self._twins[0].copy(*args, **kwargs)
        self._has_run = True
        return result

    def report(self) -> list[Fallback]:
        """Return (module, operator, reason) for all that the calls so far have left to PyTorch."""
        if not self._has_run:
            raise RuntimeError("accelerate: what runs where depends on the input, so call the model first")
        return list(self._fallbacks)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        # Behind to(), double() and cuda(). They would convert the model's weights, and not the snapshot.
        before = next(self.parameters(), torch.empty(0)).new_empty(0)
        after = fn(before)
        if (after.dtype, after.device) != (before.dtype, before.device):
            raise RuntimeError(
                f"accelerate: the weights are a snapshot, which cannot become {after.dtype} on {after.device}"
            )
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_"):
                raise
            return getattr(self._twins[0].original, name)


class _Twin:
    """A module of the model, and its copy, whose forward it replaces."""

    def __init__(
        self,
        name: str,
        original: nn.Module,
        snapshot: nn.Module,
        kept_because: str | None,
        algorithm: Algorithm,
        fallbacks: dict[Fallback, None],
    ) -> None:
        self.name = name
        self.original = original
        self.copy = snapshot
        self.kept_because = kept_because
        self._algorithm = algorithm
        self._children = dict(original._modules.items())
        self._fallbacks = fallbacks
        # A program, or why there is none.
        self._programs: dict[Hashable, Program | str] = {}
        vars(snapshot)["forward"] = self._forward
        if isinstance(snapshot, _BatchNorm):
            # Its check of the rank is the only part that cannot be traced.
            vars(snapshot)["_check_input_dim"] = _accept

    def check(self) -> None:
        """Raise if the original would no longer do what the copy does."""
        if self.original.training:
            raise RuntimeError(_in_training(self.name))
        if self.kept_because:
            return
        if self.original._modules != self._children:
            raise RuntimeError(
                f"accelerate: the submodules of {_label(self.name)} were changed after they were fused, and"
                " the old ones would still run. Accelerate the model again."
            )
        if _is_hooked(self.original):
            raise RuntimeError(
                f"accelerate: {_label(self.name)} was hooked after it was fused, and the hook would not be"
                f" called. Use accelerate(model, keep=[{self.name!r}]), or hook it first."
            )

    def forget(self) -> None:
        self._programs = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_programs": {}}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = pytree.tree_flatten((args, kwargs))
        program = self.kept_because or self._program_for(leaves, structure)
        if isinstance(program, Program):
            return program.run([leaf for leaf in leaves if isinstance(leaf, Tensor)])
        self._report(Fallback(self.name, type(self.original).__name__, self.kept_because or program))
        return self.original(*args, **kwargs) if self.kept_because else self._run_as_python(args, kwargs)

    def _run_as_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Its submodules still trace themselves."""
        state = state_of(self.copy)
        result = type(self.copy).forward(self.copy, *args, **kwargs)
        # Whoever wants what it stored will look in the original.
        for name, identity in state_of(self.copy).keys() - state.keys():
            self.kept_because = KEEPS_STATE
            value = vars(self.copy)[name]
            if name in ("_modules", "_parameters", "_buffers"):
                vars(self.original)[name].update(item for item in value.items() if id(item[1]) == identity)
            else:
                vars(self.original)[name] = value
        return result

    def _report(self, fallback: Fallback) -> None:
        self._fallbacks[fallback] = None

    def _forward(self, *args: Any, **kwargs: Any) -> Any:
        tracer = active_tracer.get()
        return tracer.call(self, args, kwargs) if tracer else self.run(*args, **kwargs)

    def _program_for(self, leaves: list[Any], structure: pytree.TreeSpec) -> Program | str:
        key = (structure, *(Tensor if isinstance(leaf, Tensor) else signature(leaf) for leaf in leaves))
        program = self._programs.get(key)
        if program is None:
            try:
                program = Program(trace(self, leaves, structure), self._algorithm, self._report)
            except Untraceable as error:
                program = f"its own code cannot be traced: {error}"
            self._programs = dict([*self._programs.items(), (key, program)][-_TRACES_KEPT:])
        return program


def _is_hooked(module: nn.Module) -> bool:
    attributes = vars(module)
    return "forward" in attributes or any(attributes[hooks] for hooks in _HOOKS)


def _kept_modules(model: nn.Module, keep: Iterable[str | nn.Module]) -> dict[nn.Module, str]:
    """Return the modules that stay in PyTorch, with those inside them, and the reason for each."""
    by_name = dict(model.named_modules(remove_duplicate=False))
    reasons = {module: "it has hooks" for module in model.modules() if _is_hooked(module)}
    for kind, reason in ((torch.jit.ScriptModule, "it is TorchScript"), (Accelerated, "it is accelerated")):
        reasons |= {module: reason for module in model.modules() if isinstance(module, kind)}
    for entry in keep:
        module = by_name.get(entry) if isinstance(entry, str) else entry
        if module is None or module not in by_name.values():
            raise ValueError(f"accelerate: keep has {entry!r}, which is not a submodule of the model")
        reasons[module] = "it is named in keep"
    return {inner: reason for module, reason in reasons.items() for inner in module.modules()} | reasons


@torch.inference_mode(False)
def _snapshot(model: nn.Module) -> list[tuple[str, nn.Module, nn.Module]]:
    """Return each module's name, the module, and its part of a frozen copy without hooks."""
    replacements: dict[int, Any] = {}
    for module in model.modules():
        for name, value in vars(module).items():
            if name in _HOOKS:
                replacements[id(value)] = OrderedDict()
            for each in value if isinstance(value, list) else [value]:
                # What an earlier call stored cannot be copied together with its graph.
                if isinstance(each, Tensor) and not each.is_leaf:
                    replacements[id(each)] = each.detach()
    try:
        snapshot = copy.deepcopy(model, replacements)
    except (TypeError, RuntimeError) as error:
        raise TypeError(
            f"accelerate: it takes a snapshot, but the model cannot be copied: {error}"
        ) from error
    for weight in snapshot.parameters():
        weight.requires_grad_(False)
    # A module may copy itself in its own way: torch.fx's reorder their submodules, and return to training.
    if any(module.training for module in snapshot.modules()):
        snapshot.eval()
    return [
        (
            name,
            module,
            replacements[id(module)] if id(module) in replacements else snapshot.get_submodule(name),
        )
        for name, module in model.named_modules()
    ]


def _accept(x: Tensor) -> None:
    pass


def _refuse_weights(*args: object) -> NoReturn:
    raise RuntimeError(
        "accelerate: the weights are a snapshot. Load them into the model, and accelerate it again."
    )


def _label(name: str) -> str:
    return f"the module {name!r}" if name else "the model"


def _in_training(name: str) -> str:
    return f"accelerate: {_label(name)} is in training mode, but must be frozen: call eval() on it"
