"""Reads delimited text: CSV and its relatives.

1. The first lines show the dialect: the separator, any titles, and whether there is a header.
2. The rows of data are copied as UTF-8, without titles, filler rows and totals.
3. DuckDB splits the cells and converts the columns of plain numbers.
4. The other columns are examined cell by cell, for decimal commas, missing values and text.

docs/architecture.md says why DuckDB does not do the other steps.
"""

import csv
import math
import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hingemix.io._data.booleans import are_booleans
from hingemix.io._data.dataset import Dataset
from hingemix.io._data.files import connect, fetch, scratch_file, text_lines
from hingemix.io._data.request import Request, option, quoted
from hingemix.io._data.table import Kinds, Table, default_name, from_table

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|(?P<mean>mean|average)) ?:?", re.IGNORECASE)
_FOOTNOTE = re.compile(r"(sources?|notes?) ?:|\(\d+ rows?\b|[#*]+ ", re.IGNORECASE)
# A line that is drawn across the table, with its separators taken out.
_RULE = re.compile(r"[-=_+|]*(---|===|___)[-=_+|]*")
# R's write.table puts a backslash before a quote that is inside quotes.
_ESCAPED_ROW = re.compile(r'(?:(?:"(?:\\"|[^"])*+"|[^\s"]++)(?:\s++|\Z))++')
# Totals and footnotes are looked for in this many last lines.
_LAST_LINES = 20
_FEWEST_SUMMED = 3
# DuckDB's time grows faster than the square of the number of columns. Beyond this many, a table
# with fewer rows than columns is read sooner by Python's csv module.
_MANY_COLUMNS = 256
_END_OF_FILE = "\0"
# A space stands for any run of blanks. Earlier ones win ties.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SPELLINGS = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}
_LONGEST_LINE_BYTES = 1 << 21
_LINES_INSPECTED = 200
_CHARACTERS_INSPECTED = 100_000
_FEWEST_LINES_INSPECTED = 20
_MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "?"}
_SPACES = " \u00a0\u202f'"
_TO_PYTHON = {
    ".": str.maketrans("−", "-", "," + _SPACES),
    ",": str.maketrans("−,", "-.", "." + _SPACES),
}
# Amounts such as "(3.5)", "3.5-", "$3.50", "35%" and "3.5 kg" are not categories.
_AMOUNT = re.compile(r"(\(|-?[$€£¥] ?)[\d.,]+\)?|-?[\d.,]+(-| ?[%$€£]| [^\W\d]{1,3})")
_UNIT = re.compile(r"[$€£¥%]")
# Tickets and article numbers, such as "A/5 21171". A few may be slips, but many are not.
_CODE = re.compile(r"(?=.*\d)(?=.*[^\W\d])")
_FEWEST_CODES = 5
# Finding the line of a bad cell takes a pass over the file.
_MOST_CAUSES = 10


class _Record(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class _Dialect:
    separator: str
    width: int
    names: list[str] | None
    first_line: int  # of the data, from 1
    head: list[_Record]  # the first rows of data
    notes: tuple[str, ...]
    header_line: int | None = None


class _Body(NamedTuple):
    """A copy of the rows of data alone, as UTF-8, with one added row at its end."""

    path: Path
    n_rows: int
    has_quoted_line_breaks: bool
    #: The lines at which rows start that have cells, but are not samples.
    left_out: set[int]
    notes: list[str]


@dataclass(frozen=True)
class _File:
    path: Path
    request: Request
    dialect: _Dialect
    left_out: Collection[int] = ()

    def records(self, *further_lines: str) -> Iterator[_Record]:
        lines = chain(
            text_lines(self.path, self.request.encoding, _LONGEST_LINE_BYTES), further_lines
        )
        rows = _records(lines, self.dialect.separator, self.dialect.first_line)
        return (row for row in rows if row.line not in self.left_out)

    def locate(self, row: int) -> str:
        return f"line {next(islice(self.records(), row, None)).line:,}"

    def column_name(self, j: int) -> str:
        return (self.dialect.names and self.dialect.names[j]) or default_name(j)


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
            hive_partitioning = false, max_line_size = {_LONGEST_LINE_BYTES},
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
                return _wrong_length(row, self.file.dialect.width)
        if "line size" in message.lower():
            return ValueError(f"A line is longer than the limit of {_LONGEST_LINE_BYTES:,} bytes.")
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
                raise _wrong_length(row, file.dialect.width)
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


def read_delimited(path: Path, request: Request) -> Dataset:
    dialect = find_dialect(path, request)
    file = _File(path, request, dialect)
    with scratch_file() as copy:
        body = _copy_body(file, copy)
        if not body.n_rows:
            raise ValueError("The table has no rows of data.")
        file, notes = replace(file, left_out=body.left_out), [*dialect.notes, *body.notes]
        is_wide = _is_wide(body.n_rows, dialect.width)
        cells = _WideCells(file) if is_wide else _DuckDBCells(file, body)
        names = dialect.names or [default_name(j) for j in range(dialect.width)]
        load = partial(_load, file, cells)
        table = Table(names, bool(dialect.names), load, file.locate, tuple(notes))
        return from_table(replace(table, load_as_written=cells.strings), request)


def _is_wide(n_rows: int, n_columns: int) -> bool:
    return n_columns > max(_MANY_COLUMNS, n_rows)


def _copy_body(file: _File, copy: Path) -> _Body:
    dialect = file.dialect
    separator = "\t" if dialect.separator == " " else dialect.separator
    blank = re.compile(rf'(?:[\s{re.escape(dialect.separator)}]|"")*+')
    drawn = re.compile(rf'[-=_+|"\s{re.escape(dialect.separator)}]*+')
    # DuckDB takes a quote for text if several spaces stand before it.
    padding = re.compile(rf'("[^"]*")|(?<={re.escape(dialect.separator)}) +(?=")')
    start = dialect.header_line or dialect.first_line
    lines: Iterator[str] = islice(text_lines(file.path, file.request.encoding), start - 1, None)
    if dialect.separator == " ":
        lines = _blanks_to_tabs(lines)
    above = list(islice(lines, dialect.first_line - start))
    # A header of numbers alone could equal a row of data.
    has_words = not all(map(_is_number, dialect.names or ()))
    header = above[0] if has_words and above[0].count('"') % 2 == 0 else None
    n_rows = n_filler = n_pending = 0
    in_quotes = has_breaks = False
    left_out: set[int] = set()
    # Each line's number, its text, and whether it continues a quoted cell.
    last: deque[tuple[int, str, bool]] = deque(maxlen=_LAST_LINES)
    with copy.open("w", encoding="utf-8", newline="") as out:
        for number, line in enumerate(lines, dialect.first_line):
            if not in_quotes:
                if drawn.fullmatch(line):
                    if blank.fullmatch(line):
                        n_pending += 1
                        continue
                    if line.count('"') % 2 == 0 and not any(_records([line], separator)):
                        n_filler += 1
                        continue
                if line == header:
                    n_filler += 1
                    left_out.add(number)
                    continue
                n_rows, n_filler, n_pending = n_rows + 1, n_filler + n_pending, 0
                if dialect.separator != " " and ' "' in line:
                    line = padding.sub(r"\1", line).lstrip(" ")
            last.append((number, line, in_quotes))
            in_quotes ^= line.count('"') % 2 == 1
            has_breaks |= in_quotes
            out.write(line)
        # Empty lines at the end are not rows, but a spreadsheet's ",,," are.
        n_filler += n_pending * bool(n_pending and line.strip())
        footnotes, totals = _find_footer(replace(file, left_out=left_out), list(last), separator)
        cut = [last.pop()[1] for _ in (*footnotes, *totals)]
        out.seek(out.tell() - len("".join(cut).encode()))
        out.truncate()
        # On one thread, DuckDB drops a last row whose quote is still open. Before this added row,
        # such a quote is an error.
        ending = "" if last and last[-1][1].endswith("\n") else "\n"
        out.write(ending + separator.join(['"0"'] * dialect.width) + "\n")
    notes = list(_left_out_notes(n_filler + len(footnotes), totals))
    return _Body(copy, n_rows - len(cut), has_breaks, {*left_out, *footnotes, *totals}, notes)


def _left_out_notes(n_filler: int, totals: list[int]) -> Iterator[str]:
    if n_filler:
        yield (
            f"Left out {n_filler:,} filler row{'s' * (n_filler > 1)} (empty, a drawn line, the "
            "header again or a footnote)."
        )
    if totals:
        where = ", ".join(f"line {number}" for number in reversed(totals))
        yield f"Left out {len(totals)} last row{'s' * (len(totals) > 1)} of totals: {where}."


def _find_footer(
    file: _File, last: list[tuple[int, str, bool]], separator: str
) -> tuple[list[int], list[int]]:
    """The lines at the end that are footnotes, and those above them that are totals."""
    footnotes: list[int] = []
    totals: list[int] = []
    if file.dialect.width == 1:
        return footnotes, totals
    for (previous, _, _), (number, line, continues) in reversed(list(pairwise(last))):
        if continues or line.count('"') % 2 or not (rows := list(_records([line], separator))):
            break
        row = _Record(number, rows[0].cells)
        if not totals and _is_footnote(row.cells, file.dialect, is_apart=previous < number - 1):
            footnotes.append(number)
        elif _is_summary(file, row):
            totals.append(number)
        else:
            break
    return footnotes, totals


def _is_footnote(cells: list[str], dialect: _Dialect, *, is_apart: bool) -> bool:
    """A remark that has a row to itself. A short row of other text may be a truncated sample."""
    if dialect.separator == " " and len(cells) != dialect.width:
        return bool(_FOOTNOTE.match(" ".join(cells)))
    if any(cells[1:]):
        return False
    is_sentence = len(re.findall(r"[^\W\d]{2,}", cells[0])) > 1
    # In a column of sentences, it may be a sample whose other cells are missing.
    first = [row.cells[0] for row in dialect.head[:_FEWEST_SUMMED] if row.cells != cells]
    stands_out = is_apart and is_sentence and not any(" " in cell for cell in first)
    return stands_out or bool(_FOOTNOTE.match(cells[0]))


def _is_summary(file: _File, row: _Record) -> bool:
    """Whether a row says that it sums up the rows above, or its numbers show that it does."""
    missing = {*_missing_words(file.request), "-"}
    filled = {j: cell for j, cell in enumerate(row.cells) if cell not in missing}
    numbers = {j: cell for j, cell in filled.items() if _is_number(cell)}
    words = {j: c for j, c in filled.items() if j not in numbers and not _AMOUNT.fullmatch(c)}
    label = _TOTAL.fullmatch(next(iter(words.values()), ""))
    has_gaps = len(filled) < file.dialect.width

    def above(rows: Iterable[_Record]) -> Iterator[list[str]]:
        return (one.cells for one in rows if one.line < row.line and len(one.cells) == width)

    width, place = len(row.cells), next(iter(words), 0)
    if label:
        # "Total" may be a company, and "Average" a grade.
        if any(cells[place].lower() == label[0].lower() for cells in above(file.records())):
            return False
        is_first = place == next(iter(filled))
        if len(words) == 1 and is_first and not label["mean"] and (numbers or has_gaps):
            return True
    elif len(words) > 1 or len(numbers) + has_gaps < 2 or not numbers:
        return False
    for mark in [file.request.decimal] if file.request.decimal else ".,":
        claimed = {j: _to_number(cell, mark) for j, cell in numbers.items()}
        if None in claimed.values():
            continue
        # The first rows rule out nearly every ordinary row, without a pass over the file.
        if not label and not _could_be_sums(claimed, above(file.dialect.head), mark):
            continue
        sums = _column_sums(numbers, above(file.records()), mark)
        is_mean = bool(label and label["mean"])
        agree = [
            count >= _FEWEST_SUMMED
            and _rounds_to(total / count if is_mean else total, numbers[j], mark)
            for j, (total, count) in sums.items()
        ]
        if agree and (any(agree) if label and not is_mean else all(agree)):
            return True
    return False


def _could_be_sums(claimed: dict[int, Any], rows: Iterable[list[str]], mark: str) -> bool:
    """Whether each number reaches the sum of these rows, in the columns that are all positive."""
    head, is_shown = list(rows), False
    for j, value in claimed.items():
        column = [x for cells in head if (x := _to_number(cells[j], mark))]
        if len(column) < _FEWEST_SUMMED:
            return False
        if min(column) > 0:
            if value < 0.99 * sum(column):
                return False
            is_shown = True
    return is_shown


def _column_sums(
    positions: Iterable[int], rows: Iterable[list[str]], mark: str
) -> dict[int, tuple[float, int]]:
    """Each column's sum, and how many numbers it has. Other summaries are passed over."""
    sums = dict.fromkeys(positions, (0.0, 0))
    for cells in rows:
        if not any(map(_TOTAL.fullmatch, cells)):
            for j, (total, count) in sums.items():
                if (value := _to_number(cells[j], mark)) is not None:
                    sums[j] = total + value, count + 1
    return sums


def _rounds_to(value: float, cell: str, mark: str) -> bool:
    n_decimals = len(cell.partition(mark)[2])
    claimed = _to_number(cell, mark) or 0.0
    return math.isclose(value, claimed, rel_tol=1e-9, abs_tol=0.51 * 10.0**-n_decimals)


def _load(
    file: _File, source: "_DuckDBCells | _WideCells", kinds: Kinds, notes: list[str]
) -> dict[int, NDArray]:
    """Columns of plain numbers are converted whole. The others are examined cell by cell."""
    request, missing = file.request, _missing_words(file.request)
    candidates = [j for j, kind in kinds.items() if kind != "text" and request.decimal != ","]
    plain = source.plain_numbers(candidates)
    cells = source.strings([j for j in kinds if j not in plain])
    numeric = {
        j
        for j in cells
        if (kinds[j] == "number" and not are_booleans(cells[j], missing))
        or (not kinds[j] and _mostly_numbers(cells[j], missing))
    }
    for j in sorted(numeric):
        if not kinds[j] and (example := _code_among_numbers(cells[j], missing)):
            numeric.remove(j)
            name = file.column_name(j)
            notes.append(f"Column {name!r} has codes such as {example[:40]!r}, so it is text.")
    order = [j for j in cells if j in numeric]
    units = {j: unit for j in order if (unit := _common_unit(cells[j], missing))}
    for j, unit in units.items():
        cells[j] = [c if c in missing else c.replace(unit, "").strip() for c in cells[j]]
        reading = ", so 50% is 0.5" * (unit == "%")
        notes.append(f"Column {file.column_name(j)!r} holds numbers in {unit}{reading}.")
    mark = request.decimal or "."
    if request.decimal is None and _mark_is_in_doubt(file.dialect, (cells[j] for j in order)):
        cells.update(source.strings(list(plain)))
        numeric, order, plain = {*numeric, *plain}, [*order, *plain], {}
        named = {file.column_name(j): cells[j] for j in order}
        mark = _choose_decimal_mark(named, file.dialect.separator)
        if mark == ",":
            notes.append("The decimal mark is a comma.")
    columns = plain | {j: _as_text(cells[j], missing) for j in cells if j not in numeric}
    columns |= _all_as_numbers(file, {j: cells[j] for j in order}, mark)
    # --missing -999 also means -999.0.
    codes = [_to_number(word, mark) for word in request.missing_words]
    for code in (code for code in codes if code is not None):
        for j in (*plain, *order):
            columns[j] = np.where(columns[j] == code, np.nan, columns[j])
    columns |= {j: columns[j] / 100 for j, unit in units.items() if unit == "%"}
    if seen := {word for j in cells for word in missing.intersection(cells[j])} - {""}:
        notes.append(f"Cells that say {quoted(sorted(seen))} are missing values.")
    return columns


def _code_among_numbers(cells: list[str], missing: Collection[str]) -> str | None:
    """One of the codes, if the column has many, and its numbers are digits alone."""
    values = [cell for cell in dict.fromkeys(cells) if cell not in missing and not cell.isdecimal()]
    codes = [cell for cell in values if _CODE.match(cell)]
    has_amounts = any(_is_number(cell) or _AMOUNT.fullmatch(cell) for cell in values)
    return codes[0] if len(codes) >= _FEWEST_CODES and not has_amounts else None


def _common_unit(cells: list[str], missing: Collection[str]) -> str | None:
    """The currency or percent sign that a spreadsheet's format has put beside every number."""
    values = set(cells).difference(missing)
    if not (found := _UNIT.search(next(iter(values), ""))):
        return None
    unit = found[0]
    has_it = (
        cell.count(unit) == 1 and _is_number(cell.replace(unit, "").strip()) for cell in values
    )
    return unit if all(has_it) else None


def _mark_is_in_doubt(dialect: _Dialect, columns: Iterator[list[str]]) -> bool:
    if any("," in "".join(column) for column in columns):
        return True
    head = (cell for row in dialect.head for cell in row.cells)
    return dialect.separator == ";" and "." not in map(_mark_shown_by, head)


def _bad_quote(where: str) -> ValueError:
    return ValueError(
        f"A quote is unclosed or misplaced{where}: the file is truncated or damaged, or needs "
        f"{option('separator')}."
    )


def _records(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[_Record]:
    """The rows that are not empty, from ``first_line`` on, with their cells stripped."""
    lines = islice(lines, first_line - 1, None)
    if separator == " ":
        lines, separator = _blanks_to_tabs(lines), "\t"
    # The module's own limit, which is global, is under ours.
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_LINE_BYTES))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]) and not _is_rule(cells):
                yield _Record(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(f"Line {line:,} has an unclosed quote or a huge cell ({error}).") from None


def _is_rule(cells: list[str]) -> bool:
    return cells[0][:1] in "-=_+|" and bool(_RULE.fullmatch("".join(cells).replace(" ", "")))


def _blanks_to_tabs(lines: Iterable[str]) -> Iterator[str]:
    """The lines with one tab for each run of blanks between cells."""
    in_quotes = False
    for line in lines:
        if not in_quotes and '"' not in line:
            yield "\t".join(line.split()) + "\n"
            continue
        if not in_quotes and '\\"' in line and _ESCAPED_ROW.fullmatch(line):
            line = line.replace('\\"', '""')
        # A quote is put before a line that continues a quoted cell, and taken off again below.
        cells = re.findall(r'(?:"[^"]*(?:"|\Z))+|\S+', '"' * in_quotes + line)
        start, in_quotes = int(in_quotes), cells[-1][0] == '"' and cells[-1].count('"') % 2 == 1
        yield "\t".join(cells)[start:] + ("" if in_quotes else "\n")


def find_dialect(path: Path, request: Request) -> _Dialect:
    lines = _first_lines(path, request)
    start = (request.skip_rows or 0) + 1
    separator = _given_separator(request) or _find_separator(lines, start, request)
    rows = list(_records(lines, separator, start))
    if not rows:
        raise ValueError("The file has no rows of data.")
    width = _usual_width(rows)
    missing = _missing_words(request)
    body = [row for row in rows if len(row.cells) == width]
    sample = body[len(body) // 2 :]
    numeric = [j for j in range(width) if _holds_numbers([row.cells[j] for row in sample], missing)]
    if request.header is not False and _lacks_first_name(lines, rows, separator, numeric, missing):
        rows[0].cells.insert(0, "")
        body, request = [rows[0], *body], replace(request, header=True, skip_rows=start - 1)
    n_titles = 0 if request.skip_rows is not None else _count_titles(rows, body, numeric, missing)
    titles, rows = rows[:n_titles], rows[n_titles:]
    header = _is_header(rows, numeric, missing) if request.header is None else request.header
    _check_first_rows(titles, rows, header, width, numeric, missing)
    notes = [
        (
            f"Cells are separated by {_separator_name(separator)}"
            if width > 1
            else "There is one column"
        )
        + (f", and line {rows[0].line} names the columns." if header else ", with no header.")
    ]
    if titles:
        notes.append(f"Skipped the text above line {rows[0].line}.")
    names = [rows[0].cells[0].removeprefix("# "), *rows[0].cells[1:]] if header else None
    header_line, rows = rows[0].line if header else None, rows[header:]
    return _Dialect(separator, width, names, rows[0].line, rows, tuple(notes), header_line)


def _lacks_first_name(
    lines: list[str],
    rows: list[_Record],
    separator: str,
    numeric: list[int],
    missing: Collection[str],
) -> bool:
    """Whether the first row is a header with no cell above the row names, as R writes one."""
    names, body = rows[0].cells, rows[1:]
    # The last row may be cut off, where only the first lines were read.
    if not body or any(len(row.cells) != len(names) + 1 for row in body[: max(1, len(body) - 1)]):
        return False
    labels = [row.cells[0] for row in body]
    # A separator at the end of each row of data also makes the header seem short.
    if len(set(labels)) < len(labels) or not any(row.cells[-1] for row in body):
        return False
    if _words_and_numbers(body[0], numeric, missing)[0] or not all(names):
        return False
    line = lines[rows[0].line - 1]
    if line.startswith('"') and lines[body[0].line - 1].startswith('"'):
        return True
    # Without quotes, it could be a title of as many words.
    if line.startswith(("#", "%", "sep=")) or any(map(_is_number, names)):
        return False
    if labels == [str(k + 1) for k in range(len(labels))]:
        return len(names) > 1
    return separator == "\t" and len(names) > 1 and not any(map(_is_number, labels))


def _wrong_length(row: _Record, width: int) -> ValueError:
    return ValueError(
        f"Line {row.line:,} has {len(row.cells):,} cell{'s' * (len(row.cells) != 1)}, but the "
        f"table has {width:,} columns: the file is truncated or damaged, or needs "
        f"{option('separator')} or {option('skip_rows')}."
    )


def _separator_name(separator: str) -> str:
    return _SEPARATORS.get(separator, repr(separator))


def _first_lines(path: Path, request: Request) -> list[str]:
    lines, n_filled, size, in_quotes = [], -(request.skip_rows or 0), 0, False
    for line in text_lines(path, request.encoding, _LONGEST_LINE_BYTES):
        lines.append(line)
        size += len(line)
        # A row with line breaks in a quoted cell counts once. A stray quote may never close.
        in_quotes ^= n_filled >= 0 and line.count('"') % 2 == 1
        if in_quotes and size < _LONGEST_LINE_BYTES:
            continue
        n_filled += n_filled < 0 or not line.isspace()
        enough = size > _CHARACTERS_INSPECTED and n_filled >= _FEWEST_LINES_INSPECTED
        if enough or n_filled >= _LINES_INSPECTED:
            break
    return lines


def _given_separator(request: Request) -> str | None:
    if request.separator is None:
        return None
    separator = _SPELLINGS.get(request.separator, request.separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise ValueError(
            f"{option('separator')} takes one character, 'tab' or 'space'; got {separator!r}."
        )
    return separator


def _usual_width(rows: list[_Record]) -> int:
    """The commonest number of cells; in a tie, the largest."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _find_separator(lines: list[str], start: int, request: Request) -> str:
    """The separator that puts the most lines into rows of one width, and then the most numbers."""
    scores: dict[str, tuple[int, ...]] = {}
    for separator in _SEPARATORS:
        if separator == request.decimal and not any('"' in line for line in lines):
            continue
        try:
            rows = list(_records(lines, separator, start))
        except ValueError:  # With the wrong separator, a quote may never close.
            continue
        if (width := _usual_width(rows)) > 1:
            # With a wrong separator, each line of a quoted cell would count as a row.
            n_lines = sum(
                1 + "".join(row.cells).count("\n") for row in rows if len(row.cells) == width
            )
            cells = [cell for row in rows[-10:] for cell in row.cells if cell]
            words = [cell for cell in cells if not _is_number(cell)]
            # Blanks also occur inside cells, and after other separators. But if commas lead so
            # far and all stand inside numbers, they may be decimal marks.
            rivals = "," if max(scores, key=scores.__getitem__, default="") == "," else "[,;|]"
            unquoted = "".join(word for word in words if len(word.split()) == 1)
            clean = separator != " " or not re.search(rivals, unquoted)
            scores[separator] = (clean, n_lines, separator == "\t", len(cells) - len(words))
    best = max(scores, key=scores.__getitem__, default="\t")
    if best == "," and scores.get(" ") == scores[best]:
        raise ValueError(
            "The commas could be separators, or decimal marks between spaces. Say which with "
            f"{option('separator', ',')} or {option('separator', 'space')}."
        )
    return best


def _holds_numbers(cells: list[str], missing: Collection[str]) -> bool:
    return any(map(_is_number, cells)) and _mostly_numbers(cells, missing)


def _words_and_numbers(
    row: _Record, numeric: list[int], missing: Collection[str]
) -> tuple[list[str], list[str]]:
    """What a row has in the numeric columns."""
    cells = [row.cells[j] for j in numeric if j < len(row.cells) and row.cells[j] not in missing]
    return [c for c in cells if not _is_number(c)], [c for c in cells if _is_number(c)]


def _count_titles(
    rows: list[_Record], body: list[_Record], numeric: list[int], missing: Collection[str]
) -> int:
    """How many rows at the top are too short, or too empty, to belong to the table."""
    width = len(body[0].cells)
    usual = sorted(sum(map(bool, row.cells)) for row in body)[len(body) // 2]

    def is_title(row: _Record) -> bool:
        padded = not row.cells[-1] and sum(map(bool, row.cells)) <= max(1, usual / 2)
        comment = width == 1 and row.cells[0].startswith("#")
        return len(row.cells) != width or (padded and usual > 1) or comment

    count = next((i for i, row in enumerate(rows) if not is_title(row)), 0)
    if _words_and_numbers(rows[count], numeric, missing)[0]:
        return count
    # No header follows, so a full-width row without words is data with gaps.
    while count and len(rows[count - 1].cells) == width:
        words, numbers = _words_and_numbers(rows[count - 1], numeric, missing)
        if words or not numbers:
            break
        count -= 1
    return count


def _is_header(rows: list[_Record], numeric: list[int], missing: Collection[str]) -> bool:
    first, rest = rows[0], rows[1:]
    if not numeric:
        recurs = any(a == b for row in rest for a, b in zip(first.cells, row.cells, strict=False))
        return not recurs and len(set(first.cells)) == len(first.cells)
    words, numbers = _words_and_numbers(first, numeric, missing)
    counting = all(cell.isdecimal() and len(cell) < 10 for cell in numbers) and all(
        int(b) == int(a) + 1 for a, b in pairwise(numbers)
    )
    if words and (not numbers or len(words) > len(numbers) or (counting and len(numbers) > 2)):
        return True
    if not words and not (counting and _are_column_numbers(numbers, rest, numeric, missing)):
        return False
    raise ValueError(
        f"Line {first.line} could be a header or data: it has {(words or numbers)[0][:40]!r} "
        f"above a column of numbers. Say which with {option('header', True)} or "
        f"{option('header', False)}."
    )


def _are_column_numbers(
    numbers: list[str], rest: list[_Record], numeric: list[int], missing: Collection[str]
) -> bool:
    """Whether a run such as 0, 1, 2 or 2019, 2020 is unlike the data below it."""
    if len(numbers) < 2 or not rest:
        return False
    below = [cell for row in rest[:10] for cell in _words_and_numbers(row, numeric, missing)[1]]
    fractions = not all(cell.lstrip("-").isdecimal() for cell in below)
    start = int(numbers[0])
    return (start == 0 or start > 1000) and (fractions or len(numbers) > 2)


def _check_first_rows(
    titles: list[_Record],
    rows: list[_Record],
    header: bool,
    width: int,
    numeric: list[int],
    missing: Collection[str],
) -> None:
    """Refuse titles that might be data, and a second header."""
    if len(rows[0].cells) != width:
        raise _wrong_length(rows[0], width)
    doubtful = [row for row in titles if not row.cells[0].startswith(("#", "%", "sep="))]
    if doubtful and not header:
        raise ValueError(
            f"Line {doubtful[0].line} does not match the {width:,} columns below it, and no "
            f"header follows. If it is a title, use {option('skip_rows', rows[0].line - 1)}; "
            f"otherwise check {option('separator')} and {option('decimal')}."
        )
    if header and len(rows) == 1:
        raise ValueError("The table has a header but no rows of data.")
    if header:
        words, numbers = _words_and_numbers(rows[1], numeric, missing)
        if len(words) > 1 and not numbers:
            raise ValueError(
                f"Lines {rows[0].line} and {rows[1].line} both look like headers. Remove one, or "
                f"start from the second with {option('skip_rows', rows[1].line - 1)}."
            )


def _number_pattern(mark: str, grouping: str) -> re.Pattern:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}{_SPACES}]\d{{3}})+)"
    digits = rf"({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    return re.compile(rf"[-+−]?({digits}|(?i:inf|infinity))")


def formatted_numbers(cells: list[str]) -> NDArray | None:
    """A data frame's cells such as "$1,200.50" or "35%", as a file's are read. A blank is NaN."""
    unit = _common_unit(cells, {""}) or ""
    cells = [cell.replace(unit, "").strip() for cell in cells]
    if not all(_is_number(cell) for cell in cells if cell):
        return None
    marks = {_mark_shown_by(cell) for cell in cells} - {None}
    if len(marks) > 1 or (not marks and any("," in cell for cell in cells)):
        return None
    mark = "," if "," in marks else "."
    numbers = np.array([_to_number(cell, mark) for cell in cells], np.float64)
    return numbers / 100 if unit == "%" else numbers


# By decimal mark. The other mark may group thousands.
_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def _missing_words(request: Request) -> set[str]:
    return _MISSING | set(request.missing_words)


def _is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def _to_number(cell: str, mark: str) -> float | None:
    return float(cell.translate(_TO_PYTHON[mark])) if _NUMBER[mark].fullmatch(cell) else None


def _mostly_numbers(cells: Iterable[str], missing: Collection[str]) -> bool:
    """Whether at least half of the cells that have a value are meant as numbers."""
    votes = (
        n if _is_number(cell) or _AMOUNT.fullmatch(cell) else -n
        for cell, n in Counter(cells).items()
        if cell not in missing
    )
    return sum(votes) >= 0


def _mark_shown_by(cell: str) -> str | None:
    """The one decimal mark with which a cell is a number; "1.234" and "7" show none."""
    marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
    return marks[0] if len(marks) == 1 else None


def _choose_decimal_mark(columns: dict[str, list[str]], separator: str) -> str:
    """The decimal mark that the numeric columns show. "1,234" alone is never guessed at."""
    shown: dict[str | None, tuple[str, str]] = {}
    # Where semicolons separate cells, points often group thousands.
    doubtful = re.compile("[.,]" if separator == ";" else ",")
    for name, cells in columns.items():
        for cell in dict.fromkeys(cells):
            mark = _mark_shown_by(cell) if "." in cell or "," in cell else None
            if mark or (doubtful.search(cell) and _is_number(cell)):
                shown.setdefault(mark, (cell, name))
    marks = [mark for mark in _NUMBER if mark in shown]
    if len(marks) == 2:
        point, comma = ("{!r} in column {!r}".format(*shown[mark]) for mark in marks)
        raise ValueError(
            f"The table has both decimal points ({point}) and decimal commas ({comma}). Use one "
            f"mark throughout, or keep a column as text with {option('text')}."
        )
    if not marks and shown:
        cell, name = shown[None]
        raise ValueError(
            f"{cell!r} in column {name!r} could have a decimal mark or a thousands separator. "
            f"Give the decimal mark with {option('decimal')}."
        )
    return marks[0] if marks else "."


def _as_text(cells: list[str], missing: Collection[str]) -> NDArray:
    return np.array([None if cell in missing else cell for cell in cells], dtype=object)


def _all_as_numbers(file: _File, cells: dict[int, list[str]], mark: str) -> dict[int, NDArray]:
    """A refusal names the first bad cell of each column."""
    missing, columns, causes = _missing_words(file.request), {}, []
    for j, own in cells.items():
        try:
            columns[j] = _as_numbers(file.column_name(j), own, mark, missing, file.locate)
        except ValueError as error:
            causes.append(str(error))
            if len(causes) == _MOST_CAUSES:
                break
    if causes:
        raise ValueError(
            f"{' '.join(causes)} Correct it, call it missing with {option('missing')}, keep the "
            f"column as text with {option('text')}, or leave it out with {option('ignore')}."
        )
    return columns


def _as_numbers(
    name: str, cells: list[str], mark: str, missing: Collection[str], locate: Callable[[int], str]
) -> NDArray:
    values = {
        cell: np.nan if cell in missing else _to_number(cell, mark) for cell in dict.fromkeys(cells)
    }
    for cell, value in values.items():
        if value is None:
            where = locate(cells.index(cell))
            raise ValueError(f"Column {name!r} holds numbers, but {where} has {cell[:60]!r}.")
    return np.array([values[cell] for cell in cells], dtype=np.float64)
