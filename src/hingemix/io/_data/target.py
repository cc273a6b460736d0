"""Finds the column of a table that holds the labels, when the caller has named none."""

import numpy as np
from numpy.typing import NDArray

from hingemix.io._data.request import listing, option

TARGET_NAMES = {"label", "labels", "class", "target", "outcome", "response"}
_MOST_NUMBERED_CLASSES = 50


def absent(column: NDArray) -> NDArray:
    """Which of a column's cells are missing."""
    return np.equal(column, np.array(None)) if column.dtype == object else np.isnan(column)


def guess_target(columns: dict[str, NDArray], has_header: bool, notes: list[str]) -> str | None:
    """The column of labels, or None if none looks like one. The reason joins ``notes``."""
    if len(columns) < 2:
        return None
    names = list(columns)
    candidates, reason = _by_name(names), "because of its name"
    if not candidates:
        candidates, reason = _by_values(columns, has_header), "which looks like classes"
    if len(candidates) > 1:
        found = listing(f"{name!r} ({_describe(columns[name])})" for name in names)
        raise ValueError(
            f"Several columns could hold the labels. Columns found, with "
            f"{len(columns[names[0]]):,} rows: {found}. Name one with {option('target')}, or "
            f"read none with {option('target', False)}."
        )
    if not candidates:
        notes.append(f"No column looks like labels; {option('target')} names one.")
        return None
    notes.append(f"The labels are in {candidates[0]!r}, {reason}; {option('target')} changes that.")
    return candidates[0]


def _by_name(names: list[str]) -> list[str]:
    lowered = {name.lower() for name in names}
    # Beside "x", "y" may well be a coordinate.
    wanted = TARGET_NAMES if lowered & (TARGET_NAMES | {"x"}) else {"y"}
    return [name for name in names if name.lower() in wanted]


def _by_values(columns: dict[str, NDArray], has_header: bool) -> list[str]:
    """Labels stand first or last, and have few distinct values."""
    names = list(columns)
    first, last = names[0], names[-1]
    edges = [name for name in (first, last) if _is_class_like(columns[name])]
    text = [name for name in names if columns[name].dtype == object]
    text_classes = [name for name in text if _is_class_like(columns[name])]
    if len(text) == 1 and text_classes and text[0] in edges:
        # The far edge is a rival only if it differs from the features next to it.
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
    return set(column[~absent(column)].tolist())


def _is_class_like(column: NDArray) -> bool:
    values = _distinct(column)
    if not 2 <= len(values) <= max(2, len(column) // 2):
        return False
    if column.dtype == object:
        return True
    return len(values) <= _MOST_NUMBERED_CLASSES and all(float(v).is_integer() for v in values)


def _describe(column: NDArray) -> str:
    return f"{'text' if column.dtype == object else 'numbers'}, {len(_distinct(column)):,} distinct"
