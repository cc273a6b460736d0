"""What a table's targets are: amounts or classes, and which spellings are one class."""

from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Indices
from hingemix.io import (
    Dataset,
    is_streamed,
    normalised,
    respell_booleans,
    spelling_note,
    usual_spellings,
)

_FEW_CLASSES, MOST_CLASSES = 10, 200
_CLASS_WORDS = ("class", "label", "labels", "category", "digit", "code", "type")
# Numbered classes are of about one size. Counts and ages thin out towards their ends.
_LARGEST_RATIO_OF_CLASS_SIZES = 5


def looks_like_amounts(y: NDArray, name: str | None) -> bool:
    """Whole numbers are amounts, unless they are few or look like numbered classes."""
    if y.dtype.kind != "i":
        return y.dtype.kind == "f"
    values, counts = np.unique(y, return_counts=True)
    if len(values) <= _FEW_CLASSES:
        # If hardly any value repeats, there is nothing to learn of a class.
        return len(values) > max(2, len(y) / 2)
    if len(values) > min(MOST_CLASSES, len(y) / 2):
        return True
    is_numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    is_even = counts.max() <= _LARGEST_RATIO_OF_CLASS_SIZES * counts.min()
    is_named = (name or "").lower().endswith(_CLASS_WORDS)
    return not (is_named or (is_numbered and is_even))


def join_spellings(data: Dataset) -> Dataset:
    """Training labels that differ only in case, blanks or Unicode form become one, with a note."""
    y = data.train.y
    if y is None or y.dtype.kind != "U" or is_streamed(data.train):
        return data
    usual = usual_spellings(Counter(y.tolist()))
    if (note := spelling_note(data.target_name or "labels", usual)) is None:
        return data
    rows = replace(data.train, y=np.array([usual[label] for label in y.tolist()]))
    return replace(data, train=rows, notes=(*data.notes, note))


def class_codes(y: NDArray, classes: NDArray) -> Indices:
    """Each label's position among the classes, however it is spelt; −1 if it has none."""
    y = respell_booleans(y, classes.tolist())
    if not (y.dtype.kind in "biuf" and classes.dtype.kind in "biuf"):
        y, classes = y.astype(str), classes.astype(str)
    exact = {label: k for k, label in enumerate(classes.tolist())}
    alike = {normalised(str(label)): k for label, k in exact.items()}
    alike = alike if len(alike) == len(exact) else {}
    labels, places = np.unique(y, return_inverse=True)
    codes = [exact.get(one, alike.get(normalised(str(one)), -1)) for one in labels.tolist()]
    return np.array(codes, np.int64)[places]
