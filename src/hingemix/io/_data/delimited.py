"""Reads delimited text. DuckDB splits the cells and converts the plain numbers."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hingemix.io._data import cells as _cells
from hingemix.io._data.database import connect, fetch
from hingemix.io._data.dataset import Dataset
from hingemix.io._data.dialect import (
    LONGEST_LINE_BYTES,
    Dialect,
    Record,
    blanks_to_tabs,
    find_dialect,
    ragged,
    records,
)
from hingemix.io._data.files import scratch_file, text_lines
from hingemix.io._data.request import Request, as_list, option, quoted
from hingemix.io._data.table import Kinds, Table, default_name, from_table

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)


def read_delimited(path: Path, request: Request) -> Dataset:
    dialect = find_dialect(path, request)
    with scratch_file() as body:
        n_empty = _copy_body(path, body, dialect, request)
        notes = list(dialect.notes)
        if n_empty:
            notes.append(f"Skipped {n_empty:,} empty row{'s' * (n_empty > 1)}.")
        with connect(body) as (connection, name):
            text = _Text(path, request, dialect, connection, name)
            names = dialect.names or [default_name(j) for j in range(dialect.width)]
            table = Table(names, bool(dialect.names), text.load, text.locate, tuple(notes))
            return from_table(table, request)


def _copy_body(path: Path, body: Path, dialect: Dialect, request: Request) -> int:
    """Write the rows of data alone, as UTF-8. Returns the number of empty rows among them."""
    filler = re.compile(rf'(?:[\s{re.escape(dialect.separator)}]|"")*+')
    # DuckDB takes a quote for text if several spaces stand before it.
    padding = re.compile(rf'("[^"]*")|(?<={re.escape(dialect.separator)}) +(?=")')
    lines = islice(text_lines(path, request.encoding), dialect.first_line - 1, None)
    n_empty = n_pending = 0
    in_quotes = False
    last: deque[str] = deque(maxlen=2)
    with body.open("w", encoding="utf-8", newline="") as out:
        for line in lines:
            if not in_quotes and filler.fullmatch(line):
                n_pending += 1
                continue
            n_empty, n_pending = n_empty + n_pending, 0
            last.append(line)
            if dialect.separator == " ":
                line = blanks_to_tabs(line)
            elif not in_quotes and ' "' in line:
                line = padding.sub(r"\1", line).lstrip(" ")
            in_quotes ^= line.count('"') % 2 == 1
            out.write(line)
    _refuse_totals(list(records(last, dialect.separator)), dialect)
    return n_empty


def _refuse_totals(last_rows: list[Record], dialect: Dialect) -> None:
    if len(last_rows) < 2:
        return
    label = next(cell for cell in last_rows[1].cells if cell)
    others = [last_rows[0], *dialect.head[:-1]]
    if _TOTAL.fullmatch(label) and not any(label in row.cells for row in others):
        raise ValueError(f"The last row, {label!r}, is a summary and not a sample. Remove it.")


@dataclass(frozen=True)
class _Text:
    path: Path
    request: Request
    dialect: Dialect
    connection: Any
    body: str

    def load(self, kinds: Kinds, notes: list[str]) -> dict[int, NDArray]:
        missing = _cells.missing_words(self.request)
        plain = self._plain_numbers([j for j, kind in kinds.items() if kind != "text"])
        cells = self._strings([j for j in kinds if j not in plain])
        numeric = [
            j
            for j in cells
            if kinds[j] == "number" or (not kinds[j] and _cells.mostly_numbers(cells[j], missing))
        ]
        mark = self.request.decimal or "."
        if self.request.decimal is None and self._mark_is_in_doubt(cells[j] for j in numeric):
            cells.update(self._strings(list(plain)))
            numeric, plain = [*numeric, *plain], {}
            named = {self._name(j): cells[j] for j in numeric}
            mark = _cells.choose_decimal_mark(named, self.dialect.separator)
            if mark == ",":
                notes.append("The decimal mark is a comma.")
        columns = plain | {j: _cells.as_text(cells[j], missing) for j in cells if j not in numeric}
        for j in numeric:
            columns[j] = _cells.as_numbers(self._name(j), cells[j], mark, missing, self.locate)
        # --missing -999 also means -999.0.
        codes = [_cells.to_number(word.strip(), mark) for word in as_list(self.request.missing)]
        for code in (code for code in codes if code is not None):
            for j in (*plain, *numeric):
                columns[j] = np.where(columns[j] == code, np.nan, columns[j])
        if seen := {word for j in cells for word in missing.intersection(cells[j])} - {""}:
            notes.append(f"Cells that say {quoted(sorted(seen))} are missing values.")
        return columns

    def locate(self, row: int) -> str:
        return f"line {next(islice(self._records(), row, None)).line:,}"

    def _name(self, j: int) -> str:
        return (self.dialect.names and self.dialect.names[j]) or default_name(j)

    def _records(self) -> Iterator[Record]:
        lines = text_lines(self.path, self.request.encoding)
        return records(lines, self.dialect.separator, self.dialect.first_line)

    def _mark_is_in_doubt(self, columns: Iterator[list[str]]) -> bool:
        if any("," in "".join(column) for column in columns):
            return True
        head = (cell for row in self.dialect.head for cell in row.cells)
        return self.dialect.separator == ";" and "." not in map(_cells.mark_shown_by, head)

    def _plain_numbers(self, positions: list[int]) -> dict[int, NDArray]:
        """Those of the columns in which every cell is a number with a decimal point."""
        if self.request.decimal == ",":
            return {}
        # DuckDB would read "1_2" as 12.
        cast = "CASE WHEN NOT contains(c{0}, '_') THEN TRY_CAST(c{0} AS DOUBLE) END"
        found = self._fetch({j: cast.format(j) for j in positions})
        return {j: np.ma.getdata(x) for j, x in found.items() if not np.ma.is_masked(x)}

    def _strings(self, positions: list[int]) -> dict[int, list[str]]:
        found = self._fetch({j: f"coalesce(c{j}, '')" for j in positions})
        return {j: [cell.strip() for cell in column.tolist()] for j, column in found.items()}

    def _fetch(self, selected: dict[int, str]) -> dict[int, Any]:
        import duckdb

        types = ", ".join(f"'c{j}': 'VARCHAR'" for j in range(self.dialect.width))
        source = f"""read_csv(
            ?, delim = ?, columns = {{{types}}}, auto_detect = false, header = false,
            quote = '"', escape = '"', new_line = '\\n', compression = 'none', strict_mode = true,
            hive_partitioning = false, max_line_size = {LONGEST_LINE_BYTES}
        )"""
        separator = "\t" if self.dialect.separator == " " else self.dialect.separator
        try:
            return fetch(self.connection, selected, source, [self.body, separator])
        except duckdb.OutOfMemoryException as error:
            raise ValueError("The table does not fit in memory.") from error
        except duckdb.Error as error:
            raise self._diagnose(str(error)) from error

    def _diagnose(self, message: str) -> ValueError:
        """DuckDB counts lines in the copy, and suggests options that users do not have."""
        for row in self._records():
            if len(row.cells) != self.dialect.width:
                return ragged(row, self.dialect.width)
        if "line size" in message.lower():
            return ValueError(f"A line is longer than the limit of {LONGEST_LINE_BYTES:,} bytes.")
        line = re.search(r"Original Line: (.{0,80})", message)
        return ValueError(
            "A quote is unclosed or misplaced"
            + (f" in the row {line[1]!r}" if line else "")
            + f": the file is truncated or damaged, or needs {option('separator')}."
        )
