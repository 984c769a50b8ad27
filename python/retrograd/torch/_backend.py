"""The back end that `torch.compile(model, backend="retrograd")` loads.

It takes Dynamo's graph before AOTAutograd, so that each region owns both of its passes.
"""

from collections.abc import Mapping
from typing import Any, get_args

from torch import fx

from retrograd._types import Algorithm
from retrograd.torch._dynamo import guard_global_hooks
from retrograd.torch._program import Program
from retrograd.torch._report import fallbacks


def backend(
    module: fx.GraphModule, inputs: list[Any], *, options: Mapping[str, Any] | None = None, **others: Any
) -> Program:
    """Return a function that runs the graph. `options` may name an "algorithm"."""
    options = dict(options or {})
    algorithm = options.pop("algorithm", "auto")
    if algorithm not in get_args(Algorithm):
        raise ValueError(f"retrograd: algorithm is {algorithm!r}, but must be one of {get_args(Algorithm)}")
    if options:
        raise ValueError(f"retrograd: options has {next(iter(options))!r}, but may only have 'algorithm'")
    if "mode" in others:
        raise ValueError(f"retrograd: mode is {others['mode']!r}, but this back end has no modes")
    guard_global_hooks()
    return Program(module, algorithm)


# What torch.compiler.reset() calls.
backend.reset = fallbacks.clear  # type: ignore[attr-defined]
