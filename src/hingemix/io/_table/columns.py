"""Takes named columns from data frames and dictionaries, and finds those that are of no use."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hingemix.io._data import Dataset, Layout, Split
from hingemix.io._data.delimited import formatted_numbers
from hingemix.io._data.request import Names, find_names, quoted, split_names
from hingemix.io._data.table import is_missing, without_missing
from hingemix.io._table.dates import are_dates
from hingemix.io._table.text import Categories, count_values, is_free_text

_TRUTHS = {"true": 1.0, "false": 0.0}
_MISSING = {"", "na", "n/a", "nan", "null", "none", "<na>", "nat"}
_LEADING_ZERO = re.compile(r"0\d")
# With fewer different values, whole numbers that a frame holds as text are taken for codes.
_FEWEST_AMOUNTS = 20
_NAME_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|#")
_IDENTIFIER_WORDS = {"id", "uid", "uuid", "guid", "key", "ref", "index", "idx", "rowid", "serial"}
# In one case, as databases write names. Any word may not stand before "id": think of "paid".
_JOINED_IDENTIFIER = re.compile(
    "(cust|customer|client|user|member|account|order|invoice|transaction|loan|policy|product|item"
    "|employee|emp|patient|passenger|student|person|record|case|session)(id|no|key)"
)
_NUMBERING_WORDS = {"no", "nr", "num", "number", "code", "row", "#"}
_TIME_WORDS = {"year", "month", "week", "day", "hour", "time", "t", "step", "period", "age"}
_FEWEST_ROWS_OF_A_COUNTER, _FEWEST_IDENTIFIERS = 30, 10


def named_columns(X: Any) -> dict[str, Any] | None:
    """The columns of a frame, a dictionary, one row or a list of rows; None for an array."""
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        names = dict.fromkeys(name for row in X for name in row)
        return {str(name): [row.get(name) for row in X] for name in names}
    if hasattr(X, "columns"):
        columns = {str(name): X[name] for name in X.columns}
        if len(columns) < len(X.columns):
            raise ValueError("Several columns have one name. Give each its own.")
        return columns
    if not (isinstance(X, Mapping) or (hasattr(X, "items") and getattr(X, "ndim", 0) == 1)):
        return None
    if hasattr(X, "tocsr"):
        return None
    columns = {str(name): values for name, values in X.items()}
    if all(isinstance(one, str) or not hasattr(one, "__len__") for one in columns.values()):
        return {name: [cell] for name, cell in columns.items()}
    return columns


def match_names(wanted: Sequence[str], present: Collection[str]) -> dict[str, str]:
    """For each wanted name that is present, its spelling there. No column serves two names."""
    matched = {name: name for name in wanted if name in present}
    if len(matched) == len(wanted):
        return matched
    spare = [name for name in present if name not in matched]
    found = find_names((name for name in wanted if name not in matched), spare)
    return matched | {name: spare[j] for j, name in {j: n for n, j in found.items()}.items()}


def as_split(columns: Mapping[str, Any], layout: Layout) -> Split:
    """The layout's columns, whatever the case of their names."""
    wanted = [*(layout.feature_names or ()), *layout.text_names]
    names = match_names(wanted, columns)
    causes, numbers = [], []
    if lacking := [name for name in wanted if name not in names]:
        causes.append(f"These columns are needed but missing: {quoted(lacking)}.")
    for name in filter(names.__contains__, layout.feature_names or ()):
        try:
            numbers.append(_as_numbers(columns[names[name]], layout.missing))
        except (TypeError, ValueError) as error:
            causes.append(f"Column {name!r} must be one column of numbers ({error}).")
    if causes:
        raise ValueError(" ".join(causes))
    text = {
        name: without_missing(as_text(columns[names[name]]), layout.missing)
        for name in layout.text_names
    }
    lengths = {len(column) for column in (*numbers, *text.values())}
    if len(lengths) > 1:
        raise ValueError("The columns have different lengths.")
    return Split(np.stack(numbers, 1) if numbers else np.empty((lengths.pop(), 0)), None, text)


def as_dataset(columns: Mapping[str, Any], text: Collection[str]) -> Dataset:
    """Training rows, in which each column is numbers or text. ``text`` names some of the latter."""
    if not columns:
        raise ValueError("The table has no columns.")
    numeric = tuple(name for name, own in columns.items() if name not in text and _is_numeric(own))
    others = [name for name in columns if name not in set(numeric)]
    rows = as_split(columns, Layout(len(numeric), numeric, others))
    if not len(rows.X):
        raise ValueError("The table has no rows.")
    return Dataset(rows, feature_names=numeric)


def _cells(column: Any) -> NDArray:
    # NumPy would turn the NaN in a list of texts into a text.
    cells = np.asarray(column, object if isinstance(column, list | tuple) else None)
    if cells.ndim != 1:
        raise ValueError(f"it has the shape {cells.shape}")
    return cells


def _is_numeric(column: Any) -> bool:
    if str(getattr(column, "dtype", "")).lower().startswith(("categor", "enum")):
        return False
    if (cells := _cells(column)).dtype.kind in "biufcmM":
        return cells.dtype.kind != "M"
    try:
        numbers = _as_numbers(cells)
    except (TypeError, ValueError):
        return False
    # One blank cell makes pandas keep a whole column of amounts as text.
    texts = {cell.strip() for cell in cells.tolist() if isinstance(cell, str)}
    texts = {text for text in texts if text.lower() not in _MISSING}
    has_fractions = (numbers[np.isfinite(numbers)] % 1).any()
    is_amount = has_fractions or len(texts) >= _FEWEST_AMOUNTS
    return not texts or (is_amount and not any(map(_LEADING_ZERO.match, texts)))


def _as_numbers(column: Any, missing: Collection[str] = ()) -> NDArray:
    cells = _cells(column)
    if cells.dtype.kind == "m":
        return cells / np.timedelta64(1, "s")
    if cells.dtype.kind in "cM":
        raise ValueError(f"it holds {cells.dtype}")
    # False is no code for a missing cell, even if 0 is.
    if missing and all(str(cell).lower() in _TRUTHS for cell in cells):
        missing = ()
    if cells.dtype.kind not in "biuf":
        cells = _read_numbers(without_missing(cells.astype(object), missing).tolist())
    return without_missing(cells.astype(np.float64, copy=False), missing)


def _read_numbers(cells: list[Any]) -> NDArray:
    try:
        return np.array([_number(cell) for cell in cells], np.float64)
    except ValueError:
        texts = (str(cell).strip() for cell in cells)
        numbers = formatted_numbers(["" if text.lower() in _MISSING else text for text in texts])
        if numbers is None:
            raise
        return numbers


def _number(cell: Any) -> float:
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, np.timedelta64):
        return float(cell / np.timedelta64(1, "s"))
    if isinstance(cell, Real | Decimal):
        return float(cell)
    text = str(cell).strip().lower()
    return np.nan if text in _MISSING else _TRUTHS[text] if text in _TRUTHS else float(str(cell))


def as_text(column: Any) -> NDArray:
    """The cells as a file would spell them, since pandas reads codes such as 12 as 12.0."""

    def spell(cell: Any) -> str | None:
        if isinstance(cell, str):
            return cell
        if isinstance(cell, Real) and not isinstance(cell, bool) and float(cell).is_integer():
            return str(int(cell))  # type: ignore[call-overload]
        return None if str(cell) in ("None", "nan", "<NA>", "NaT") else str(cell)

    return np.array([spell(cell) for cell in column], dtype=object)


def identifiers(data: Dataset, *, counters: bool) -> list[str]:
    """The columns that tell rows apart, and say nothing of a new row.

    Numbers are known by their name or, if ``counters``, by running through a range without repeats.
    """
    pairs = zip(data.feature_names or (), data.train.X.T, strict=False)
    found = [name for name, column in pairs if _numbers_the_rows(name, column, counters)]
    return found + [name for name, cells in data.train.text.items() if _names_the_rows(cells)]


def repeated_identifiers(rows: Split, layout: Layout) -> list[str]:
    """The layout's columns that name groups of rows, such as a customer's orders.

    They help if the same groups come again, as shops do, so only the user can judge them.
    """
    numeric = zip(layout.feature_names or (), rows.X.T, strict=False)
    found = []
    for name, column in chain(numeric, ((name, rows.text[name]) for name in layout.text_names)):
        words = _words_of(name)
        if _is_named_as_identifier(words) or _JOINED_IDENTIFIER.fullmatch(words[-1]):
            values = column[~is_missing(column)].tolist()
            if _FEWEST_IDENTIFIERS <= len(set(values)) <= 0.9 * len(values):
                found.append(name)
    return found


def _words_of(name: str) -> list[str]:
    return [word.lower() for word in _NAME_PARTS.findall(name)] or [""]


def _is_named_as_identifier(words: list[str]) -> bool:
    return words[-1] in _IDENTIFIER_WORDS - {"index"} or words == ["index"] or words[0] == "id"


def _numbers_the_rows(name: str, column: NDArray, counters: bool) -> bool:
    words = _words_of(name)
    is_named = _is_named_as_identifier(words)
    is_numbered = words[-1] in _NUMBERING_WORDS or _JOINED_IDENTIFIER.fullmatch(words[-1])
    values = column[np.isfinite(column)]
    if not (is_named or is_numbered or counters) or len(values) < _FEWEST_IDENTIFIERS:
        return False
    if (values % 1).any():
        return False
    n_distinct = len(np.unique(values))
    if is_named or is_numbered:
        # Long numbers that differ in a file can be equal in float64.
        is_long = np.abs(values).max() >= 2**53
        return is_long or n_distinct > (0.5 if is_named else 0.9) * len(values)
    is_counter = n_distinct == len(values) >= _FEWEST_ROWS_OF_A_COUNTER
    return is_counter and np.ptp(values) < 2 * len(values) and not _TIME_WORDS & set(words)


def _names_the_rows(cells: NDArray) -> bool:
    counts = count_values(cells)
    if len(counts) < _FEWEST_IDENTIFIERS or are_dates(counts) or is_free_text(counts):
        return False
    return len(counts) > 0.9 * counts.total() or not Categories.learn(counts, pools=True).values


def named_by(given: Names | None, data: Dataset) -> list[str]:
    """The columns that an option of the reader names, as the table spells them."""
    columns = [*(data.feature_names or ()), *data.train.text]
    return list(match_names(split_names(given, columns), columns).values())


def without_columns(data: Dataset, names: Iterable[str]) -> Dataset:
    """The same splits without these columns."""
    if not (unwanted := set(names)):
        return data
    kept = [j for j, name in enumerate(data.feature_names or ()) if name not in unwanted]
    numeric = tuple((data.feature_names or ())[j] for j in kept)

    def narrowed(split: Split) -> Split:
        text = {name: cells for name, cells in split.text.items() if name not in unwanted}
        return Split(split.X[:, kept], split.y, text, numeric)

    splits: dict[str, Any] = {name: narrowed(split) for name, split in data.splits.items()}
    return replace(data, feature_names=numeric, **splits)
