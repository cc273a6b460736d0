"""Reads LIBSVM (svmlight) text: a label, then index:value for each feature that is not zero."""

import re
from dataclasses import replace
from itertools import islice
from pathlib import Path

from scipy import sparse

from hingemix._compute.rows import Matrix
from hingemix.io._data.dataset import Dataset, Split, as_targets, check_sparse_shape
from hingemix.io._data.files import scratch_file, text_lines
from hingemix.io._data.request import Layout, Request, option

_PAIR = re.compile(r"(qid|-?\d+):[^:\s]*")
_LINES_INSPECTED = 50
_LARGEST_INDEX = 2**31 - 1
# LIBSVM counts from 1, but scikit-learn and XGBoost count from 0, and no writer stores zeros.
FIRST_INDEX_ASSUMED = (
    "No index is 0, so the indices are taken to start at 1. If the file counts from 0, as "
    f"scikit-learn writes it, pass {option('first_index', 0)}."
)


def is_libsvm(path: Path, request: Request) -> bool:
    """Whether most of the first lines are one word followed by nothing but pairs."""
    rows = (_words(line) for line in text_lines(path, request.encoding))
    head = list(islice((words for words in rows if len(words) > 1), _LINES_INSPECTED))
    # In a table, "2024-01-01 12:30,5.1,3.2" is a date and a time.
    pairs = [
        all(_PAIR.fullmatch(word) and not re.search("[;|]|,.*[,.]", word) for word in words[1:])
        and not re.search(r"\d[-/]\d|[;|]", words[0])
        for words in head
    ]
    return 2 * sum(pairs) > len(pairs)


def read_libsvm(path: Path, request: Request) -> Dataset:
    from sklearn.datasets import load_svmlight_file

    with scratch_file() as copy:
        line = ""
        with copy.open("w", encoding="utf-8") as out:
            for line in text_lines(path, request.encoding):
                out.write(line if _has_label(line) else "nan " + line)
        try:
            # Column j is index j for now: whether indices start at 0 or 1 is settled below.
            X, y = load_svmlight_file(str(copy), zero_based=True)
        except (ValueError, OverflowError) as error:
            raise ValueError(_first_fault(path, request) or f"Bad LIBSVM text: {error}") from error
    check_sparse_shape(X)
    notes = ["Read as LIBSVM text."]
    if not line.endswith("\n"):
        notes.append("The last line has no line end, so the file may be cut short.")
    unlabelled = request.target is False or bool((y != y).all())
    split = Split(X, None if unlabelled else as_targets(y, "The label column"))
    data = Dataset(split, notes=tuple(notes), first_index=0)
    has_index_zero = X.nnz > 0 and X.indices.min() == 0
    if has_index_zero and request.first_index == 1:
        raise ValueError(f"The file has an index 0, so {option('first_index', 1)} cannot be right.")
    if has_index_zero or request.first_index == 0:
        return replace(data, notes=(*notes, "Its indices start at 0."))
    return _reindex(data, 1, max(1, X.shape[1] - 1))


def _reindex(data: Dataset, first_index: int, width: int) -> Dataset:
    """LIBSVM data with ``width`` columns, the first of which is index ``first_index``."""
    assert data.first_index is not None
    X = data.train.X
    shift = data.first_index - first_index
    shape = (X.shape[0], max(X.shape[1], width) + 1)
    if shift >= 0:
        moved: Matrix = sparse.csr_matrix((X.data, X.indices + shift, X.indptr), shape=shape)
    else:
        moved = sparse.csr_matrix((X.data, X.indices, X.indptr), shape=shape)[:, 1:]
    moved.resize(X.shape[0], width)
    return replace(data, train=replace(data.train, X=moved), first_index=first_index)


def fit_to_model(data: Dataset, layout: Layout, given_first_index: int | None) -> Dataset:
    """Pad the rows to the model's width, and drop the indices that it has never seen."""
    first_index = layout.first_index if given_first_index is None else given_first_index
    if first_index is None:
        first_index = data.first_index
        # An index equal to the number of features shows that the file counts from 1.
        if first_index == 1 and data.train.X.shape[1] != layout.n_features:
            data = replace(data, notes=(*data.notes, FIRST_INDEX_ASSUMED))
    assert first_index is not None
    fitted = _reindex(data, first_index, layout.n_features)
    if dropped := data.train.X.nnz - fitted.train.X.nnz:
        known = f"{first_index} to {first_index + layout.n_features - 1:,}"
        note = f"Left out {dropped:,} values whose indices are outside the model's {known}."
        return replace(fitted, notes=(*fitted.notes, note))
    return fitted


def share_columns(train: Dataset, test: Dataset) -> tuple[Dataset, Dataset]:
    """Two LIBSVM files in which each index has the same column."""
    assert train.first_index is not None and test.first_index is not None
    first = min(train.first_index, test.first_index)
    end = max(train.first_index + train.train.X.shape[1], test.first_index + test.train.X.shape[1])
    return _reindex(train, first, end - first), _reindex(test, first, end - first)


def _words(line: str) -> list[str]:
    return line.partition("#")[0].split()


def _has_label(line: str) -> bool:
    return not re.match(r"\s*\d+:", line)


def _first_fault(path: Path, request: Request) -> str | None:
    """scikit-learn's parser does not say where it stopped."""
    for number, line in enumerate(text_lines(path, request.encoding), 1):
        words = _words(line)
        if fault := _fault(words if _has_label(line) else ["0", *words]):
            return f"Line {number:,} of this LIBSVM file {fault}."
    return None


def _fault(words: list[str]) -> str | None:
    if words and not _is_number(words[0]):
        several = " (several labels for one sample are not supported)" if "," in words[0] else ""
        return f"starts with {words[0][:40]!r}, which is not a number{several}"
    previous = -1
    for word in words[1:]:
        index, _, value = word.partition(":")
        if index == "qid":
            continue
        if not (index.isdecimal() and _is_number(value)):
            return f"has {word[:40]!r} where index:value belongs: it is truncated or damaged"
        if len(index) > 18 or int(index) > _LARGEST_INDEX:
            return f"has the index {index[:40]}; the limit is {_LARGEST_INDEX:,}"
        if int(index) <= previous:
            return f"has the index {index} after {previous}, but indices must rise"
        previous = int(index)
    return None


def _is_number(word: str) -> bool:
    try:
        float(word.encode())
    except ValueError:
        return False
    return True
