"""Sharing work among the processes that torchrun started, through torch.distributed's store."""

import importlib
import json
import os
from collections import Counter
from datetime import timedelta
from typing import Any

_PATIENCE = timedelta(minutes=30)


class Ranks:
    """This process among its peers. Outside torchrun it has none, and needs no PyTorch."""

    def __init__(self) -> None:
        self.rank, self.count = 0, 1
        self._store: Any = None
        # Clusters set WORLD_SIZE for other reasons too, but not together with an address to meet at.
        if os.environ.get("WORLD_SIZE", "1") != "1" and "MASTER_ADDR" in os.environ:
            distributed = importlib.import_module("torch.distributed")

            store, self.rank, self.count = next(distributed.rendezvous("env://", timeout=_PATIENCE))
            # The store outlives a restart of the workers, and their claims must not.
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            self._store = distributed.PrefixStore(f"retrograd/{attempt}", store)
            # A process that never arrives is better noticed before the work than after it.
            self._store.set(f"ready/{self.rank}", "")
            self._store.wait([f"ready/{rank}" for rank in range(self.count)])

    def claim(self, name: str) -> bool:
        """Return True in the first process to ask for `name`, so that a faster one does more of the work."""
        return self._store is None or self._store.add(f"claim/{name!a}", 1) == 1

    def total(self, counts: Counter[str]) -> Counter[str] | None:
        """In rank 0, wait for every process's counts and return their sum. In the others, return None."""
        if self.rank != 0:
            self._store.set(f"counts/{self.rank}", json.dumps(counts))
            return None
        others = (Counter(json.loads(self._store.get(f"counts/{rank}"))) for rank in range(1, self.count))
        return sum(others, counts)
