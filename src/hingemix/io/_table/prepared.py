"""A fitted estimator, with all that lies between a table's raw rows and its answers."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import get_tags
from sklearn.utils.validation import check_array

from hingemix._compute.memory import check_size
from hingemix._compute.rows import Floats, Matrix
from hingemix.io._data import Dataset, Split
from hingemix.io._data.pieces import is_streamed
from hingemix.io._data.request import quoted
from hingemix.io._table.calibration import Calibration, interval_ends, most_likely
from hingemix.io._table.columns import as_split, named_columns
from hingemix.io._table.preparation import Preparation

_PROBABILITIES = ("predict_proba", "predict_log_proba")
_METHODS_ON_ROWS = {
    *("predict", "decision_function", *_PROBABILITIES),
    *("score", "score_samples", "aic", "bic", "icl"),
}


@dataclass(frozen=True, eq=False)
class PreparedModel:
    """What a `TableModel` has learnt. It has the estimator's methods, on raw rows.

    It also has the estimator's fitted attributes, which describe the prepared features and targets.
    """

    estimator: Any
    preparation: Preparation
    #: The estimator was fitted to (y − offset) / unit, for this offset and unit.
    target_scaling: tuple[float, float] | None = None
    calibration: Calibration | None = None
    #: A regressor's held-out targets less its predictions, in rising order.
    residuals: Floats | None = None
    #: Each choice that was made in fitting, as a sentence.
    notes: tuple[str, ...] = ()

    def transform(self, X: Any) -> Matrix:
        """The estimator's features, from a data frame, a dictionary, a split or an array."""
        return self.features(self._as_split(X))

    def features(self, rows: Split, *, warn: bool = True) -> Matrix:
        """``transform`` for rows whose columns have been matched."""
        features = self.preparation.apply(rows, warn=warn)
        if sparse.issparse(features) and not get_tags(self.estimator).input_tags.sparse:
            check_size(8 * math.prod(features.shape), "This model needs the rows in dense form")
            return features.toarray()
        return features

    def _as_split(self, X: Any) -> Split:
        layout = self.preparation.layout
        if isinstance(X, Dataset):
            raise ValueError("Pass one split of the data, such as data.train or data.test.")
        if not isinstance(X, Split):
            if self.preparation.column_names and (columns := named_columns(X)) is not None:
                return as_split(columns, layout)
            if layout.text_names:
                raise ValueError(
                    f"This model uses the text columns {quoted(layout.text_names)}, so pass a "
                    "data frame or a dictionary of columns."
                )
            X = Split(check_numbers(X))
        elif X._names is not None and layout.feature_names is not None:
            is_same = X._names == tuple(layout.feature_names)
            if not (is_streamed(X) or (is_same and X.text.keys() >= set(layout.text_names))):
                return as_split(dict(zip(X._names, X.X.T, strict=True)) | X.text, layout)
            if not is_same:
                raise ValueError(
                    "Streamed rows must have the model's numeric columns, in order: "
                    f"{quoted(layout.feature_names)}. Choose them with features=."
                )
        if lacking := [name for name in layout.text_names if name not in X.text]:
            raise ValueError(f"These columns are needed but missing: {quoted(lacking)}.")
        if X.X.shape[1] != layout.n_features:
            raise ValueError(
                f"X has {X.X.shape[1]:,} numeric features, but the model has {layout.n_features:,}."
            )
        return X

    def has(self, method: str) -> bool:
        is_calibrated = method in _PROBABILITIES and self.calibration is not None
        return is_calibrated or hasattr(self.estimator, method)

    def call(self, method: str, features: Matrix, *arguments: Any, **keywords: Any) -> Any:
        """A method on what ``transform`` gave. Its answers are in the targets' own units."""
        calibration = self.calibration
        moves_boundary = calibration is not None and calibration.moves_boundary
        if method == "score" and (moves_boundary or self.target_scaling):
            return self._score(features, *arguments, **keywords)
        if calibration is not None and method in _PROBABILITIES:
            found = calibration.probabilities(self._ask("decision_function", features))
            with np.errstate(divide="ignore"):
                return found if method == "predict_proba" else np.log(found)
        if (
            calibration is not None
            and moves_boundary
            and method in ("predict", "decision_function")
        ):
            found = calibration.moved(self._ask("decision_function", features))
            return self.estimator.classes_[most_likely(found)] if method == "predict" else found
        found = self._ask(method, features, *arguments, **keywords)
        if method == "predict" and self.target_scaling:
            return self.target_scaling[0] + self.target_scaling[1] * found
        return found

    def _ask(self, method: str, features: Matrix, *arguments: Any, **keywords: Any) -> Any:
        if not hasattr(self.estimator, "feature_names_in_"):
            return getattr(self.estimator, method)(features, *arguments, **keywords)
        with warnings.catch_warnings():
            # The columns have been matched already.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            return getattr(self.estimator, method)(features, *arguments, **keywords)

    def _score(self, features: Matrix, y: Any, sample_weight: Any = None) -> float:
        metric = r2_score if self.target_scaling else accuracy_score
        return float(metric(y, self.call("predict", features), sample_weight=sample_weight))

    @property
    def output_map(self) -> tuple[Any, Any]:
        """What is added to the estimator's decisions or predictions, and their factor."""
        if self.calibration is not None:
            return self.calibration.output_map
        return self.target_scaling or (0.0, 1.0)

    def interval_ends(self, coverage: float) -> tuple[float, float]:
        """What to add to a prediction for its lower and upper end."""
        if self.residuals is None:
            raise ValueError(
                "Intervals need a regressor that has stored its held-out errors. Fit it with "
                "--auto (TableModel(..., calibrate=True) in Python)."
            )
        return interval_ends(self.residuals, coverage)

    def _explain(self, X: Any, background: Any = None) -> Any:
        """For `explain`: the features of one column are one player."""
        from hingemix.svm import explain_groups

        names, (shift, factor) = self.preparation.column_names, self.output_map
        found = explain_groups(
            self.estimator,
            self.transform(X),
            None if background is None else self.transform(background),
            *((self.preparation.feature_columns, names) if names else ()),
        )
        if found.output_names and isinstance(found.output_names[0], tuple):
            # A calibration moves the classes' scores, and leaves the pairs' decisions.
            return found
        base_values = shift + factor * found.base_values
        return replace(found, values=factor * found.values, base_values=base_values)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS_ON_ROWS and self.has(name):
            return partial(self._call_on_raw_rows, name)
        if name.endswith("_") and not name.startswith("_"):
            return getattr(self.estimator, name)
        raise AttributeError(f"This model has no {name!r}. The estimator itself is .estimator.")

    def _call_on_raw_rows(self, method: str, X: Any, *arguments: Any, **keywords: Any) -> Any:
        return self.call(method, self.transform(X), *arguments, **keywords)


def check_numbers(X: Any) -> Matrix:
    """An array or CSR matrix, which may have missing cells."""
    dtypes = [np.float64, np.float32, np.uint8]
    return check_array(X, accept_sparse="csr", dtype=dtypes, ensure_all_finite=False)
