"""Reads one sheet of an .xlsx workbook.

python-calamine gives the cells. They are passed on as delimited text, so that titles, headers,
missing values and totals follow one set of rules.
"""

import csv
import datetime
import re
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hingemix._compute.memory import check_size
from hingemix.io._data.dataset import Dataset
from hingemix.io._data.delimited import read_delimited
from hingemix.io._data.files import CHUNK_BYTES, damaged_if_it_fails, scratch_file
from hingemix.io._data.request import Request, find_names, option, quoted

_CELL_ADDRESS = re.compile(rb"""\br=["']([A-Za-z]{1,7})(\d{1,10})["']""")
_LONGEST_ADDRESS = 32
# calamine's cell, and the Python object for it.
_BYTES_PER_CELL = 64
_COMMA_NUMBER = re.compile(r"\s*[-+]?\d[\d.]*,\d[\d.,]*\s*")


def is_workbook(path: Path) -> bool:
    with suppress(zipfile.BadZipFile, NotImplementedError), zipfile.ZipFile(path) as archive:
        return "xl/workbook.xml" in archive.namelist()
    return False


def read_workbook(path: Path, request: Request) -> Dataset:
    rows, n_rows_above, note = _load_sheet(path, request.sheet)
    mark = request.decimal or _require_no_comma_numbers(rows)
    with scratch_file() as copy:
        with copy.open("w", encoding="utf-8", newline="") as out:
            out.write("\n" * n_rows_above)
            writer = csv.writer(out, delimiter="\t")
            writer.writerows([_spell(cell, mark) for cell in row] for row in rows)
        del rows
        try:
            data = read_delimited(
                copy, replace(request, separator="\t", decimal=mark, encoding=None)
            )
        except ValueError as error:
            raise ValueError(f"{error} {note}") from error
    # The first note is about the copy's separator.
    return replace(data, notes=(note, *data.notes[1:]))


def _load_sheet(path: Path, wanted: str | None) -> tuple[list[list[Any]], int, str]:
    """The cells, the number of empty rows above them, and a note that names the sheet."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with damaged_if_it_fails("workbook"), path.open("rb") as stream:
        _check_sizes(path)
        book = CalamineWorkbook.from_filelike(stream)
    sheets = [one for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
    names = [one.name for one in sheets]
    candidates = [one.name for one in sheets if one.visible == SheetVisibleEnum.Visible]
    if wanted is not None:
        if (position := find_names([wanted], names).get(wanted)) is None:
            raise ValueError(f"There is no sheet {wanted!r}. Sheets found: {quoted(names)}.")
        candidates = [names[position]]
    for name in candidates:
        with damaged_if_it_fails("workbook"):
            sheet = book.get_sheet_by_name(name)
            rows = sheet.to_python()
        if sheet.start is not None and rows:
            note = f"The sheet {name!r} is read"
            if wanted is None and (others := [one for one in names if one != name]):
                note += f"; {option('sheet')} chooses among the others: {quoted(others)}"
            return rows, sheet.start[0], note + "."
    raise ValueError(f"No cell has a value in the sheets {quoted(candidates)}.")


def _check_sizes(path: Path) -> None:
    """calamine lays out the whole rectangle of cells, and ends the process if memory runs out."""
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
        check_size(sum(part.file_size for part in parts), "The workbook unpacks to too much data")
        for part in (part for part in parts if part.filename.startswith("xl/worksheets/")):
            n_rows, last_column, chunk = 0, b"", b""
            with archive.open(part) as stream:
                while more := stream.read(CHUNK_BYTES):
                    chunk = chunk[-_LONGEST_ADDRESS:] + more
                    if addresses := _CELL_ADDRESS.findall(chunk):
                        columns, rows = map(set, zip(*addresses, strict=True))
                        n_rows = max(n_rows, *map(int, rows))
                        last_column = max(last_column, *columns, key=_column_number)
            check_size(
                _BYTES_PER_CELL * n_rows * _column_number(last_column),
                f"A sheet has cells as far as {last_column.decode()}{n_rows}",
            )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**k for k, letter in enumerate(reversed(letters.upper())))


def _require_no_comma_numbers(rows: list[list[Any]]) -> str:
    """The decimal mark to write. A number that was typed as text could have either."""
    for cell in (cell for row in rows for cell in row if type(cell) is str and "," in cell):
        if _COMMA_NUMBER.fullmatch(cell):
            raise ValueError(
                f"The cell {cell!r} is stored as text, and its comma could be a decimal mark or a "
                f"thousands separator. Give the decimal mark with {option('decimal')}."
            )
    return "."


def _spell(cell: Any, mark: str) -> str:
    """Dates and times come out as ISO 8601. A workbook stores the code 12 as 12.0."""
    if isinstance(cell, datetime.timedelta):
        # As the workbook stores it.
        cell = cell / datetime.timedelta(days=1)
    return repr(cell).removesuffix(".0").replace(".", mark) if type(cell) is float else str(cell)
