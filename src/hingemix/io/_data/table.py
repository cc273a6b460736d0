"""Builds a data set from a table's columns, whichever format they were stored in.

Each column is a feature, the target, or left out. Options or a model's layout say which. Failing
that, the target is guessed from the columns' names and values.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hingemix.io._data.booleans import are_booleans, booleans_as_numbers, booleans_as_text
from hingemix.io._data.dataset import Dataset, Split, as_targets, square_picture_shape
from hingemix.io._data.pieces import take_rows
from hingemix.io._data.request import (
    Layout,
    Names,
    Request,
    find_names,
    listing,
    option,
    quoted,
    split_names,
)

# The columns to load by position: each as "number", as "text", or (None) as whichever it is.
Kinds = dict[int, str | None]
# What pandas and Dask call an index that has no name of its own.
_INDEX_NAME = re.compile(r"Unnamed: 0|__index_level_\d+__|__null_dask_index__")
_UNNAMED = "column"
_TARGET_NAMES = {"label", "labels", "class", "target", "outcome", "response"}
_MOST_NUMBERED_CLASSES = 50


@dataclass(frozen=True)
class Table:
    """A table whose cells have not been read yet.

    ``load`` gives numeric columns with NaN for missing cells, and text as objects with None,
    and adds its choices to the notes. ``locate`` says where in the file a row is.
    ``index_names`` are the columns that the file itself marks as a data frame's index.
    ``booleans`` are the columns that the file types as such, which ``load`` gives as 0 and 1.
    ``codes`` are those that it types as categories, but whose values are all numbers.
    Text formats have ``load_as_written``, which takes no word for a missing cell.
    """

    names: list[str]
    has_header: bool
    load: Callable[[Kinds, list[str]], dict[int, NDArray]]
    locate: Callable[[int], str]
    notes: tuple[str, ...] = ()
    index_names: Collection[str] = ()
    booleans: Collection[int] = ()
    codes: Collection[int] = ()
    load_as_written: Callable[[list[int]], dict[int, list[str]]] | None = None


def default_name(position: int) -> str:
    return f"{_UNNAMED}{position + 1}"


def from_table(table: Table, request: Request) -> Dataset:
    _refuse_unknown_names(table, request)
    kept = _kept_columns(table, request)
    data = _features_and_target(table, request)
    rows = replace(data.train, kept=kept)
    # For a prediction, rows without a target stay, and their targets are masked.
    if rows.y is not None and np.ma.is_masked(rows.y) and _needs_targets(request):
        labelled = take_rows(rows, np.flatnonzero(~np.ma.getmaskarray(rows.y)))
        rows = replace(labelled, y=np.asarray(labelled.y), _names=rows._names)
    return replace(data, train=rows)


def _refuse_unknown_names(table: Table, request: Request) -> None:
    """Those of all the options, in one message."""
    table = replace(table, names=[name or default_name(j) for j, name in enumerate(table.names)])
    given = [None if request.target is False else request.target, request.keep]
    given += [] if request.layout else [request.features, request.ignore, request.text]
    if names := [name for one in given for name in split_names(one, table.names)]:
        _positions(table, list(dict.fromkeys(names)))


def _needs_targets(request: Request) -> bool:
    return request.layout is None or request.test is not None


def _kept_columns(table: Table, request: Request) -> dict[str, NDArray]:
    """Copies of some columns, in which "007" and "NA" stay as they are."""
    table = replace(table, names=[name or default_name(j) for j, name in enumerate(table.names)])
    kinds: Kinds = dict.fromkeys(_positions(table, request.keep), "text")
    if not kinds:
        return {}
    _refuse_repeated_names(table, kinds)
    cells = table.load_as_written(list(kinds)) if table.load_as_written else table.load(kinds, [])
    return {table.names[j]: np.array(cells[j], dtype=object) for j in kinds}


def _features_and_target(table: Table, request: Request) -> Dataset:
    notes = list(table.notes)
    row_names = _row_names(table, request)
    table = replace(table, names=[name or default_name(j) for j, name in enumerate(table.names)])
    layout = request.layout
    if layout and (layout.feature_names or layout.text_names):
        table = _name_as_model(_name_by_position(table, layout, notes), layout)
        kinds, target = _match_model(table, layout, request)
    else:
        kinds, target = _select(table, request, row_names, notes)
    _refuse_repeated_names(table, kinds)
    columns = table.load(kinds, notes)
    if not columns or not len(next(iter(columns.values()))):
        raise ValueError("The table has no rows of data." if columns else "No column is left.")
    empty = [j for j in columns if j != target and not kinds[j] and is_missing(columns[j]).all()]
    if empty:
        notes.append(f"Left out, because they are empty: {quoted(table.names[j] for j in empty)}.")
    unused = {target, *empty}
    features = {table.names[j]: columns[j] for j in kinds if j not in unused}
    if target is None and _should_guess(request, len(features)):
        name = _guess_target(features, table.has_header, notes)
        target = None if name is None else table.names.index(name)
    elif target is None and request.target is None and request.features and not layout:
        target = _guess_among_the_rest(table, request, row_names, columns, notes)
    for j in (j for j in kinds if j != target and table.names[j] in features):
        features[table.names[j]] = _unify_booleans(columns[j], kinds[j], j in table.booleans)
    notes.extend(_spelling_notes({table.names[j]: columns[j] for j in columns}))
    if target is None:
        return _as_dataset(table, features, None, None, notes)
    features.pop(table.names[target], None)
    if kinds.get(target) is None:
        columns[target] = _numbered_labels(columns[target], target in table.codes, layout)
    if table.load_as_written and columns[target].dtype == object:
        columns[target] = _labels_as_written(table, target, columns[target], request, notes)
    y = _read_targets(table, target, columns[target], request, notes)
    return _as_dataset(table, features, y, table.names[target], notes)


def _unify_booleans(column: NDArray, kind: str | None, is_typed: bool) -> NDArray:
    """Booleans are 0 and 1. With gaps they are text, whose missing cells need no filling."""
    if kind == "text":
        return column
    if column.dtype == object and are_booleans(column):
        column = booleans_as_numbers(column)
    elif not is_typed:
        return column
    return booleans_as_text(column) if kind is None and np.isnan(column).any() else column


def _numbered_labels(column: NDArray, are_codes: bool, layout: Layout | None) -> NDArray:
    """Labels keep their words, unless those are numbers, or booleans for a model of 0 and 1."""
    if are_codes:
        return column.astype(np.float64)
    if layout and not layout.text_target and column.dtype == object and are_booleans(column):
        return booleans_as_numbers(column)
    return column


def _row_names(table: Table, request: Request) -> list[int]:
    """The columns that identify rows, and so are not features."""
    index = set(table.index_names)
    if request.target is None:
        # An index called "label" is still found as the target.
        index = {name for name in index if name.lower() not in _TARGET_NAMES}
    return [
        j
        for j, name in enumerate(table.names)
        if name in index or _INDEX_NAME.fullmatch(name) or (j == 0 and not name)
    ]


def _should_guess(request: Request, n_columns: int) -> bool:
    if request.target is False or request.features is not None:
        return False
    layout = request.layout
    return layout is None or n_columns == layout.n_features + len(layout.text_names) + 1


def _guess_among_the_rest(
    table: Table,
    request: Request,
    row_names: list[int],
    columns: dict[int, NDArray],
    notes: list[str],
) -> int | None:
    """With the features named, the target is another column, which is added to ``columns``."""
    taken = {*columns, *row_names, *_positions(table, request.ignore)}
    rest = [j for j in range(len(table.names)) if j not in taken]
    if len(rest) > 1:
        raise ValueError(
            f"Each of the columns {quoted(table.names[j] for j in rest)} could hold the labels. "
            f"Name one with {option('target')}, or read none with {option('target', False)}."
        )
    if not rest:
        return None
    columns.update(table.load({rest[0]: None}, []))
    notes.append(f"The labels are in {table.names[rest[0]]!r}, the only other column.")
    return rest[0]


def _positions(table: Table, given: Names | None) -> list[int]:
    """The columns that an option gives, by name in any case, or by number from 1."""
    numbers = {str(j + 1): j for j in range(len(table.names))}
    names = split_names(given, table.names)
    index = find_names(names, table.names)
    if unknown := [name for name in names if name not in index and name not in numbers]:
        raise ValueError(
            f"There is no column {quoted(unknown)}. Columns found: {quoted(table.names)}."
        )
    return [index[name] if name in index else numbers[name] for name in names]


def _named_target(table: Table, request: Request) -> int | None:
    positions = _positions(table, None if request.target is False else request.target)
    if len(positions) > 1:
        raise ValueError(f"{option('target')} takes one column of a table, not {len(positions)}.")
    return positions[0] if positions else None


def _select(
    table: Table, request: Request, row_names: list[int], notes: list[str]
) -> tuple[Kinds, int | None]:
    target = _named_target(table, request)
    ignored = set(_positions(table, request.ignore))
    if request.features is not None:
        chosen = _positions(table, request.features)
        if target in chosen:
            raise ValueError(f"{table.names[target]!r} cannot be both a feature and the target.")
    else:
        dropped = [j for j in row_names if j != target and j not in ignored]
        if dropped:
            notes.append(f"Left out {quoted(table.names[j] for j in dropped)}: row names.")
        chosen = [j for j in range(len(table.names)) if j not in dropped]
    text = set(_positions(table, request.text))
    wanted = [j for j in chosen if j not in ignored] + ([] if target is None else [target])
    return {j: "text" if j in text else None for j in wanted}, target


def _name_by_position(table: Table, layout: Layout, notes: list[str]) -> Table:
    """A table without a header that has just the model's features has them in order."""
    wanted = [*(layout.feature_names or ()), *layout.text_names]
    if table.has_header or len(wanted) != len(table.names):
        return table
    if all(name.removeprefix(_UNNAMED).isdecimal() and name[0] == "c" for name in wanted):
        wanted.sort(key=lambda name: int(name.removeprefix(_UNNAMED)))
    elif layout.text_names:
        return table
    notes.append("The columns are taken to be the model's features, in order.")
    return replace(table, names=wanted)


def _name_as_model(table: Table, layout: Layout) -> Table:
    """Columns take the model's spelling of their names, where only the case differs."""
    wanted = [*(layout.feature_names or ()), *layout.text_names]
    wanted += [] if layout.target_name is None else [layout.target_name]
    taken = set(wanted).intersection(table.names)
    found = find_names((name for name in wanted if name not in taken), table.names)
    spelt = {table.names[j]: name for name, j in found.items() if table.names[j] not in taken}
    return replace(table, names=[spelt.get(name, name) for name in table.names])


def _match_model(table: Table, layout: Layout, request: Request) -> tuple[Kinds, int | None]:
    index = {name: j for j, name in enumerate(table.names)}
    wanted = dict.fromkeys(layout.feature_names or (), "number")
    wanted.update(dict.fromkeys(layout.text_names, "text"))
    if lacking := [name for name in wanted if name not in index]:
        raise ValueError(
            f"These columns are needed but missing: {quoted(lacking)}. "
            f"Columns found: {quoted(table.names)}."
        )
    kinds: Kinds = {index[name]: kind for name, kind in wanted.items()}
    target = _named_target(table, request)
    if request.target is None and layout.target_name is not None:
        target = index.get(layout.target_name)
    if target is not None:
        kinds.setdefault(target, "text" if layout.text_target else None)
    return kinds, target


def _refuse_repeated_names(table: Table, kinds: Kinds) -> None:
    counts = Counter(table.names)
    if repeated := sorted({table.names[j] for j in kinds if counts[table.names[j]] > 1}):
        raise ValueError(f"Several columns are called {quoted(repeated)}. Give each its own name.")


def _labels_as_written(
    table: Table, target: int, column: NDArray, request: Request, notes: list[str]
) -> NDArray:
    """A label "NA" may be North America. It is kept if the target is also named as text."""
    if not (gaps := is_missing(column)).any():
        return column
    assert table.load_as_written is not None
    cells = np.array(table.load_as_written([target])[target], dtype=object)
    cells = without_missing(cells, {"", *request.missing_words})
    if find_names(split_names(request.text, table.names), table.names[target : target + 1]):
        return cells
    if words := sorted(_distinct(cells[gaps])):
        remedy = option("text", table.names[target])
        notes.append(f"The labels {quoted(words)} count as missing. To keep them, pass {remedy}.")
    return column


def _read_targets(
    table: Table, target: int, column: NDArray, request: Request, notes: list[str]
) -> NDArray | None:
    name = table.names[target]
    gaps = np.flatnonzero(is_missing(column))
    if not len(gaps):
        return as_targets(column, f"Column {name!r}")
    problem = f"Column {name!r} lacks {len(gaps):,} of its labels, first in {table.locate(gaps[0])}"
    if len(gaps) < len(column) and not request.stream:
        fate = "left out" if _needs_targets(request) else "not scored"
        notes.append(f"{problem}. Those rows are {fate}.")
        known = as_targets(np.delete(column, gaps), f"Column {name!r}")
        y = np.ma.masked_array(np.zeros(len(column), known.dtype), is_missing(column))
        y[~y.mask] = known
        return y
    if request.layout is None:
        remedy = f"Without {option('stream')}, those rows are left out."
        remedy = remedy if len(gaps) < len(column) else f"Name another with {option('target')}."
        raise ValueError(f"{problem}. {remedy}")
    notes.append(f"{problem}, so it is not used.")
    return None


def _spelling_notes(columns: dict[str, NDArray]) -> Iterator[str]:
    """Point out categories such as "Male" and "male.", which are probably meant to be one.

    A model joins only those that differ in case, blanks or Unicode form.
    """
    for name, column in columns.items():
        values = dict.fromkeys(column.tolist()) if column.dtype == object else {}
        if len(values) > len(column) / 2:
            continue
        plain = {
            unicodedata.normalize("NFKC", value).casefold().strip(): value
            for value in filter(None, values)
        }
        for key, value in plain.items():
            if key.endswith(".") and (other := plain.get(key.rstrip(". "))):
                yield f"Column {name!r} has both {other!r} and {value!r}, which count as different."
                break


def _as_dataset(
    table: Table,
    features: dict[str, NDArray],
    y: NDArray | None,
    target_name: str | None,
    notes: list[str],
) -> Dataset:
    if not features:
        raise ValueError(
            "No column is left for the features. If the columns were not told apart, set "
            f"{option('separator')}."
        )
    text = {name: column for name, column in features.items() if column.dtype == object}
    numeric = {name: column for name, column in features.items() if name not in text}
    n_rows = len(next(iter(features.values())))
    X = np.column_stack(list(numeric.values())) if numeric else np.empty((n_rows, 0))
    return Dataset(
        Split(X, y, text, tuple(numeric) if table.has_header else None),
        feature_names=tuple(numeric),
        target_name=None if y is None else target_name,
        image_shape=square_picture_shape(X),
        notes=tuple(notes),
    )


def is_missing(column: NDArray) -> NDArray:
    """Which of a column's cells are missing."""
    return np.equal(column, np.array(None)) if column.dtype == object else np.isnan(column)


def without_missing(column: NDArray, words: Collection[str]) -> NDArray:
    """The column with None or NaN in place of these words, or of the numbers that they spell."""
    if not words:
        return column
    if column.dtype == object:
        return np.where([str(cell).strip() in words for cell in column], np.array(None), column)
    for word in words:
        with suppress(ValueError):
            column = np.where(column == float(word), np.nan, column)
    return column


def _guess_target(columns: dict[str, NDArray], has_header: bool, notes: list[str]) -> str | None:
    """The column of labels, or None if none looks like one. Adds the reason to ``notes``."""
    if len(columns) < 2:
        return None
    names = list(columns)
    candidates, reason = _targets_by_name(names), "because of its name"
    if not candidates:
        candidates, reason = _targets_by_values(columns, has_header), "which looks like classes"
    if len(candidates) > 1:
        found = listing(f"{name!r} ({_describe_column(columns[name])})" for name in names)
        raise ValueError(
            f"Several columns could hold the labels. Columns found, with "
            f"{len(columns[names[0]]):,} rows: {found}. Name one with {option('target')}, or "
            f"read none with {option('target', False)}."
        )
    if not candidates:
        notes.append(f"No column looks like labels; {option('target')} names one.")
        return None
    guess = f"The labels are in {candidates[0]!r}, {reason}. That is a guess"
    notes.append(f"{guess}; {option('target')} changes it.")
    return candidates[0]


def _targets_by_name(names: list[str]) -> list[str]:
    lowered = {name.lower() for name in names}
    # Beside "x", "y" may well be a coordinate.
    wanted = _TARGET_NAMES if lowered & (_TARGET_NAMES | {"x"}) else {"y"}
    return [name for name in names if name.lower() in wanted]


def _targets_by_values(columns: dict[str, NDArray], has_header: bool) -> list[str]:
    """Labels stand first or last, and have few distinct values."""
    names = list(columns)
    first, last = names[0], names[-1]
    edges = [name for name in (first, last) if _is_class_like(columns[name])]
    text = [name for name in names if columns[name].dtype == object]
    text_classes = [name for name in text if _is_class_like(columns[name])]
    if len(text) == 1 and text_classes and text[0] in edges:
        # The column at the other end is a candidate too if it is unlike its neighbour.
        far, neighbour = (last, names[-2]) if text[0] == first else (first, names[1])
        stands_out = far == last and far in edges and not _is_class_like(columns[neighbour])
        return edges if stands_out else text
    if edges == [last] and (last in text or not text_classes):
        return edges
    if edges == [first] and not has_header and not text_classes:
        return edges
    candidates = list(dict.fromkeys(edges + text_classes))
    return candidates if len(candidates) > 1 else []


def _distinct(column: NDArray) -> set:
    return set(column[~is_missing(column)].tolist())


def _is_class_like(column: NDArray) -> bool:
    values = _distinct(column)
    if not 2 <= len(values) <= max(2, len(column) // 2):
        return False
    if column.dtype == object:
        return True
    return len(values) <= _MOST_NUMBERED_CLASSES and all(float(v).is_integer() for v in values)


def _describe_column(column: NDArray) -> str:
    return f"{'text' if column.dtype == object else 'numbers'}, {len(_distinct(column)):,} distinct"
