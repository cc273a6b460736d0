"""``hingemix cluster --stream``: all rows are fitted and labelled, and a sample is drawn."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.stored import StoredArray
from hingemix.cli._answers import csv_pieces
from hingemix.cli._cluster_results import label_columns
from hingemix.cli._fit_rows import on_workers
from hingemix.cli._output import print_notes
from hingemix.io import Dataset, Split, map_pieces, take_rows
from hingemix.mixture import Clustering

_SAMPLE_ROWS = 50_000
_SAMPLE_VALUES = 2_000_000
# Runs of neighbours still show that a column is a counter.
_RUN = 16


def sample_rows(split: Split) -> Split:
    """Short runs of rows from all over the file."""
    n_rows, width = split.X.shape
    size = min(_SAMPLE_ROWS, max(1000, _SAMPLE_VALUES // max(1, width)))
    parts = list(map_pieces(partial(_runs, min(1, size / n_rows)), split, "Sampling"))
    return Split(
        np.concatenate([part.X for part in parts]),
        None if split.y is None else np.concatenate([np.asarray(part.y) for part in parts]),
        {name: np.concatenate([part.text[name] for part in parts]) for name in split.text},
    )


def _runs(share: float, piece: Split) -> Split:
    n_rows = len(piece.X)
    # In a very long file, a piece has less than one run to give.
    length = min(_RUN, int(np.ceil(share * n_rows)))
    kept: Any = np.flatnonzero(np.arange(n_rows) % round(length / share) < length)
    return take_rows(piece, kept)


def sample_notes(n_sampled: int, n_rows: int) -> list[str]:
    note = (
        f"All {n_rows:,} rows were fitted and labelled. The choice of columns, the figures, the "
        f"uncertainty, the agreements and any count of missing cells rest on {n_sampled:,} of them."
    )
    return [note] if n_sampled < n_rows else []


def to_search(X: StoredArray, n_models: int) -> Any:
    if n_models > 1 and len(X.spans) > 1:
        print_notes(["Each model takes its own passes; --components and --family narrow them."])
    return on_workers(X)


def only_columns(data: Dataset, names: tuple[str, ...] | None) -> StoredArray:
    X, found = data.train.X, data.feature_names
    if names is None or found is None or names == found:
        return X
    position = {name: j for j, name in enumerate(found)}
    read = partial(_select, X, [position[name] for name in names])
    return replace(X, read=read, shape=(len(X), len(names)))


def _select(X: StoredArray, columns: list[int], rows: slice) -> NDArray:
    return X[rows].take(columns, axis=1)


def count_members(model: Any, X: StoredArray) -> NDArray:
    return reduce(np.add, map_pieces(partial(_count, model), Split(X), "Counting"))


def _count(model: Any, piece: Split) -> NDArray:
    return np.bincount(model.predict(piece.X), minlength=model.n_components)


def labels_csv(found: Clustering, X: StoredArray) -> Iterator[str]:
    pieces = map_pieces(partial(_label, found.model), Split(X), "Labelling")
    return csv_pieces(label_columns(replace(found, **piece)) for piece in pieces)


def _label(model: Any, piece: Split) -> dict[str, Any]:
    shares = model.predict_proba(piece.X).astype(np.float64, copy=False)
    return {"labels": model.predict(piece.X), "responsibilities": shares}
