"""Prepares a streamed file for a fit: learns its scaling and categories, to apply lazily."""

from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Floats
from hingemix._compute.stored import StoredArray, rows_per_block
from hingemix._compute.threads import spans
from hingemix._scaling import learn_scaling
from hingemix.cli._pieces import over_pieces, take
from hingemix.io import Dataset, Preparation, Split, list_categories


class _Summary(NamedTuple):
    """Of each numeric column, without its gaps; and each text column's values."""

    counts: NDArray
    means: Floats
    squares: Floats
    extremes: Floats
    categories: dict[str, tuple[str, ...]]

    @classmethod
    def of(cls, n_rows: int, piece: Split) -> "_Summary":
        X = piece.X.astype(np.float64)
        if np.isinf(X).any():
            raise ValueError("There is an infinite value.")
        seen = ~np.isnan(X)
        means = X.sum(axis=0, where=seen) / np.maximum(seen.sum(axis=0), 1)
        return cls(
            seen.sum(axis=0),
            means,
            np.square(X - means).sum(axis=0, where=seen),
            np.array([np.fmin.reduce(X), np.fmax.reduce(X)]),
            {name: list_categories(name, set(each), n_rows) for name, each in piece.text.items()},
        )

    def merged(self, other: "_Summary", n_rows: int) -> "_Summary":
        counts, gaps = self.counts + other.counts, other.means - self.means
        share, extremes = other.counts / np.maximum(counts, 1), [*self.extremes, *other.extremes]
        return _Summary(
            counts,
            self.means + share * gaps,
            self.squares + other.squares + self.counts * share * gaps**2,
            np.array([np.fmin.reduce(extremes), np.fmax.reduce(extremes)]),
            {
                name: list_categories(name, {*values, *other.categories[name]}, n_rows)
                for name, values in self.categories.items()
            },
        )

    def stand_ins(self, scale: str) -> Floats:
        """Two rows that have the statistics which this rule of scaling reads."""
        if scale != "standard":
            return self.extremes
        deviations = np.sqrt(self.squares / np.maximum(self.counts, 1))
        return self.means + np.outer([-1, 1], deviations * (self.extremes[0] < self.extremes[1]))


def learn_in_blocks(data: Dataset, *, scale: str, fill: bool, use_text: bool) -> Preparation:
    """As ``Preparation.learn``, in at most one pass."""
    if fill:
        raise ValueError("--fill-missing needs medians, which --stream cannot find in one pass.")
    plain, rows = Preparation.learn(data), Split(data.train.X, None, data.train.text)
    if not use_text:
        rows = Split(rows.X)
    if scale == "none" and not rows.text:
        return plain
    n_rows = len(rows.X)
    summaries = over_pieces(partial(_Summary.of, n_rows), rows, "Reading")
    summary = reduce(partial(_Summary.merged, n_rows=n_rows), summaries)
    return Preparation(
        replace(plain.layout, text_names=tuple(rows.text)),
        tuple(summary.categories.values()),
        None,
        *learn_scaling(summary.stand_ins(scale), scale),
        scale,
    )


def lazy_features(preparation: Preparation, split: Split) -> StoredArray:
    """The model's features, made from each block as it is read."""
    rows = Split(split.X, None, {name: split.text[name] for name in preparation.layout.text_names})
    read = partial(_features, preparation, rows)
    first = read(slice(0, 1))
    shape = len(split.X), first.shape[1]
    # Indicators can make a row far longer than it is in the file.
    length = 2 * rows_per_block(shape, first.itemsize)
    runs = [
        slice(block.start + run.start, block.start + run.stop)
        for block in split.X.spans
        for run in spans(block.stop - block.start, length)
    ]
    return StoredArray(read, shape, first.dtype, runs)


def _features(preparation: Preparation, split: Split, rows: slice) -> NDArray:
    return preparation.apply(take(split, rows))
