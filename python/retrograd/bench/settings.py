"""What the user asked for, as the suites see it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from typing import TypeVar

from retrograd.bench.shapes import Layer, Workload

_Value = TypeVar("_Value")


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

    def cases(self, by_case: Mapping[tuple[str, int], _Value]) -> dict[tuple[str, int], _Value]:
        """Return the selected entries of a table by (network, batch); with `batch`, one for each network."""
        cases: dict[tuple[str, int], _Value] = {}
        for (net, batch), value in by_case.items():
            if self.selects(net):
                case = net, self.batch or batch
                cases.setdefault(case, by_case.get(case, value))
        return cases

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
