"""Turns the cells of delimited text into numbers, text and missing values."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from hingemix.io._data.request import Request, as_list, option

_MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "?"}
_SPACES = " \u00a0\u202f'"


def _number_pattern(mark: str, grouping: str) -> re.Pattern:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}{_SPACES}]\d{{3}})+)"
    digits = rf"({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    return re.compile(rf"[-+−]?({digits}|(?i:inf|infinity))")


# By decimal mark. The other mark may group thousands.
_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PYTHON = {
    ".": str.maketrans("−", "-", "," + _SPACES),
    ",": str.maketrans("−,", "-.", "." + _SPACES),
}
# Amounts such as "(3.5)", "3.5-", "$3.50", "35%" and "3.5 kg" are not categories.
_AMOUNT = re.compile(r"(\(|-?[$€£¥] ?)[\d.,]+\)?|-?[\d.,]+(-| ?[%$€£]| [^\W\d]{1,3})")


def missing_words(request: Request) -> set[str]:
    return _MISSING | {word.strip() for word in as_list(request.missing)}


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def to_number(cell: str, mark: str) -> float | None:
    return float(cell.translate(_TO_PYTHON[mark])) if _NUMBER[mark].fullmatch(cell) else None


def mostly_numbers(cells: Iterable[str], missing: Collection[str]) -> bool:
    """Whether at least half of the cells that have a value are meant as numbers."""
    votes = (
        n if is_number(cell) or _AMOUNT.fullmatch(cell) else -n
        for cell, n in Counter(cells).items()
        if cell not in missing
    )
    return sum(votes) >= 0


def mark_shown_by(cell: str) -> str | None:
    """The one decimal mark with which a cell is a number; "1.234" and "7" show none."""
    marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
    return marks[0] if len(marks) == 1 else None


def choose_decimal_mark(columns: dict[str, list[str]], separator: str) -> str:
    """The decimal mark that the numeric columns show. "1,234" alone is never guessed at."""
    shown: dict[str | None, tuple[str, str]] = {}
    # Where semicolons separate cells, points often group thousands.
    doubtful = re.compile("[.,]" if separator == ";" else ",")
    for name, cells in columns.items():
        for cell in dict.fromkeys(cells):
            mark = mark_shown_by(cell) if "." in cell or "," in cell else None
            if mark or (doubtful.search(cell) and is_number(cell)):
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


def as_text(cells: list[str], missing: Collection[str]) -> NDArray:
    return np.array([None if cell in missing else cell for cell in cells], dtype=object)


def as_numbers(
    name: str, cells: list[str], mark: str, missing: Collection[str], locate: Callable[[int], str]
) -> NDArray:
    values = {
        cell: np.nan if cell in missing else to_number(cell, mark) for cell in dict.fromkeys(cells)
    }
    for cell, value in values.items():
        if value is None:
            raise ValueError(
                f"Column {name!r} holds numbers, but {locate(cells.index(cell))} has "
                f"{cell[:60]!r}. Correct it, call it missing with {option('missing')}, keep the "
                f"column as text with {option('text')}, or leave it out with {option('ignore')}."
            )
    return np.array([values[cell] for cell in cells], dtype=np.float64)
