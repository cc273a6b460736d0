"""Writes columns as CSV in which text stays text, even when a spreadsheet opens it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from numpy.typing import NDArray

_ROWS_PER_PIECE = 10_000
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^$')


def csv_text(columns: Mapping[str, NDArray]) -> Iterator[str]:
    """The header and the rows, a piece at a time. Numbers keep every digit."""
    yield ",".join(map(_text_cell, columns)) + "\n"
    for start in range(0, len(next(iter(columns.values()))), _ROWS_PER_PIECE):
        cells = [_cells(column[start : start + _ROWS_PER_PIECE]) for column in columns.values()]
        yield "".join(",".join(row) + "\n" for row in zip(*cells, strict=True))


def csv_text_of_parts(tables: Iterable[Mapping[str, NDArray]]) -> Iterator[str]:
    """The tables, one below the other, under one header."""
    for number, table in enumerate(tables):
        yield from islice(csv_text(table), min(number, 1), None)


def with_kept(kept: Mapping[str, NDArray], results: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """The input's columns, and then the results. An input with a result's name gets "_input"."""
    columns, taken = {}, {*kept, *results}
    for name, column in kept.items():
        title = name
        while name in results and title in taken:
            title += "_input"
        columns[title] = column
    return columns | dict(results)


def _cells(column: NDArray) -> Iterator[str]:
    if column.dtype.kind in "biuf":
        # Python's floats print faster, but would give a float32 digits that it does not have.
        return map(str, column if column.dtype == "float32" else column.tolist())
    return ("" if cell is None else _text_cell(str(cell)) for cell in column.tolist())


def _text_cell(text: str) -> str:
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
