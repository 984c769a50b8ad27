"""Results as a chart: a panel per comparison, a bar per speedup, a tick at its floor."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from retrograd.bench.results import Figure, SuiteResult

_FASTER, _SHORT, _INK = "#2b7bba", "#d9822b", "#222222"
_INCHES_PER_BAR = 0.23
# A panel's title and margins, in bars.
_PANEL_MARGIN = 2

_Panel = tuple[str, list[Figure]]


def draw(results: Sequence[SuiteResult], facts: Mapping[str, str], path: Path) -> None:
    """Write the chart in the format that the path's suffix names."""
    panels: dict[str, list[Figure]] = {}
    for result in results:
        for figure in result.figures:
            if figure.value is not None and not figure.at_most:
                panels.setdefault(f"{result.title}: {figure.measure}", []).append(figure)
    if not panels:
        raise ValueError(f"no speedup was measured, so there is nothing to draw in {path}")

    columns = _balance(list(panels.items()))
    bars = max(map(_height, columns))
    canvas = Canvas(figsize=(6.2 * len(columns), 0.6 + _INCHES_PER_BAR * bars))
    caption = f"{facts['CPU']}, {facts['instruction set']}, threads: {facts['threads']}"
    canvas.suptitle(
        f"Times faster; the dotted line is 1x, and a tick marks the floor\n{caption}",
        y=1,
        fontsize=9,
        parse_math=False,
    )
    grid = canvas.add_gridspec(
        bars, len(columns), wspace=0.6, hspace=0, top=1 - 0.4 / canvas.get_figheight(), bottom=0
    )
    for index, column in enumerate(columns):
        top = 0
        for title, figures in column:
            top += _PANEL_MARGIN
            _draw_panel(canvas.add_subplot(grid[top : top + len(figures), index]), title, figures)
            top += len(figures)
    # An SVG with real text, no date and fixed ids is small, and changes only with the figures.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "retrograd"}):
        metadata = {"Date": None} if path.suffix.lower() == ".svg" else None
        canvas.savefig(path, dpi=110, bbox_inches="tight", metadata=metadata)


def _height(panels: Sequence[_Panel]) -> int:
    return sum(len(figures) + _PANEL_MARGIN for _, figures in panels)


def _balance(panels: list[_Panel]) -> list[list[_Panel]]:
    """Split into two columns of like height, keeping the order."""
    splits = ([panels[:count], panels[count:]] for count in range(1, len(panels)))
    return min(itertools.chain([[panels]], splits), key=lambda columns: max(map(_height, columns)))


def _draw_panel(axes: Axes, title: str, figures: list[Figure]) -> None:
    values = [figure.value or 0.0 for figure in figures]
    right = 1.15 * max(1.0, *values, *(figure.floor or 0.0 for figure in figures))
    for y, (figure, value) in enumerate(zip(figures, values, strict=True)):
        falls_short = value < 1 if figure.floor is None else not figure.meets_floor
        axes.barh(y, value, height=0.7, color=_SHORT if falls_short else _FASTER)
        if figure.floor is not None:
            axes.vlines(figure.floor, y - 0.45, y + 0.45, color=_INK, linewidth=1.5)
        axes.text(
            max(value, 1.0, figure.floor or 0.0) + right / 80, y, f"{value:.2f}x", va="center", fontsize=8
        )
    axes.axvline(1, color=_INK, linewidth=0.7, linestyle=":")
    axes.set_yticks(range(len(figures)), [figure.name for figure in figures], fontsize=8, parse_math=False)
    axes.set(xlim=(0, right), ylim=(len(figures) - 0.5, -0.5), xticks=[])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_title(title, loc="left", fontsize=9, fontweight="bold", pad=3, x=-0.3)
