"""Reads delimited text. DuckDB splits the cells and converts the plain numbers."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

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
# DuckDB's time grows faster than the square of the number of columns. Beyond this many, a table
# with fewer rows than columns is read sooner by Python's csv module.
_MANY_COLUMNS = 256
_END_OF_FILE = "\0"


class _Body(NamedTuple):
    """A copy of the rows of data alone, as UTF-8, with one added row at its end."""

    path: Path
    n_rows: int
    n_empty_rows: int
    has_quoted_line_breaks: bool


def read_delimited(path: Path, request: Request) -> Dataset:
    dialect = find_dialect(path, request)
    file = _File(path, request, dialect)
    with scratch_file() as copy:
        body = _copy_body(file, copy)
        notes = list(dialect.notes)
        if n_empty := body.n_empty_rows:
            notes.append(f"Skipped {n_empty:,} empty row{'s' * (n_empty > 1)}.")
        is_wide = _is_wide(body.n_rows, dialect.width)
        cells = _WideCells(file) if is_wide else _DuckDBCells(file, body)
        names = dialect.names or [default_name(j) for j in range(dialect.width)]
        load = partial(_load, file, cells)
        return from_table(
            Table(names, bool(dialect.names), load, file.locate, tuple(notes)), request
        )


def _is_wide(n_rows: int, n_columns: int) -> bool:
    return n_columns > max(_MANY_COLUMNS, n_rows)


@dataclass(frozen=True)
class _File:
    path: Path
    request: Request
    dialect: Dialect

    def records(self, *further_lines: str) -> Iterator[Record]:
        lines = chain(
            text_lines(self.path, self.request.encoding, LONGEST_LINE_BYTES), further_lines
        )
        return records(lines, self.dialect.separator, self.dialect.first_line)

    def locate(self, row: int) -> str:
        return f"line {next(islice(self.records(), row, None)).line:,}"

    def column_name(self, j: int) -> str:
        return (self.dialect.names and self.dialect.names[j]) or default_name(j)


def _copy_body(file: _File, copy: Path) -> _Body:
    dialect = file.dialect
    filler = re.compile(rf'(?:[\s{re.escape(dialect.separator)}]|"")*+')
    # DuckDB takes a quote for text if several spaces stand before it.
    padding = re.compile(rf'("[^"]*")|(?<={re.escape(dialect.separator)}) +(?=")')
    lines: Iterator[str] = islice(
        text_lines(file.path, file.request.encoding), dialect.first_line - 1, None
    )
    if dialect.separator == " ":
        lines = blanks_to_tabs(lines)
    n_rows = n_empty = n_pending = 0
    in_quotes = has_breaks = False
    last: deque[str] = deque(maxlen=2)
    with copy.open("w", encoding="utf-8", newline="") as out:
        for line in lines:
            if not in_quotes:
                if filler.fullmatch(line):
                    n_pending += 1
                    continue
                n_rows, n_empty, n_pending = n_rows + 1, n_empty + n_pending, 0
                if dialect.separator != " " and ' "' in line:
                    line = padding.sub(r"\1", line).lstrip(" ")
            last.append(line)
            in_quotes ^= line.count('"') % 2 == 1
            has_breaks |= in_quotes
            out.write(line)
        # On one thread, DuckDB drops a last row whose quote is still open. Before this added row,
        # such a quote is an error.
        separator = "\t" if dialect.separator == " " else dialect.separator
        ending = "" if last and last[-1].endswith("\n") else "\n"
        out.write(ending + separator.join(['"0"'] * dialect.width) + "\n")
    _refuse_totals(list(records(last, dialect.separator)), dialect)
    return _Body(copy, n_rows, n_empty, has_breaks)


def _refuse_totals(last_rows: list[Record], dialect: Dialect) -> None:
    if len(last_rows) < 2:
        return
    label = next(cell for cell in last_rows[1].cells if cell)
    others = [last_rows[0], *dialect.head[:-1]]
    if _TOTAL.fullmatch(label) and not any(label in row.cells for row in others):
        raise ValueError(f"The last row, {label!r}, is a summary and not a sample. Remove it.")


def _load(
    file: _File, source: "_DuckDBCells | _WideCells", kinds: Kinds, notes: list[str]
) -> dict[int, NDArray]:
    """Columns of plain numbers are converted whole. The others are examined cell by cell."""
    request, missing = file.request, _cells.missing_words(file.request)
    candidates = [j for j, kind in kinds.items() if kind != "text" and request.decimal != ","]
    plain = source.plain_numbers(candidates)
    cells = source.strings([j for j in kinds if j not in plain])
    numeric = {
        j
        for j in cells
        if kinds[j] == "number" or (not kinds[j] and _cells.mostly_numbers(cells[j], missing))
    }
    order = [j for j in cells if j in numeric]
    mark = request.decimal or "."
    if request.decimal is None and _mark_is_in_doubt(file.dialect, (cells[j] for j in order)):
        cells.update(source.strings(list(plain)))
        numeric, order, plain = {*numeric, *plain}, [*order, *plain], {}
        named = {file.column_name(j): cells[j] for j in order}
        mark = _cells.choose_decimal_mark(named, file.dialect.separator)
        if mark == ",":
            notes.append("The decimal mark is a comma.")
    columns = plain | {j: _cells.as_text(cells[j], missing) for j in cells if j not in numeric}
    for j in order:
        columns[j] = _cells.as_numbers(file.column_name(j), cells[j], mark, missing, file.locate)
    # --missing -999 also means -999.0.
    codes = [_cells.to_number(word.strip(), mark) for word in as_list(request.missing)]
    for code in (code for code in codes if code is not None):
        for j in (*plain, *order):
            columns[j] = np.where(columns[j] == code, np.nan, columns[j])
    if seen := {word for j in cells for word in missing.intersection(cells[j])} - {""}:
        notes.append(f"Cells that say {quoted(sorted(seen))} are missing values.")
    return columns


def _mark_is_in_doubt(dialect: Dialect, columns: Iterator[list[str]]) -> bool:
    if any("," in "".join(column) for column in columns):
        return True
    head = (cell for row in dialect.head for cell in row.cells)
    return dialect.separator == ";" and "." not in map(_cells.mark_shown_by, head)


@dataclass(frozen=True)
class _DuckDBCells:
    file: _File
    body: _Body

    def plain_numbers(self, positions: list[int]) -> dict[int, NDArray]:
        """Those of the columns in which every cell is a number with a decimal point."""
        # DuckDB would read "1_2" as 12.
        cast = "CASE WHEN NOT contains(c{0}, '_') THEN TRY_CAST(c{0} AS DOUBLE) END"
        found = self._fetch({j: cast.format(j) for j in positions})
        return {j: np.ma.getdata(x) for j, x in found.items() if not np.ma.is_masked(x)}

    def strings(self, positions: list[int]) -> dict[int, list[str]]:
        found = self._fetch({j: f"coalesce(c{j}, '')" for j in positions})
        return {j: [cell.strip() for cell in column.tolist()] for j, column in found.items()}

    def _fetch(self, selected: dict[int, str]) -> dict[int, Any]:
        import duckdb

        if not selected:
            return {}
        dialect = self.file.dialect
        types = ", ".join(f"'c{j}': 'VARCHAR'" for j in range(dialect.width))
        # A thread that starts in the middle of the file cannot tell whether it is inside quotes.
        source = f"""read_csv(
            ?, delim = ?, columns = {{{types}}}, auto_detect = false, header = false,
            quote = '"', escape = '"', new_line = '\\n', compression = 'none', strict_mode = true,
            hive_partitioning = false, max_line_size = {LONGEST_LINE_BYTES},
            parallel = {not self.body.has_quoted_line_breaks}
        )"""
        separator = "\t" if dialect.separator == " " else dialect.separator
        try:
            with connect(self.body.path) as (connection, name):
                found = fetch(connection, selected, source, [name, separator])
        except duckdb.OutOfMemoryException as error:
            raise ValueError("The table does not fit in memory.") from error
        except duckdb.Error as error:
            raise self._diagnose(str(error)) from error
        return {j: column[:-1] for j, column in found.items()}

    def _diagnose(self, message: str) -> ValueError:
        """DuckDB counts lines in the copy, and suggests options that users do not have."""
        for row in self.file.records():
            if len(row.cells) != self.file.dialect.width:
                return ragged(row, self.file.dialect.width)
        if "line size" in message.lower():
            return ValueError(f"A line is longer than the limit of {LONGEST_LINE_BYTES:,} bytes.")
        line = re.search(r"Original Line: (.{0,80})", message)
        return _bad_quote(f" in the row {line[1]!r}" if line else "")


class _WideCells:
    """As ``_DuckDBCells``, in time that is linear in the number of columns."""

    def __init__(self, file: _File) -> None:
        rows = []
        # The added line is a row of its own, unless a quote is still open.
        for row in file.records("\n", _END_OF_FILE):
            if row.cells == [_END_OF_FILE]:
                break
            if row.cells[-1].endswith(_END_OF_FILE):
                raise _bad_quote(f" in line {row.line:,}")
            if len(row.cells) != file.dialect.width:
                raise ragged(row, file.dialect.width)
            rows.append(np.array(row.cells, np.dtypes.StringDType()))
        self._columns = np.stack(rows).T

    def plain_numbers(self, positions: list[int]) -> dict[int, NDArray]:
        found = {}
        for j in positions:
            cells = self._columns[j].tolist()
            # Python too would read "1_2" as 12.
            if "_" not in "".join(cells):
                with suppress(ValueError):
                    found[j] = np.fromiter(map(float, cells), np.float64, len(cells))
        return found

    def strings(self, positions: list[int]) -> dict[int, list[str]]:
        return {j: self._columns[j].tolist() for j in positions}


def _bad_quote(where: str) -> ValueError:
    return ValueError(
        f"A quote is unclosed or misplaced{where}: the file is truncated or damaged, or needs "
        f"{option('separator')}."
    )
