"""Which of its arguments a PyTorch function writes to, as its name and flags tell."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

_IN_PLACE = re.compile(
    r"(__)?(i(add|sub|mul|matmul|truediv|floordiv|mod|pow|and|or|xor|[lr]shift)|setitem|set)(__)?"
    r"|(?!(and|or|not|is)_$).*[^_]_"
)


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
    written = [named.get("out")]
    if named.get("inplace") or _IN_PLACE.fullmatch(name_of(target)):
        written.append(args[0] if args else named.get("input"))
    if named.get("training") or named.get("use_input_stats"):
        written += [named.get("running_mean"), named.get("running_var")]
    groups = (each if isinstance(each, (tuple, list)) else [each] for each in written)
    return [each for group in groups for each in group if each is not None]
