"""Booleans, which files spell as True, TRUE, true or 1, and which must mean the same in all."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_WORDS = {"false": 0, "true": 1}
_SPELLINGS = _WORDS | {"0": 0, "1": 1, "0.0": 0, "1.0": 1}
_AS_TEXT = {0: "False", 1: "True"}


def are_booleans(cells: Iterable[Any], missing: Collection[Any] = (None,)) -> bool:
    """Whether there are values, and each is "true" or "false", in any case."""
    found = False
    for cell in cells:
        if cell not in missing:
            if not (isinstance(cell, str) and cell.lower() in _WORDS):
                return False
            found = True
    return found


def booleans_as_numbers(column: NDArray) -> NDArray:
    """0 and 1 for the words, and NaN for None."""
    return np.array([np.nan if cell is None else _WORDS[cell.lower()] for cell in column], float)


def booleans_as_text(numbers: NDArray) -> NDArray:
    return np.array([_AS_TEXT.get(number) for number in numbers.tolist()], dtype=object)


def respell_booleans(column: NDArray, known: Collection[Any]) -> NDArray:
    """The column in the spelling of ``known``, if those are the words for true and false."""
    if not are_booleans(known):
        return column
    own, cells = {_WORDS[word.lower()]: word for word in known}, column.tolist()
    spelt = {
        cell: own.get(_SPELLINGS.get(str(cell).lower(), -1), cell)
        for cell in set(cells).difference(known)
    }
    dtype = str if column.dtype.kind == "U" else object
    return np.array([spelt.get(cell, cell) for cell in cells], dtype=dtype)
