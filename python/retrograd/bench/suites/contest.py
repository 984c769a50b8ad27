"""What all suites share: it races a suite's contests, and draws the figures that its row asks for."""

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tqdm import tqdm

from retrograd.bench.results import Figure, Finding, Pair, Row, Table
from retrograd.bench.settings import Settings
from retrograd.bench.suites import SUITES
from retrograd.bench.suites.row import Worst


@dataclass(frozen=True)
class Contest:
    """A table yet to be measured. `race(shape, seconds)` checks the contestants on a shape and times them."""

    name: str
    shapes: Sequence[Any]
    race: Callable[[Any, float], Row]
    pairs: Sequence[Pair]
    is_network: bool = True
    peer: str = ""
    has_floors: bool = True

    def run(self, seconds: float) -> Table:
        """Give each shape an equal share of the time, with a progress bar on a terminal."""
        progress = tqdm(self.shapes, self.name, leave=False, disable=None, unit="shape")
        rows = [self.race(shape, seconds / len(self.shapes)) for shape in progress]
        return Table(self.name, rows, list(self.pairs), self.is_network)


@dataclass
class _Standing:
    """One row in the search for the worst. `again` is None once it has had its longer race."""

    label: str
    speedup: float
    pairs: Sequence[Pair]
    again: Callable[[float], Row] | None


def run(name: str, settings: Settings) -> Iterator[Finding]:
    """Yield the tables and figures of a suite as they are measured."""
    suite = SUITES[name]
    standings: list[_Standing] = []
    for each in pkgutil.resolve_name(f"{__package__}.{suite.source}")(settings, **suite.options):
        if not isinstance(each, Contest):
            yield each
            continue
        yield (table := each.run(settings.seconds))
        for measure in suite.measures:
            for figure in measure.figures(table, each.peer):
                yield figure if each.has_floors else replace(figure, floor=None)
        if suite.worst:
            standings += _standings(suite.worst, each, table)
    if suite.worst and standings:
        yield _worst(suite.worst, standings, settings.seconds / 4)


def _standings(worst: Worst, contest: Contest, table: Table) -> Iterator[_Standing]:
    pairs = worst.pairs or table.pairs
    for shape, row in zip(contest.shapes, table.rows, strict=True):
        if all(row.seconds.get(peer, -1) >= worst.least_seconds for _, peer in pairs):
            label = f"{table.name}: {row.name}" if table.is_network else row.name
            again = partial(contest.race, shape) if worst.retries else None
            yield _Standing(label, min(map(row.speedup, pairs)), pairs, again)


def _worst(worst: Worst, standings: list[_Standing], seconds: float) -> Figure:
    def lowest() -> _Standing:
        return min(standings, key=lambda each: each.speedup)

    for _ in range(worst.retries):
        if again := (last := lowest()).again:
            last.speedup, last.again = min(map(again(seconds).speedup, last.pairs)), None
    slower = sum(each.speedup < 1 for each in standings)
    peer = worst.peer.removeprefix("eager ")
    detail = f"{lowest().label}; {slower} of {len(standings)} {worst.noun}s are slower than {peer}"
    return Figure(f"worst {worst.noun}", f"vs {worst.peer}", lowest().speedup, *worst.target, detail=detail)
