"""Turns a table's columns into a model's features, for tables in memory and streamed ones alike.

``Preparation`` is learnt from the training rows, and stored in the model's file.
"""

import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.memory import check_size
from hingemix._compute.rows import Floats, Indices, Matrix
from hingemix._compute.stored import StoredArray, rows_per_block
from hingemix._compute.threads import spans
from hingemix._scaling import apply_logs, apply_scaling, learn_scaling, undo_signed_log
from hingemix.io._data import Dataset, Layout, Split
from hingemix.io._data.pieces import is_streamed, map_pieces, take_rows
from hingemix.io._data.request import quoted
from hingemix.io._table.columns import repeated_identifiers
from hingemix.io._table.dates import Dates
from hingemix.io._table.spelling import spelling_note, usual_spellings
from hingemix.io._table.text import (
    MAX_CATEGORIES,
    Categories,
    Encoder,
    Words,
    count_values,
    learn_encoder,
)

#: What each rule of ``--scale`` divides.
SCALINGS = {
    "standard": "each feature by its deviation",
    "range": "each feature by its range",
    "max": "all features by the largest value",
}


@dataclass(frozen=True, eq=False)
class Preparation:
    """The features are the numeric columns, filled and then scaled, and then those of the text.

    Attributes
    ----------
    layout : Layout
        The columns that a file must supply.
    encoders : tuple of Categories, Dates and Words
        What gives the features of each of ``layout.text_names``.
    fills, offsets, divisors : ndarray of shape (layout.n_features,) or None
        What replaces NaN, what is then subtracted, and what the result is divided by.
    scale : str
        The name of the rule that gave the offsets and divisors.
    log_units : ndarray of shape (layout.n_features,) or None
        Between filling and scaling, x becomes sign(x) ln(1 + |x| / u) where this u is not zero.
    """

    layout: Layout
    encoders: tuple[Encoder, ...] = ()
    fills: Floats | None = None
    offsets: Floats | None = None
    divisors: Floats | None = None
    scale: str = "none"
    log_units: Floats | None = None

    @classmethod
    def learn(
        cls,
        data: Dataset,
        *,
        scale: str = "none",
        fill: bool = False,
        use_text: bool = False,
        is_automatic: bool = False,
        never_dates: Collection[str] = (),
        date_order: str | None = None,
    ) -> Self:
        """From the training split alone. By default the numeric columns pass as they are.

        If ``is_automatic``, rare categories are pooled and free text becomes words. A refusal has
        a line for each column at fault. A streamed split is read at most once.
        """
        X, y = data.train.X, data.train.y
        text: dict[str, Any] = data.train.text if use_text else {}
        layout = Layout(
            n_features=X.shape[1],
            feature_names=data.feature_names,
            text_names=tuple(text),
            target_name=data.target_name,
            text_target=y is not None and y.dtype.kind == "U",
            first_index=data.first_index,
            missing=data.missing,
        )
        scale, counts = scale if X.shape[1] else "none", {}
        if not is_streamed(data.train):
            counts = {name: count_values(cells) for name, cells in text.items()}
        elif fill:
            raise ValueError(
                "--fill-missing needs medians, which --stream cannot find in one pass."
            )
        elif scale != "none" or text:
            summaries = map_pieces(_ColumnSummary.of, Split(X, None, text), "Reading")
            summary = reduce(_ColumnSummary.merged, summaries)
            X, counts = summary.equivalent_rows(scale), summary.texts
        learn = partial(learn_encoder, is_automatic=is_automatic, date_order=date_order)
        encoders, causes = [], []
        for name, cells in text.items():
            try:
                encoders.append(
                    learn(name, counts[name], cells, may_be_dates=name not in never_dates)
                )
            except ValueError as error:
                causes.append(str(error))
        if causes:
            raise ValueError("\n".join(causes))
        fills = _medians(X) if fill else None
        return cls(layout, tuple(encoders), fills, *learn_scaling(_filled(X, fills), scale), scale)

    def learnt_again(self, rows: Split) -> Self:
        """The same steps, with all their numbers and values taken from other rows."""
        fills = None if self.fills is None else _medians(rows.X)
        X = apply_logs(_filled(rows.X, fills), self.log_units)
        offsets, divisors = learn_scaling(X, self.scale)
        encoders = tuple(one.learnt_again(name, rows.text[name]) for name, one in self.named())
        return replace(self, encoders=encoders, fills=fills, offsets=offsets, divisors=divisors)

    @classmethod
    def implied_by(cls, estimator: Any) -> Self:
        """For a model that was fitted in Python."""
        names = tuple(getattr(estimator, "feature_names_in_", ())) or None
        text_target = isinstance(getattr(estimator, "classes_", [0])[0], str)
        return cls(Layout(estimator.n_features_in_, names, text_target=text_target))

    def with_date_order(self, order: str | None) -> Self:
        """For rows whose dates are written in another order than those of the training rows."""
        if order is None:
            return self
        encoders = [replace(e, order=order) if isinstance(e, Dates) else e for e in self.encoders]
        return replace(self, encoders=tuple(encoders))

    def named(self, kind: Any = object) -> list[tuple[str, Any]]:
        """The text columns whose encoders are of this kind, each with its encoder."""
        pairs = zip(self.layout.text_names, self.encoders, strict=True)
        return [(name, encoder) for name, encoder in pairs if isinstance(encoder, kind)]

    @property
    def categories(self) -> tuple[tuple[str, ...], ...]:
        """For each text column, the values that have a 0/1 feature of their own."""
        return tuple(one.values if isinstance(one, Categories) else () for one in self.encoders)

    @property
    def changes_values(self) -> bool:
        steps = self.fills, self.log_units, self.divisors
        return bool(self.encoders) or any(step is not None for step in steps)

    @property
    def is_identity(self) -> bool:
        """Whether there are neither columns to match nor values to change."""
        return not (self.column_names or self.changes_values)

    @property
    def column_names(self) -> list[str]:
        return [*(self.layout.feature_names or ()), *self.layout.text_names]

    @property
    def feature_names(self) -> list[str]:
        """The names of the model's features; none, unless it was fitted to a table."""
        made = [feature for name, one in self.named() for feature in one.feature_names(name)]
        return [*(self.layout.feature_names or ()), *made]

    @property
    def width(self) -> int:
        return self.layout.n_features + sum(encoder.width for encoder in self.encoders)

    @property
    def feature_columns(self) -> Indices:
        """For each feature, the position in ``column_names`` of the column that it comes from."""
        widths = [1] * self.layout.n_features + [encoder.width for encoder in self.encoders]
        return np.repeat(np.arange(len(widths)), widths)

    def notes(self, rows: Split) -> Iterator[str]:
        """What becomes of the text of the training rows, a sentence for each kind."""
        if names := quoted(name for name, _ in self.named(Categories)):
            yield f"These columns hold text: {names}. Each value becomes a 0/1 feature."
        for name, categories in self.named(Categories):
            if not (categories.is_exact or is_streamed(rows)):
                usual = usual_spellings(count_values(rows.text[name]))
                yield from filter(None, [spelling_note(name, usual)])
        if pooled := [f"{len(c.rare):,} in {n!r}" for n, c in self.named(Categories) if c.rare]:
            yield f"A column's rare values share one feature: {', '.join(pooled)}."
        for name, dates in self.named(Dates):
            order = f" in the order {dates.order}" if dates.order else ""
            if dates.are_times_alone:
                yield f"Column {name!r} holds times. They become a trend, and the time of day."
                continue
            features = f"a trend, and the time of {' and '.join(dates.cycles)}"
            yield f"Column {name!r} holds dates{order}. They become {features}."
        if not is_streamed(rows) and (names := quoted(repeated_identifiers(rows, self.layout))):
            yield (
                f"These columns look like identifiers that repeat: {names}. The scores "
                "hold only for values that the model has seen. If new rows will have other "
                "values, leave these columns out."
            )
        for name, words in self.named(Words):
            yield f"Column {name!r} holds free text. Its {words.width:,} words become TF-IDF."

    def apply(self, split: Split, *, warn: bool = True) -> Matrix:
        """The model's features. Those of a streamed split are made as each block is read."""
        if is_streamed(split):
            return self._apply_lazily(split)
        X = apply_logs(_filled(split.X, self.fills), self.log_units)
        if self.divisors is not None:
            X = apply_scaling(X, self.offsets, self.divisors)
        if not self.encoders:
            return X
        n_dense = self.width - sum(words.width for _, words in self.named(Words))
        check_size(16 * X.shape[0] * n_dense, f"The text columns make {n_dense:,} features")
        blocks = [X.toarray() if sparse.issparse(X) else X]
        for name, encoder in self.named():
            features, unknown = encoder.encode(name, split.text[name])
            blocks.append(features)
            if unknown and warn:
                warnings.warn(_unknown_values(name, encoder, unknown), stacklevel=2)
        if not any(map(sparse.issparse, blocks)):
            return np.hstack(blocks)
        return sparse.hstack([sparse.csr_matrix(block) for block in blocks], "csr", np.float64)

    def in_data_units(self, features: Floats) -> Floats:
        """The numeric columns that would give these rows of features."""
        X = np.array(features, np.float64)[:, : self.layout.n_features]
        X *= 1 if self.divisors is None else self.divisors
        X += 0 if self.offsets is None else self.offsets
        if (units := self.log_units) is not None:
            X[:, units > 0] = undo_signed_log(X[:, units > 0], units[units > 0])
        return X

    def _apply_lazily(self, split: Split) -> StoredArray:
        used = Split(split.X, None, {name: split.text[name] for name in self.layout.text_names})
        read = partial(self._apply_to_rows, used)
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

    def _apply_to_rows(self, split: Split, rows: slice) -> NDArray:
        return self.apply(take_rows(split, rows))


def _unknown_values(name: str, encoder: Encoder, values: list[str]) -> str:
    what = "are not dates" if isinstance(encoder, Dates) else "the training data lacked"
    fate = "rare" if getattr(encoder, "rare", ()) else "missing"
    shown = quoted(value[:40] for value in values)
    return f"Column {name!r} has values that {what}, which count as {fate}: {shown}."


class _ColumnSummary(NamedTuple):
    """Statistics of each numeric column, without its missing cells; and the texts' counts."""

    counts: NDArray
    means: Floats
    #: The sums of squared deviations from the means.
    squares: Floats
    extremes: Floats
    texts: dict[str, Counter[str]]

    @classmethod
    def of(cls, piece: Split) -> "_ColumnSummary":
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
            {name: _bounded(count_values(cells)) for name, cells in piece.text.items()},
        )

    def merged(self, other: "_ColumnSummary") -> "_ColumnSummary":
        counts, shifts = self.counts + other.counts, other.means - self.means
        share, extremes = other.counts / np.maximum(counts, 1), [*self.extremes, *other.extremes]
        return _ColumnSummary(
            counts,
            self.means + share * shifts,
            self.squares + other.squares + self.counts * share * shifts**2,
            np.array([np.fmin.reduce(extremes), np.fmax.reduce(extremes)]),
            {name: _bounded(own + other.texts[name]) for name, own in self.texts.items()},
        )

    def equivalent_rows(self, scale: str) -> Floats:
        """Two rows from which this rule learns the same scaling as from all rows."""
        if scale != "standard":
            return self.extremes
        deviations = np.sqrt(self.squares / np.maximum(self.counts, 1))
        return self.means + np.outer([-1, 1], deviations * (self.extremes[0] < self.extremes[1]))


def _bounded(counts: Counter[str]) -> Counter[str]:
    """Of too many texts, enough to refuse them; and of dates in ISO's form, the first and last."""
    if len(counts) <= 4 * MAX_CATEGORIES:
        return counts
    values, half = sorted(counts), 2 * MAX_CATEGORIES
    return Counter({value: counts[value] for value in values[:half] + values[-half:]})


def _medians(X: Matrix) -> Floats:
    """Zero for a column that has no value."""
    if not sparse.issparse(X):
        columns = (column[~np.isnan(column)] for column in X.T)
        return np.array([np.median(seen) if len(seen) else 0.0 for seen in columns], np.float64)
    from sklearn.impute import SimpleImputer

    imputer = SimpleImputer(strategy="median", keep_empty_features=True).fit(X)
    return imputer.statistics_.astype(np.float64)


def _filled(X: Matrix, fills: Floats | None) -> Matrix:
    if fills is None or X.dtype.kind != "f":
        return X
    if not sparse.issparse(X):
        return np.where(np.isnan(X), fills.astype(X.dtype), X)
    X = X.copy()
    gaps = np.isnan(X.data)
    X.data[gaps] = fills[X.indices[gaps]]
    return X
