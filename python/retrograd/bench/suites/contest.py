"""What the suites that race layer by layer share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tqdm import tqdm

from retrograd.bench.results import Row
from retrograd.bench.settings import Settings

_Shape = TypeVar("_Shape")


def rows(
    name: str, shapes: Sequence[_Shape], settings: Settings, race: Callable[[_Shape, float], Row]
) -> list[Row]:
    """Race each shape for an equal share of a table's time, with a progress bar on a terminal."""
    progress = tqdm(shapes, name, leave=False, disable=None, unit="shape")
    return [race(shape, settings.seconds / len(shapes)) for shape in progress]
