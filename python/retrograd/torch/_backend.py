"""The back end that `torch.compile(model, backend="retrograd")` loads.

It takes Dynamo's graph before AOTAutograd, so that each region owns both of its passes. Importing this module
changes a few of Dynamo's defaults, so nothing imports it before the back end is asked for.
"""

from collections.abc import Mapping
from typing import Any, get_args

import torch._dynamo
from torch import fx

from retrograd._types import Algorithm
from retrograd.torch._program import Program
from retrograd.torch._report import fallbacks

_DYNAMO_DEFAULTS = {
    # Otherwise a hook that is added after the first call never runs.
    "skip_nnmodule_hook_guards": False,
    # Otherwise weights may change their type, layout or requires_grad unnoticed.
    "skip_tensor_guards_with_matching_dict_tags": False,
    # Past these, Dynamo runs a function eagerly. They count the captures of all models of a class together.
    "recompile_limit": 128,
    "accumulated_recompile_limit": 1024,
}

# An assignment would hold for this thread alone. A default holds for all, and yields to the user's own value.
for _name, _value in _DYNAMO_DEFAULTS.items():
    vars(torch._dynamo.config)["_config"][_name].default = _value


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
    return Program(module, algorithm)


# What torch.compiler.reset() calls.
backend.reset = fallbacks.clear  # type: ignore[attr-defined]
