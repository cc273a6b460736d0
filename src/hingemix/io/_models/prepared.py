"""A fitted estimator behind the preparation of its features."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import get_tags
from sklearn.utils.validation import check_array

from hingemix._compute.memory import check_size
from hingemix._compute.rows import Matrix
from hingemix.io._data import Dataset, Split
from hingemix.io._data.request import quoted
from hingemix.io._models.preparation import Preparation

_METHODS_ON_ROWS = {
    *("predict", "decision_function", "predict_proba", "predict_log_proba"),
    *("score", "score_samples", "aic", "bic", "icl"),
}


@dataclass(frozen=True, eq=False, repr=False)
class PreparedModel:
    """Predicts from raw rows, as ``hingemix predict`` does.

    It has the estimator's methods for predicting and scoring. They take a data frame, a
    dictionary of columns or a split from ``read_data``, matched by name; or, if no column is text,
    an array with the columns in the training order. It also has the estimator's fitted
    attributes, which describe the features that ``transform`` gives.
    """

    estimator: Any
    preparation: Preparation

    def transform(self, X: Any) -> Matrix:
        """The features that ``estimator`` takes."""
        layout = self.preparation.layout
        if isinstance(X, Dataset):
            raise ValueError("Pass one split of the data, such as data.train or data.test.")
        if isinstance(X, Split) and X._names is not None and layout.feature_names is not None:
            if X._names != tuple(layout.feature_names):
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
