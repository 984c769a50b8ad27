"""Which of its arguments a PyTorch function writes to, as its name and flags tell."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

_IN_PLACE = re.compile(
    r"(__)?(i(add|sub|mul|matmul|truediv|floordiv|mod|pow|and|or|xor|[lr]shift)|setitem|set)(__)?"
    r"|(?!(and|or|not|is)_$).*[^_]_"
)
# These are written in C++, so they do not tell the names of their parameters.
_NORM = ("input", "weight", "bias", "running_mean", "running_var", "training")
_OBSERVED = ("running_min", "running_max", "scale", "zero_point")
_PARAMETERS = {
    **dict.fromkeys(("batch_norm", "native_batch_norm", "_native_batch_norm_legit", "instance_norm"), _NORM),
    "fused_moving_avg_obs_fake_quant": ("input", "observer_on", "fake_quant_on", *_OBSERVED),
}


def name_of(target: object) -> str:
    """Return the name of a function, or of a node's target."""
    target = getattr(target, "overloadpacket", target)
    return target if isinstance(target, str) else getattr(target, "__name__", type(target).__name__)


def written_arguments(target: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Return the arguments that a call overwrites. They may be tensors or nodes."""
    named = dict(kwargs)
    if inspect.isfunction(target):
        code = target.__code__
        named.update(zip(code.co_varnames[: code.co_argcount], args, strict=False))
    else:
        named.update(zip(_PARAMETERS.get(name_of(target), ()), args, strict=False))
    written = [named.get("out")]
    if named.get("inplace") or _IN_PLACE.fullmatch(name_of(target)):
        written.append(args[0] if args else named.get("input", named.get("tensor")))
    if "observer_on" in named:
        written += map(named.get, _OBSERVED)
    if named.get("training") or named.get("use_input_stats"):
        written += [named.get("running_mean"), named.get("running_var")]
    groups = (each if isinstance(each, (tuple, list)) else [each] for each in written)
    return [each for group in groups for each in group if each is not None]
