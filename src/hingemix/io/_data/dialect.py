"""Works out where the table in a text file starts, what separates it, and whether it has a header.

DuckDB's own sniffer is not used for this, because it drops the rows above a ragged one without
saying so, and takes decimal commas for separators.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from hingemix.io._data.cells import is_number, missing_words, mostly_numbers
from hingemix.io._data.files import text_lines
from hingemix.io._data.request import Request, option

# A space stands for any run of blanks. Earlier ones win ties.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SPELLINGS = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}
LONGEST_LINE_BYTES = 1 << 21
_LINES_INSPECTED = 200
_CHARACTERS_INSPECTED = 100_000
_FEWEST_LINES_INSPECTED = 20


class Record(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    width: int
    names: list[str] | None
    first_line: int  # of the data, from 1
    head: list[Record]  # the first rows of data
    notes: tuple[str, ...]


def records(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Record]:
    """The rows that are not empty, from ``first_line`` on, with their cells stripped."""
    lines = islice(lines, first_line - 1, None)
    if separator == " ":
        lines, separator = blanks_to_tabs(lines), "\t"
    # The module's own limit, which is global, is under ours.
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE_BYTES))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield Record(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(f"Line {line:,} has an unclosed quote or a huge cell ({error}).") from None


def blanks_to_tabs(lines: Iterable[str]) -> Iterator[str]:
    """The lines with one tab for each run of blanks between cells."""
    in_quotes = False
    for line in lines:
        if not in_quotes and '"' not in line:
            yield "\t".join(line.split()) + "\n"
            continue
        # A quote is put before a line that continues a quoted cell, and taken off again below.
        cells = re.findall(r'(?:"[^"]*(?:"|\Z))+|\S+', '"' * in_quotes + line)
        start, in_quotes = int(in_quotes), cells[-1][0] == '"' and cells[-1].count('"') % 2 == 1
        yield "\t".join(cells)[start:] + ("" if in_quotes else "\n")


def find_dialect(path: Path, request: Request) -> Dialect:
    lines = _first_lines(path, request)
    start = (request.skip_rows or 0) + 1
    separator = _given_separator(request) or _find_separator(lines, start, request)
    rows = list(records(lines, separator, start))
    if not rows:
        raise ValueError("The file has no rows of data.")
    width = _usual_width(rows)
    missing = missing_words(request)
    body = [row for row in rows if len(row.cells) == width]
    sample = body[len(body) // 2 :]
    numeric = [j for j in range(width) if _holds_numbers([row.cells[j] for row in sample], missing)]
    n_titles = 0 if request.skip_rows is not None else _count_titles(rows, body, numeric, missing)
    titles, rows = rows[:n_titles], rows[n_titles:]
    header = _is_header(rows, numeric, missing) if request.header is None else request.header
    _check_top(titles, rows, header, width, numeric, missing)
    notes = [
        (f"Cells are separated by {_name(separator)}" if width > 1 else "There is one column")
        + (f", and line {rows[0].line} names the columns." if header else ", with no header.")
    ]
    if titles:
        notes.append(f"Skipped the text above line {rows[0].line}.")
    names = [rows[0].cells[0].removeprefix("# "), *rows[0].cells[1:]] if header else None
    rows = rows[header:]
    return Dialect(separator, width, names, rows[0].line, rows, tuple(notes))


def ragged(row: Record, width: int) -> ValueError:
    return ValueError(
        f"Line {row.line:,} has {len(row.cells):,} cell{'s' * (len(row.cells) != 1)}, but the "
        f"table has {width:,} columns: the file is truncated or damaged, or needs "
        f"{option('separator')} or {option('skip_rows')}."
    )


def _name(separator: str) -> str:
    return _SEPARATORS.get(separator, repr(separator))


def _first_lines(path: Path, request: Request) -> list[str]:
    lines, n_filled, size, in_quotes = [], -(request.skip_rows or 0), 0, False
    for line in text_lines(path, request.encoding, LONGEST_LINE_BYTES):
        lines.append(line)
        size += len(line)
        # A row with line breaks in a quoted cell counts once. A stray quote may never close.
        in_quotes ^= n_filled >= 0 and line.count('"') % 2 == 1
        if in_quotes and size < LONGEST_LINE_BYTES:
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


def _usual_width(rows: list[Record]) -> int:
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
            rows = list(records(lines, separator, start))
        except ValueError:  # With the wrong separator, a quote may never close.
            continue
        if (width := _usual_width(rows)) > 1:
            # With a wrong separator, each line of a quoted cell would count as a row.
            n_lines = sum(
                1 + "".join(row.cells).count("\n") for row in rows if len(row.cells) == width
            )
            cells = [cell for row in rows[-10:] for cell in row.cells if cell]
            words = [cell for cell in cells if not is_number(cell)]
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
    return any(map(is_number, cells)) and mostly_numbers(cells, missing)


def _words_and_numbers(
    row: Record, numeric: list[int], missing: Collection[str]
) -> tuple[list[str], list[str]]:
    """What a row has in the numeric columns."""
    cells = [row.cells[j] for j in numeric if j < len(row.cells) and row.cells[j] not in missing]
    return [c for c in cells if not is_number(c)], [c for c in cells if is_number(c)]


def _count_titles(
    rows: list[Record], body: list[Record], numeric: list[int], missing: Collection[str]
) -> int:
    """How many rows at the top are too short, or too empty, to belong to the table."""
    width = len(body[0].cells)
    usual = sorted(sum(map(bool, row.cells)) for row in body)[len(body) // 2]

    def is_title(row: Record) -> bool:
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


def _is_header(rows: list[Record], numeric: list[int], missing: Collection[str]) -> bool:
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
    numbers: list[str], rest: list[Record], numeric: list[int], missing: Collection[str]
) -> bool:
    """Whether a run such as 0, 1, 2 or 2019, 2020 is unlike the data below it."""
    if len(numbers) < 2 or not rest:
        return False
    below = [cell for row in rest[:10] for cell in _words_and_numbers(row, numeric, missing)[1]]
    fractions = not all(cell.lstrip("-").isdecimal() for cell in below)
    start = int(numbers[0])
    return (start == 0 or start > 1000) and (fractions or len(numbers) > 2)


def _check_top(
    titles: list[Record],
    rows: list[Record],
    header: bool,
    width: int,
    numeric: list[int],
    missing: Collection[str],
) -> None:
    """Refuse a top that might hide data or a second header."""
    if len(rows[0].cells) != width:
        raise ragged(rows[0], width)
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
