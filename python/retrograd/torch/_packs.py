"""Packed weights: when they are out of date, and which networks share them.

A pack is a prepared network, with a record of the filters that went into it. A new pack takes over the packed
filters of every other whose record still holds, whichever graph or image size that one was made for.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torch import Tensor

from retrograd._native import fingerprint
from retrograd._network import PreparedNetwork

# Held while any pack is made, since making one may empty others.
lock = threading.RLock()
_packs: "weakref.WeakSet[Pack]" = weakref.WeakSet()
_copies: "weakref.WeakValueDictionary[Hashable, Tensor]" = weakref.WeakValueDictionary()


def fingerprint_of(tensors: Sequence[Tensor]) -> int:
    """Return a hash of the values. Unlike a version counter, it sees a write through `.data` or NumPy."""
    return fingerprint(tuple(each if each.is_floating_point() else each.double() for each in tensors))


def shared_copy(weight: Tensor) -> Tensor:
    """Return a copy of a computed filter, at the same address as equal ones, so that packs can share it."""
    key = (weight.shape, fingerprint_of([weight]))
    copy = _copies.get(key)
    if copy is None:
        copy = _copies[key] = weight.detach().clone()
    return copy


class Pack:
    """One region's network for one model. `prepared` is good while the weights have this `stamp`."""

    def __init__(self) -> None:
        self.stamp: Hashable = None
        self.prepared: PreparedNetwork | None = None
        # By memory: the filter, which keeps that memory from being used for another, and its fingerprint.
        self._filters: dict[Hashable, tuple[Tensor, int]] = {}
        self.finalizers: list[Any] = []
        _packs.add(self)

    def fill(self, stamp: Hashable, filters: list[Tensor], prepare: Callable[..., PreparedNetwork]) -> None:
        """Prepare anew. `prepare` takes the `reuse` and `recycle` of `Network.prepare`."""
        record: dict[Hashable, tuple[Tensor, int]] = {
            (each.data_ptr(), each.shape, each.stride()): (each, fingerprint_of([each])) for each in filters
        }
        recycle = self._empty()
        reuse = []
        for other in list(_packs):
            shared = record.keys() & other._filters.keys()
            if any(record[key][1] != other._filters[key][1] for key in shared):
                other._empty()
            elif shared:
                reuse.append(other.prepared)
        self.prepared = prepare(reuse=reuse, recycle=recycle)
        self._filters, self.stamp = record, stamp

    def _empty(self) -> PreparedNetwork | None:
        prepared = self.prepared
        self.stamp, self.prepared, self._filters = None, None, {}
        return prepared

    def __del__(self) -> None:
        for finalizer in self.finalizers:
            finalizer.detach()
