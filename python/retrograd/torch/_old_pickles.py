"""Loads what version 0.1.0 pickled: for each module of the model, a twin that holds it and a frozen copy."""

from typing import Any

from torch import nn

from retrograd._types import Algorithm
from retrograd.torch._report import KEPT
from retrograd.torch._snapshot import Snapshot


def ignore(*args: object) -> None:
    """Stand for a function that the pickle names, and that is never called."""


class Twin:
    """Receives a twin's attributes."""

    original: nn.Module
    copy: nn.Module
    kept_because: str | None
    _algorithm: Algorithm
    _forward = ignore


def convert(twins: list[Twin]) -> tuple[nn.Module, Snapshot, Algorithm]:
    """Return the arguments of an Accelerated with the same model and the same old weights."""
    kept = [twin.original for twin in twins if twin.kept_because == KEPT]
    inner = {each for module in kept for each in module.modules() if each is not module}
    snapshot = Snapshot(twins[0].original, [module for module in kept if module not in inner])
    for twin in twins:
        # The others ran with their present weights.
        if twin.kept_because is None:
            copies: dict[str, Any] = twin.copy._parameters | twin.copy._buffers
            for name, tensor in (twin.original._parameters | twin.original._buffers).items():
                if tensor is not None and copies.get(name) is not None:
                    snapshot.restore(tensor, copies[name])
    return twins[0].original, snapshot, twins[0]._algorithm
