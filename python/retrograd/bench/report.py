"""Results as text: a terminal's tables, or Markdown."""

import re
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from retrograd.bench.results import ONEDNN, PYTORCH, Figure, Row, SuiteResult, Table

_TEXT_COLUMNS = {"", "suite", "case", "measure", "verdict", "detail"}
# A thread that loses its core stalls the others at their barrier, and a ratio can be off many times over.
_BUSY = 0.05


def format_table(table: Table, *, with_notes: bool = False, style: str = "simple") -> str:
    """One line per row, and one for the whole. Each ratio follows the peer's time, and is that over ours."""
    lines = [_cells(table, row, with_notes=with_notes) for row in table.rows]
    if table.is_network:
        lines.append(_cells(table, table.total(), with_notes=False))
    elif len(table.rows) > 1:
        means = {_ratio_heading(table, pair): f"{table.speedup(pair):.2f}x" for pair in table.pairs}
        lines.append({"": "geometric mean", **means})
    return tabulate_cells(lines, style)


def _cells(table: Table, row: Row, *, with_notes: bool) -> dict[str, str]:
    first, seconds = next(iter(row.seconds.items()))
    times = [each.seconds[first] for each in table.rows]
    unit, scale = ("us", 1e6) if max(times) < 1e-4 else ("ms", 1e3)
    decimals = 1 if min(times) * scale >= 10 else 2 if min(times) * scale >= 0.5 else 3

    def time(name: str) -> dict[str, str]:
        return {f"{name} {unit}": f"{row.seconds[name] * scale:.{decimals}f}"}

    cells = {"": row.name, "count": str(row.count) if table.is_network else ""} | time(first)
    cells["GFLOP/s"] = f"{row.flops / seconds / 1e9:.0f}" if row.flops else ""
    cells["GB/s"] = f"{row.bytes / seconds / 1e9:.1f}" if row.bytes else ""
    cells["of limit"] = f"{row.limit_seconds / seconds:.0%}" if row.limit_seconds else ""
    for pair in table.pairs:
        cells |= time(pair[0]) | time(pair[1]) | {_ratio_heading(table, pair): f"{row.speedup(pair):.2f}x"}
    if {peer for _, peer in table.pairs} == {ONEDNN, PYTORCH}:
        cells["vs fastest"] = f"{min(map(row.speedup, table.pairs)):.2f}x"
    if with_notes:
        cells["detail"] = "; ".join(f"{name}: {note}" for name, note in row.notes.items())
    return cells


def passes_limit(results: Iterable[SuiteResult]) -> bool:
    """Whether a table shows a convolution above 100% of the machine's limit."""
    rows = (row for result in results for table in result.tables for row in table.rows)
    return any(row.flops and row.limit_seconds > next(iter(row.seconds.values())) for row in rows)


def _ratio_heading(table: Table, pair: tuple[str, str]) -> str:
    is_shared = sum(peer == pair[1] for _, peer in table.pairs) > 1
    return f"{pair[0]} vs {pair[1]}" if is_shared else f"vs {pair[1]}"


def format_value(figure: Figure, value: float | None) -> str:
    """A figure's value, as in `1.52x`."""
    if value is None:
        return "not measured"
    return f"{value:.2f}x" if figure.unit == "x" else f"{value:g}{figure.unit}"


def figure_cells(figure: Figure) -> dict[str, str]:
    """A figure beside its floor."""

    def bound(value: float | None) -> str:
        return "" if value is None else f"{'<= ' if figure.at_most else ''}{value:g}{figure.unit}"

    return {
        "case": figure.name,
        "measure": figure.measure,
        "result": format_value(figure, figure.value),
        "floor": bound(figure.floor),
        "goal": bound(figure.goal),
        "verdict": {True: "met", False: "MISSED", None: ""}[figure.meets_floor],
        "detail": figure.detail,
    }


def format_summary(results: Sequence[SuiteResult]) -> str:
    """Every figure, the suites that did not finish, and the count of floors met."""
    lines = [
        {"suite": result.name} | figure_cells(figure)
        for result in results
        for figure in result.figures
        if figure.value is not None or figure.floor is not None
    ]
    parts = [tabulate_cells(lines, "simple")] if lines else []
    parts += [f"{result.name} was skipped: {result.skipped}" for result in results if result.skipped]
    parts += [f"{result.name} FAILED: {result.failed}" for result in results if result.failed]
    parts += filter(None, map(busy_warning, results))
    if count := count_floors(figure for result in results for figure in result.figures):
        parts.append(count)
    return "\n\n".join(parts)


def busy_warning(result: SuiteResult) -> str:
    """A sentence, or nothing where the suite had the cores to itself."""
    if result.waiting < _BUSY:
        return ""
    return f"{result.name} is unreliable: its threads waited for a core {result.waiting:.0%} of the time."


def count_floors(figures: Iterable[Figure]) -> str:
    """A sentence, or nothing where no figure has a floor."""
    verdicts = [figure.meets_floor for figure in figures if figure.floor is not None]
    unmeasured = f", and {verdicts.count(None)} not measured" if None in verdicts else ""
    return (
        f"Floors: {verdicts.count(True)} met, {verdicts.count(False)} missed{unmeasured}." if verdicts else ""
    )


def tabulate_cells(lines: list[dict[str, str]], style: str) -> str:
    """Lay out lines of {heading: cell} in one of tabulate's styles, without the empty columns."""
    headings = [heading for heading in lines[0] if any(line.get(heading) for line in lines)]
    text = tabulate(
        [[line.get(heading, "") for heading in headings] for line in lines],
        # Two short lines of heading keep a terminal's table narrow.
        [heading.replace(" ", "\n", 1) if style == "simple" else heading for heading in headings],
        style,
        disable_numparse=True,
        colalign=["left" if heading in _TEXT_COLUMNS else "right" for heading in headings],
    )
    # Markdown needs no padding, and without it a new figure changes one line.
    return re.sub(r"-{4,}", "---", re.sub(" {2,}", " ", text)) if style == "pipe" else text
