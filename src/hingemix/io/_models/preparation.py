"""The way from a data file's columns to a model's features, learnt once and stored with it."""

import warnings
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.memory import check_size
from hingemix._compute.rows import Floats, Matrix
from hingemix._scaling import apply_scaling, learn_scaling
from hingemix.io._data import Dataset, Layout, Split
from hingemix.io._data.request import quoted
from hingemix.io._models.state import FLOAT64, State

MAX_CATEGORIES = 1000
# Beyond this many, text that seldom repeats is taken for names or identifiers.
_FEW_CATEGORIES = 30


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
        """From the training split alone. By default the numeric columns pass as they are."""
        X, y, text = data.train.X, data.train.y, data.train.text if use_text else {}
        layout = Layout(
            n_features=X.shape[1],
            feature_names=data.feature_names,
            text_names=tuple(text),
            target_name=data.target_name,
            text_target=y is not None and y.dtype.kind == "U",
            first_index=data.first_index,
        )
        categories = tuple(
            list_categories(name, set(each), len(each)) for name, each in text.items()
        )
        scale = scale if X.shape[1] else "none"
        fills = _medians(X) if fill else None
        return cls(layout, categories, fills, *learn_scaling(_filled(X, fills), scale), scale)

    @classmethod
    def implied_by(cls, estimator: Any) -> Self:
        """For a model that was fitted in Python."""
        names = tuple(getattr(estimator, "feature_names_in_", ())) or None
        text_target = isinstance(getattr(estimator, "classes_", [0])[0], str)
        return cls(Layout(estimator.n_features_in_, names, text_target=text_target))

    @property
    def is_idle(self) -> bool:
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
        """The model's features. With nothing to do, they are ``split.X`` itself."""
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


def list_categories(name: str, cells: set, n_rows: int) -> tuple[str, ...]:
    values = sorted(cells - {None})
    if len(values) > min(MAX_CATEGORIES, max(_FEW_CATEGORIES, n_rows // 2)):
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
