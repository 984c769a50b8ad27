"""What the user asked for, as the suites see it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatch

from retrograd.bench.shapes import Layer, Workload


@dataclass(frozen=True)
class Settings:
    """`seconds` is the time for racing one table. The patterns are a shell's."""

    workload: Workload
    threads: int
    seconds: float
    peers: tuple[str, ...]
    net_patterns: tuple[str, ...] = ()
    layer_pattern: str = "*"
    batch: int | None = None
    seed: int = 0

    def selects(self, net: str) -> bool:
        """Whether to measure this network."""
        return any(fnmatch(net.lower(), pattern.lower()) for pattern in self.net_patterns or ("*",))

    def cases(self, cases: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
        """Return the selected pairs of a network and a batch; with `batch`, one for each network."""
        return list(dict.fromkeys((net, self.batch or batch) for net, batch in cases if self.selects(net)))

    def networks(self, layers: Iterable[Layer] | None = None) -> dict[str, list[Layer]]:
        """Return the selected ones of `layers`, by default the workload's, per network."""
        networks: dict[str, list[Layer]] = {}
        for layer in self.workload.layers if layers is None else layers:
            if self.selects(layer.net) and fnmatch(str(layer), self.layer_pattern):
                networks.setdefault(layer.net, []).append(replace(layer, n=self.batch or layer.n))
        return networks

    def chosen_networks(self, *defaults: str) -> dict[str, list[Layer]]:
        """Return `networks()`; but only `defaults`, where they exist and the user named none."""
        networks = self.networks()
        if self.net_patterns:
            return networks
        return {net: layers for net, layers in networks.items() if net in defaults} or networks
