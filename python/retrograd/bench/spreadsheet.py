"""Reads a table from a CSV file, however a spreadsheet or a person saved it."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import charset_normalizer

_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# A title and notes may stand above the header.
_HEADER_SEARCH_LINES = 50
_TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum):?", re.IGNORECASE)

_PLAIN = re.compile(r"([+-]?[0-9]{1,18})(?:[.,](?:0{1,2}|0{4,}))?")
_GROUPED = re.compile(r"([+-]?[1-9][0-9]{0,2}(?:([ ,.'\u2019])[0-9]{3})(?:\2[0-9]{3}){0,4})(?:[.,]0{1,2})?")


@dataclass(frozen=True)
class Record:
    """One row, with its cells by column name."""

    line: int
    cells: dict[str, str]

    def integer(self, column: str) -> int:
        """Read a whole number, as 1024, 1024.0, 1024,00 or 1,024."""
        text = self.cells[column]
        if match := _PLAIN.fullmatch(text):
            return int(match[1])
        if match := _GROUPED.fullmatch(text):
            if re.fullmatch(r"[+-]?[0-9]+[.,]000", text):
                raise ValueError(f"{column} is {text!r}, which can be read two ways: write digits only")
            return int(match[1].replace(match[2], ""))
        raise ValueError(f"{column} is {_shown(text)}, but must be a whole number, in digits")


def read_records(data: bytes, known_columns: Collection[str]) -> list[Record]:
    """Return the rows below the header, but for totals. The header names the most of `known_columns`."""
    text = _decode(data)
    delimiter, header_line, columns = _find_header(text, known_columns)
    for column in known_columns:
        if columns.count(column) > 1:
            raise ValueError(f"line {header_line}: the column {column} appears twice")

    records = []
    for line, cells in _rows(text, delimiter):
        is_header = line <= header_line or [_column_name(cell) for cell in cells] == columns
        if is_header or not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if _TOTAL.fullmatch(next(filter(None, cells))):
            continue
        if any(cells[len(columns) :]):
            raise ValueError(f"line {line}: there are {len(cells)} cells, but {len(columns)} columns")
        cells += [""] * (len(columns) - len(cells))
        records.append(Record(line, {name: cell for name, cell in zip(columns, cells, strict=False) if name}))
    if not records:
        raise ValueError("there are no rows below the header")
    return records


def _decode(data: bytes) -> str:
    if data.startswith(_WORKBOOKS):
        raise ValueError("this is a workbook or an archive: save the sheet as CSV")
    # A table of numbers looks like noise to its test for prose, so that has no threshold.
    match = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in (text := str(match)):
        raise ValueError("this is not text: save it as CSV in UTF-8")
    return text.rstrip("\x1a")


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [_clean(cell) for cell in cells]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def _clean(cell: str) -> str:
    """Fold wide digits and odd spaces, drop invisible characters, and undo Excel's '64 and ="64"."""
    cell = " ".join(unicodedata.normalize("NFKC", cell).split())
    cell = "".join(character for character in cell if character.isprintable()).strip()
    return re.sub(r"""^(?:="(.*)"|'(.*?)'?)$""", lambda match: match[1] or match[2] or "", cell)


def _column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")


def _find_header(text: str, known_columns: Collection[str]) -> tuple[str, int, list[str]]:
    candidates = [
        (delimiter, line, [_column_name(cell) for cell in cells])
        for delimiter in _DELIMITERS
        for _, (line, cells) in zip(range(_HEADER_SEARCH_LINES), _rows(text, delimiter), strict=False)
    ]

    def known(candidate: tuple[str, int, list[str]]) -> int:
        return len(set(candidate[2]).intersection(known_columns))

    if not text.strip():
        raise ValueError("the file is empty")
    if known(best := max(candidates, key=known)) < 2:
        raise ValueError(f"no line names the columns, such as {', '.join(list(known_columns)[:7])}")
    return best


def _shown(text: str) -> str:
    return repr(text[:40]) if text else "empty"
