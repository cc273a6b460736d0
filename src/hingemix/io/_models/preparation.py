"""Turns a table's columns into a model's features, for tables in memory and streamed ones alike.

``Preparation`` is learnt from the training rows and stored in the model's file. ``PreparedModel``
applies it before each of an estimator's methods.
"""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import partial, reduce
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import get_tags
from sklearn.utils.validation import check_array

from hingemix._compute.memory import check_size
from hingemix._compute.rows import Floats, Matrix
from hingemix._compute.stored import StoredArray, rows_per_block
from hingemix._compute.threads import spans
from hingemix._scaling import apply_scaling, learn_scaling
from hingemix.io._data import Dataset, Layout, Split
from hingemix.io._data.pieces import is_streamed, map_pieces, take_rows
from hingemix.io._data.request import quoted
from hingemix.io._models.state import FLOAT64, State

_MAX_CATEGORIES = 1000
# Beyond this many, text that seldom repeats is taken for names or identifiers.
_FEW_CATEGORIES = 30
_METHODS_ON_ROWS = {
    *("predict", "decision_function", "predict_proba", "predict_log_proba"),
    *("score", "score_samples", "aic", "bic", "icl"),
}


@dataclass(frozen=True, eq=False)
class Preparation:
    """The features are the numeric columns, filled and then scaled, followed by the indicators.

    Attributes
    ----------
    layout : Layout
        The columns that a file must supply.
    categories : tuple of tuple of str
        For each of ``layout.text_names``, the values that have a 0/1 feature.
    fills, offsets, divisors : ndarray of shape (layout.n_features,) or None
        What replaces NaN, what is then subtracted, and what the result is divided by.
    scale : str
        The name of the rule that gave the offsets and divisors.
    """

    layout: Layout
    categories: tuple[tuple[str, ...], ...] = ()
    fills: Floats | None = None
    offsets: Floats | None = None
    divisors: Floats | None = None
    scale: str = "none"

    @classmethod
    def learn(
        cls, data: Dataset, *, scale: str = "none", fill: bool = False, use_text: bool = False
    ) -> Self:
        """From the training split alone. By default the numeric columns pass as they are.

        A streamed split is read at most once.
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
        )
        scale = scale if X.shape[1] else "none"
        if is_streamed(data.train):
            if fill:
                raise ValueError(
                    "--fill-missing needs medians, which --stream cannot find in one pass."
                )
            if scale != "none" or text:
                summary = _summarise(Split(X, None, text))
                X, text = summary.equivalent_rows(scale), summary.categories
        n_rows = data.train.X.shape[0]
        categories = tuple(_list_categories(name, each, n_rows) for name, each in text.items())
        fills = _medians(X) if fill else None
        return cls(layout, categories, fills, *learn_scaling(_filled(X, fills), scale), scale)

    @classmethod
    def implied_by(cls, estimator: Any) -> Self:
        """For a model that was fitted in Python."""
        names = tuple(getattr(estimator, "feature_names_in_", ())) or None
        text_target = isinstance(getattr(estimator, "classes_", [0])[0], str)
        return cls(Layout(estimator.n_features_in_, names, text_target=text_target))

    @property
    def is_identity(self) -> bool:
        """Whether there are neither columns to match nor values to change."""
        return not self.column_names and self.fills is None and self.divisors is None

    @property
    def column_names(self) -> list[str]:
        return [*(self.layout.feature_names or ()), *self.layout.text_names]

    @property
    def feature_names(self) -> list[str]:
        """The names of the model's features; none, unless it was fitted to a table."""
        pairs = zip(self.layout.text_names, self.categories, strict=True)
        indicators = [f"{name}={value}" for name, values in pairs for value in values]
        return [*(self.layout.feature_names or ()), *indicators]

    def apply(self, split: Split) -> Matrix:
        """The model's features. Those of a streamed split are made as each block is read."""
        if is_streamed(split):
            return self._apply_lazily(split)
        X = _filled(split.X, self.fills)
        if self.divisors is not None:
            X = apply_scaling(X, self.offsets, self.divisors)
        if not self.categories:
            return X
        width = X.shape[1] + sum(map(len, self.categories))
        check_size(16 * X.shape[0] * width, f"The text columns make {width:,} features")
        pairs = zip(self.layout.text_names, self.categories, strict=True)
        indicators = [_indicators(name, split.text[name], known) for name, known in pairs]
        return np.hstack([X.toarray() if sparse.issparse(X) else X, *indicators])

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

    def stored(self) -> dict[str, Any]:
        rest = {name: value for name, value in vars(self).items() if name != "layout"}
        return asdict(self.layout) | rest

    @classmethod
    def restored(cls, state: State, n_model_features: int) -> Self:
        """From what ``stored`` gave, checked as a model's attributes are."""
        d = state.integer("n_features")
        layout = Layout(
            d,
            None if state.is_none("feature_names") else state.items("feature_names", str, d),
            state.items("text_names", str),
            state.instance("target_name", str | None),
            state.flag("text_target"),
            None if state.is_none("first_index") else state.integer("first_index", 0, 1),
        )
        categories = state.items("categories", tuple, len(layout.text_names))
        values = [value for known in categories for value in known]
        state.require(all(isinstance(v, str) for v in values), "categories", "is not text")
        state.require(d + len(values) == n_model_features, "n_features", "does not suit the model")
        least = {"fills": -np.inf, "offsets": -np.inf, "divisors": np.nextafter(0, 1)}
        vectors = {
            name: None if state.is_none(name) else state.array(name, FLOAT64, [d], low=low)
            for name, low in least.items()
        }
        found = cls(layout, categories, scale=state.instance("scale", str), **vectors)
        names = found.column_names
        state.require(len(set(names)) == len(names), "feature_names", "has a name twice")
        state.require(len(names) in (0, d + len(categories)), "feature_names", "is missing")
        return found


@dataclass(frozen=True, eq=False, repr=False)
class PreparedModel:
    r"""Predicts from raw rows, as ``hingemix predict`` does.

    It has the estimator's methods for predicting and scoring. They take a data frame, a
    dictionary of columns or a split from ``read_data``, matched by name; or, if no column is text,
    an array with the columns in the training order. It also has the estimator's fitted
    attributes, which describe the features that ``transform`` gives.

    `load` returns one for a model that ``hingemix fit`` or ``hingemix cluster`` fitted to a table
    or to scaled features.

    Attributes
    ----------
    estimator : estimator
        The fitted estimator itself.
    preparation : Preparation
        The columns that the model needs, and how they are filled, scaled and encoded.

    Examples
    --------
    >>> import contextlib, io, pathlib, tempfile
    >>> from hingemix import load
    >>> from hingemix.cli import main
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     table, file = pathlib.Path(folder, "trees.csv"), f"{folder}/trees.hmx"
    ...     _ = table.write_text("height,soil,label\n1,clay,ash\n2,clay,ash\n9,sand,oak\n")
    ...     with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
    ...         main(["fit", str(table), "--scale", "range", "--C", "10", "--out", file])
    ...     model = load(file)
    >>> rows = {"soil": ["sand"], "height": [7]}
    >>> model.transform(rows).tolist(), model.predict(rows).tolist()
    ([[0.5, 0.0, 1.0]], ['oak'])
    """

    estimator: Any
    preparation: Preparation

    def transform(self, X: Any) -> Matrix:
        """Fill, scale and encode raw rows.

        Parameters
        ----------
        X : data frame, dict of columns, Split or array-like of shape (n_samples, n_columns)
            Named columns are matched by name. An array must be in the training order.

        Returns
        -------
        ndarray or CSR matrix of shape (n_samples, n_features)
            The features that ``estimator`` takes: the numeric columns, and then a 0/1 feature
            for each category of each text column.
        """
        layout = self.preparation.layout
        if isinstance(X, Dataset):
            raise ValueError("Pass one split of the data, such as data.train or data.test.")
        if isinstance(X, Split) and X._names is not None and layout.feature_names is not None:
            if X._names != tuple(layout.feature_names):
                if is_streamed(X):
                    raise ValueError(
                        "Streamed rows must have the model's numeric columns, in order: "
                        f"{quoted(layout.feature_names)}. Choose them with features=."
                    )
                X = self._by_name(dict(zip(X._names, X.X.T, strict=True)) | X.text)
        elif self.preparation.column_names and (isinstance(X, Mapping) or hasattr(X, "columns")):
            X = self._by_name(X)
        elif not isinstance(X, Split):
            if layout.text_names:
                raise ValueError(
                    f"This model uses the text columns {quoted(layout.text_names)}, so pass a "
                    "data frame or a dictionary of columns."
                )
            dtypes = [np.float64, np.float32, np.uint8]
            X = Split(check_array(X, accept_sparse="csr", dtype=dtypes, ensure_all_finite=False))
        _require_columns(layout.text_names, X.text)
        if X.X.shape[1] != layout.n_features:
            raise ValueError(
                f"X has {X.X.shape[1]:,} numeric features, but the model has {layout.n_features:,}."
            )
        features = self.preparation.apply(X)
        if sparse.issparse(features) and not get_tags(self.estimator).input_tags.sparse:
            check_size(8 * math.prod(features.shape), "This model needs the rows in dense form")
            return features.toarray()
        return features

    def call(self, method: str, features: Matrix, *arguments: Any, **keywords: Any) -> Any:
        """One of the estimator's methods, on what ``transform`` gave."""
        with warnings.catch_warnings():
            # The columns have been matched already.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            return getattr(self.estimator, method)(features, *arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS_ON_ROWS and hasattr(self.estimator, name):
            return partial(self._call_on_raw_rows, name)
        if name.endswith("_") and not name.startswith("_"):
            return getattr(self.estimator, name)
        raise AttributeError(f"This model has no {name!r}. The estimator itself is .estimator.")

    def __repr__(self) -> str:
        return f"PreparedModel({self.estimator!r})"

    def _call_on_raw_rows(self, method: str, X: Any, *arguments: Any, **keywords: Any) -> Any:
        return self.call(method, self.transform(X), *arguments, **keywords)

    def _by_name(self, table: Any) -> Split:
        layout = self.preparation.layout
        _require_columns(self.preparation.column_names, getattr(table, "columns", table))
        text = {name: _as_text(table[name]) for name in layout.text_names}
        numbers = [_as_numbers(name, table[name]) for name in layout.feature_names or ()]
        lengths = {len(column) for column in (*numbers, *text.values())}
        if len(lengths) > 1:
            raise ValueError("The columns have different lengths.")
        return Split(np.stack(numbers, 1) if numbers else np.empty((lengths.pop(), 0)), None, text)


class _ColumnSummary(NamedTuple):
    """Statistics of each numeric column, without its missing cells; and the categories."""

    counts: NDArray
    means: Floats
    #: The sums of squared deviations from the means.
    squares: Floats
    extremes: Floats
    categories: dict[str, tuple[str, ...]]

    @classmethod
    def of(cls, n_rows: int, piece: Split) -> "_ColumnSummary":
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
            {name: _list_categories(name, each, n_rows) for name, each in piece.text.items()},
        )

    def merged(self, other: "_ColumnSummary", n_rows: int) -> "_ColumnSummary":
        counts, shifts = self.counts + other.counts, other.means - self.means
        share, extremes = other.counts / np.maximum(counts, 1), [*self.extremes, *other.extremes]
        return _ColumnSummary(
            counts,
            self.means + share * shifts,
            self.squares + other.squares + self.counts * share * shifts**2,
            np.array([np.fmin.reduce(extremes), np.fmax.reduce(extremes)]),
            {
                name: _list_categories(name, {*values, *other.categories[name]}, n_rows)
                for name, values in self.categories.items()
            },
        )

    def equivalent_rows(self, scale: str) -> Floats:
        """Two rows from which this rule learns the same scaling as from all rows."""
        if scale != "standard":
            return self.extremes
        deviations = np.sqrt(self.squares / np.maximum(self.counts, 1))
        return self.means + np.outer([-1, 1], deviations * (self.extremes[0] < self.extremes[1]))


def _list_categories(name: str, cells: Iterable, n_rows: int) -> tuple[str, ...]:
    values = sorted(set(cells) - {None})
    if len(values) > min(_MAX_CATEGORIES, max(_FEW_CATEGORIES, n_rows // 2)):
        raise ValueError(
            f"Column {name!r} has {len(values):,} different texts in {n_rows:,} rows, such "
            f"as {values[0][:40]!r}: too many for categories. Leave it out with --ignore."
        )
    return tuple(values)


def _indicators(name: str, column: NDArray, known: tuple[str, ...]) -> NDArray:
    """A missing or unknown value has no indicator set."""
    cells, positions = column.tolist(), {value: k for k, value in enumerate(known)}
    if unknown := set(cells) - positions.keys() - {None}:
        warnings.warn(
            f"Column {name!r} has values that the training data lacked, which count as missing: "
            f"{quoted(sorted(unknown))}.",
            stacklevel=2,
        )
    codes = np.array([positions.get(cell, -1) for cell in cells])
    return (codes[:, None] == np.arange(len(known))).astype(np.uint8)


def _medians(X: Matrix) -> Floats:
    from sklearn.impute import SimpleImputer

    if not X.shape[1]:
        return np.empty(0)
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


def _require_columns(wanted: Any, found: Any) -> None:
    present = set(found)
    if lacking := [name for name in wanted if name not in present]:
        raise ValueError(f"These columns are needed but missing: {quoted(lacking)}.")


def _as_numbers(name: str, column: Any) -> NDArray:
    try:
        return np.asarray(column, np.float64).reshape(len(column))
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {name!r} must be one column of numbers ({error}).") from None


def _as_text(column: Any) -> NDArray:
    """The cells as a file would spell them, since pandas reads codes such as 12 as 12.0."""

    def spell(cell: Any) -> str | None:
        if isinstance(cell, str):
            return cell
        if isinstance(cell, Real) and not isinstance(cell, bool) and float(cell).is_integer():
            return str(int(float(cell)))
        return None if str(cell) in ("None", "nan", "<NA>", "NaT") else str(cell)

    return np.array([spell(cell) for cell in column], dtype=object)


def _summarise(split: Split) -> _ColumnSummary:
    n_rows = len(split.X)
    summaries = map_pieces(partial(_ColumnSummary.of, n_rows), split, "Reading")
    return reduce(partial(_ColumnSummary.merged, n_rows=n_rows), summaries)
