"""Turns what callers pass into the arrays that the solvers take, or says what is wrong with it."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    column_or_1d,
    validate_data,
)

from hingemix._compute.memory import check_size
from hingemix._compute.rows import Floats, Indices, Matrix

MAX_FEATURES = 2**31 - 1
#: If the largest weight is outside these, weighted squares leave the range of float64.
WEIGHT_RANGE = (1e-80, 1e80)
# It leaves room to add up the scores of an ensemble.
_LARGEST_SCORE = 1e300
# Past this many classes, labels that are mostly distinct are taken for a regression target.
_MANY_CLASSES = 200

_MOST_PLAIN_VALUES, _MOST_UNTYPED_ROWS = 1 << 18, 16
_MATRIX_TYPES = frozenset(map(np.dtype, (np.float64, np.float32, np.uint8)))
_PLAIN_PARAMETERS = frozenset({type(None), bool, int, float, str, np.float64, np.int64})
_MOST_REMEMBERED_PARAMETERS = 4096
_valid_parameters: set[tuple] = set()

_MATRIX_FORM: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": [np.float64, np.float32, np.uint8],
    "order": "C",
}

Fit = TypeVar("Fit", bound=Callable[..., Any])


def all_or_nothing(fit: Fit) -> Fit:
    """Decorate a fitting method, so that an error or Ctrl-C leaves the estimator as it was.

    The method must give attributes new values, and never change an old value in place.
    """

    @wraps(fit)
    def guarded(estimator: Any, *arguments: Any, **options: Any) -> Any:
        before = vars(estimator).copy()
        try:
            return fit(estimator, *arguments, **options)
        except BaseException:
            estimator.__dict__ = before
            raise

    return cast(Fit, guarded)


def check_matrix(X: Any, name: str = "X") -> Matrix:
    """A finite C-ordered array or canonical CSR matrix. uint8 and float32 are not widened."""
    # scikit-learn looks for NaN in a sum, which huge values of both signs make invalid.
    with np.errstate(invalid="ignore"):
        return _canonical(check_array(X, input_name=name, **_MATRIX_FORM))


def check_features(estimator: BaseEstimator, X: Any, *, reset: bool) -> Matrix:
    """``check_matrix``, also recording or checking the estimator's feature count and names."""
    if (plain := plain_features(vars(estimator), X, reset)) is not None:
        return plain
    if _is_plain_sparse(vars(estimator), X, reset):
        return _canonical(X)
    with np.errstate(invalid="ignore"):
        return _canonical(validate_data(estimator, X, reset=reset, **_MATRIX_FORM))


def plain_features(attributes: dict[str, Any], X: Any, reset: bool) -> NDArray | None:
    """A small table of numbers with nothing to report, or None.

    scikit-learn's checks take longer than a small fit, and many times longer than one prediction.
    """
    names = None
    if type(X).__name__ == "DataFrame" and hasattr(type(X), "dtypes") and hasattr(X, "to_numpy"):
        columns = list(X.columns)
        if len(X) * len(columns) > _MOST_PLAIN_VALUES or len(set(columns)) < len(columns):
            return None
        # Numbers in the place of names count as no names.
        if (kinds := set(map(type, columns))) != {int}:
            names = columns
        if reset and kinds not in ({str}, {int}):
            return None
        X = _frame_values(X, reset)
    elif type(X) is list and X and type(X[0]) is list and len(X) * len(X[0]) <= _MOST_PLAIN_VALUES:
        X = _list_values(X)
    if type(X) is not np.ndarray or X.ndim != 2 or not 0 < X.size <= _MOST_PLAIN_VALUES:
        return None
    if X.dtype not in _MATRIX_TYPES:
        if X.dtype.kind not in "biu":
            return None
        X = X.astype(np.float64)
    if X.flags.aligned and np.isfinite(X).all() and _has_columns(attributes, X, names, reset):
        return np.ascontiguousarray(X)
    return None


def _frame_values(frame: Any, reset: bool) -> NDArray | None:
    """A frame's values. For a fit, they have the type that scikit-learn gives them, or are None."""
    # Asking for the types takes as long as one prediction, so a few rows first try without.
    is_few = not reset and len(frame) <= _MOST_UNTYPED_ROWS
    if is_few and (values := frame.to_numpy()).dtype != object:
        return values
    types = set(frame.dtypes)
    if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in types):
        return frame.to_numpy(np.result_type(*types, bool))
    return None if reset else frame.to_numpy()


def _list_values(rows: list) -> NDArray | None:
    try:
        values = np.array(rows)
    except ValueError:
        return None
    return values.astype(np.float64, copy=False) if values.dtype.kind in "biuf" else None


def _is_plain_sparse(attributes: dict[str, Any], X: Any, reset: bool) -> bool:
    """``plain_features`` for a CSR matrix."""
    return (
        type(X) in (sparse.csr_matrix, sparse.csr_array)
        and X.ndim == 2
        and X.dtype in _MATRIX_TYPES
        and 0 < X.data.size <= _MOST_PLAIN_VALUES
        and bool(np.isfinite(X.data).all())
        and _has_columns(attributes, X, None, reset)
    )


def _has_columns(attributes: dict[str, Any], X: Matrix, names: list | None, reset: bool) -> bool:
    """Whether these are the columns of the fit. With ``reset``, they are recorded as those."""
    if reset:
        attributes["n_features_in_"] = X.shape[1]
        attributes.pop("feature_names_in_", None)
        if names is not None:
            attributes["feature_names_in_"] = np.array(names, object)
        return True
    known = attributes.get("feature_names_in_")
    has_names = names is None if known is None else names == known.tolist()
    return has_names and X.shape[1] == attributes.get("n_features_in_")


def check_parameters(estimator: Any) -> None:
    """Check an estimator's parameters against its ``_parameter_constraints``.

    The check takes as long as a small fit, so plain values that passed it once are remembered.
    """
    values = tuple(map(vars(estimator).get, estimator._parameter_constraints))
    types = tuple(map(type, values))
    is_plain = _PLAIN_PARAMETERS.issuperset(types) or all(
        kind in _PLAIN_PARAMETERS or (kind is tuple and not value)
        for kind, value in zip(types, values, strict=True)
    )
    key = (type(estimator), values, types) if is_plain else None
    if key in _valid_parameters:
        return
    estimator._validate_params()
    if key is not None:
        if len(_valid_parameters) >= _MOST_REMEMBERED_PARAMETERS:
            _valid_parameters.clear()
        _valid_parameters.add(key)


def finite_scores(scores: Floats, X: Matrix) -> Floats:
    """The scores of the rows ``X``, unless they overflowed."""
    if not np.abs(scores).max(initial=0) < _LARGEST_SCORE:
        extreme = max(float(X.max()), float(X.min()), key=abs)
        raise ValueError(f"The scores overflow: X holds the value {extreme:g}.")
    return scores


def _canonical(X: Matrix) -> Matrix:
    if not sparse.issparse(X):
        # scikit-learn leaves a data frame's values in the byte order that they have.
        return X if X.flags.aligned and X.dtype.isnative else X.astype(X.dtype.type)
    if X.shape[1] > MAX_FEATURES:
        raise ValueError(f"X has {X.shape[1]:,} features; the limit is {MAX_FEATURES:,}.")
    # A new matrix on the same arrays, because checking may trim them and sets flags.
    X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
    X.check_format()
    if not X.has_canonical_format:
        # Repeated entries add up, and their sum may not fit a byte.
        X = X.astype(np.float32) if X.dtype == np.uint8 else X.copy()
        X.sum_duplicates()
    return X


def check_room_for_weights(n_problems: int, n_features: int) -> None:
    """A linear model's weights are dense, however sparse its rows are."""
    check_size(16 * n_problems * n_features, f"X has {n_features:,} features, each with a weight")


def check_target(estimator: BaseEstimator, X: Matrix, y: Any, *, numeric: bool = False) -> NDArray:
    """One finite target for each row of ``X``; float64 if ``numeric``."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    # A plain vector needs no further checks, which would take up to half of a small fit.
    if type(y) is list:
        y = np.asarray(y)
    elif type(y).__name__ == "Series" and type(y).__module__.startswith("pandas"):
        # scikit-learn has its own rules for numbers of a type that allows gaps.
        values = y.to_numpy()
        y = values if isinstance(y.dtype, np.dtype) or _are_texts(values) else y
    if type(y) is np.ndarray and y.shape == getattr(X, "shape", [0])[:1]:
        kind = y.dtype.kind
        if (
            kind in "biu"
            or (not numeric and (kind == "U" or _are_texts(y)))
            or (y.dtype == float and np.isfinite(y).all())
        ):
            return np.ascontiguousarray(y, np.float64 if numeric else None)
    y = column_or_1d(y, warn=True)
    with np.errstate(invalid="ignore"):
        y = check_array(y, ensure_2d=False, dtype=np.float64 if numeric else None, input_name="y")
    check_consistent_length(X, y)
    return y


def _are_texts(y: NDArray) -> bool:
    """Whether ``y`` is a vector of Python's strings."""
    return y.dtype == object and y.ndim == 1 and set(map(type, y.tolist())) == {str}


def encode_classes(y: NDArray) -> tuple[NDArray, Indices]:
    """The sorted classes, two or more, and each row's position among them."""
    classes, codes = list_classes(y, len(y))
    require_two_classes(classes)
    return classes, codes


def list_classes(y: NDArray, n_rows: int) -> tuple[NDArray, Indices]:
    """``encode_classes`` for a part of ``n_rows`` labels, which may hold only one class."""
    try:
        classes, codes = _sorted_labels(y)
    except TypeError as error:
        raise ValueError(f"Unknown label type: y mixes types or has gaps ({error}).") from None
    if len(classes) > max(_MANY_CLASSES, n_rows // 2):
        raise ValueError(
            f"y has {len(classes):,} classes in {n_rows:,} rows: the target looks continuous. "
            "Use a regressor, or group the values into classes."
        )
    is_whole = (
        y.dtype == float and np.abs(classes).max(initial=0) < 2**53 and not (classes % 1).any()
    )
    # scikit-learn warns if most labels are distinct.
    is_usual_text = 2 * len(classes) <= len(y) and _are_texts(classes)
    if not (y.dtype.kind in "biuU" or is_whole or is_usual_text):
        check_classification_targets(y)
    return classes, codes.astype(np.int64, copy=False)


def _sorted_labels(y: NDArray) -> tuple[NDArray, NDArray]:
    """The distinct labels, and each row's position among them.

    Small integers need no sorting, and of Python's strings only the distinct ones are sorted.
    """
    if y.dtype == np.int64 and y.ndim == 1 and len(y) and y.view(np.uint64).max() < _MANY_CLASSES:
        classes = np.bincount(y).nonzero()[0]
        return classes, classes.searchsorted(y)
    if _are_texts(y):
        labels = y.tolist()
        codes = {label: code for code, label in enumerate(sorted(set(labels)))}
        return np.array(list(codes), object), np.fromiter(map(codes.get, labels), np.int64, len(y))
    return np.unique(y, return_inverse=True)


def require_two_classes(classes: NDArray) -> None:
    if len(classes) < 2:
        raise ValueError(f"y has only one class ({classes[0]}); a classifier needs two or more.")


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    """Finite, non-negative float64 weights, not all zero. The result is a new array."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.array(np.asarray(sample_weight), dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected ({n_rows},).")
    if not np.isfinite(weights).all():
        raise ValueError("sample_weight contains NaN or infinity.")
    if weights.min() < 0:
        raise ValueError(f"Negative values in sample_weight ({weights.min():g}) are not allowed.")
    if not weights.any():
        raise ValueError("Every sample weight is zero; at least one must be a non-zero number.")
    check_largest_weight(weights.max())
    return weights


def check_largest_weight(largest: float) -> None:
    low, high = WEIGHT_RANGE
    if not low <= largest <= high:
        raise ValueError(
            f"The largest sample weight is {largest:g}; it must be from {low:g} to {high:g}."
        )


def class_multipliers(
    class_weight: dict | str | None, classes: NDArray, codes: Indices, weights: Floats
) -> Floats:
    """Each class's weight. "balanced" counts a row of weight 2 as two rows."""
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        share = totals.sum() / np.count_nonzero(totals)
        return np.divide(share, totals, out=np.zeros(len(classes)), where=totals > 0)
    multipliers = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(multipliers) & (multipliers >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative; got {class_weight}.")
    return multipliers
