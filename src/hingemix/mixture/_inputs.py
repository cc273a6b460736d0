"""Checks the data and the parameters that callers pass to a mixture."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from hingemix._compute.blocks import Block, Largest, comes_in_blocks
from hingemix._compute.memory import check_size
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers
from hingemix._streaming import block_weights, check_blocks, require_weight
from hingemix._validation import check_largest_weight, check_weights, plain_features
from hingemix.mixture._em import MStep
from hingemix.mixture._families import Family
from hingemix.mixture._parameters import (
    SCIKIT_LEARN_CODES,
    Mixture,
    all_definite,
    as_matrices,
    attribute_shape,
    diagonals,
    from_attribute,
    invert,
)
from hingemix.mixture._sampling import BlockTotals
from hingemix.mixture._sources import (
    BlockRows,
    BlockSettings,
    Rows,
    blocks_of,
    is_native,
)
from hingemix.mixture._statistics import Statistics

# Beyond these, weighted squares leave the range of float64, and of float32.
_LARGEST_VALUE = 1e101
_FLOAT32_RANGE = (1e-6, 1e15)
_MOST_COPIED_VALUES = 1 << 15


def check_source_of_model(
    estimator: BaseEstimator,
    X: Any,
    workers: Workers,
    sample_weight: ArrayLike | None,
    known_labels: ArrayLike | None = None,
    *,
    resume: bool,
    min_rows: int = 1,
) -> Rows | BlockRows:
    """``check_source``, for an estimator with one size and one family."""
    source = check_source(
        estimator, X, workers, sample_weight, known_labels, reset=not resume, min_rows=min_rows
    )
    if not resume and source.shape[0] < estimator.n_components:
        raise ValueError(
            "Expected n_samples >= n_components but got "
            f"n_components = {estimator.n_components}, n_samples = {source.shape[0]}."
        )
    check_room(estimator.covariance_type, estimator.n_components, source.shape[1])
    return source


def check_source(
    estimator: BaseEstimator,
    X: Any,
    workers: Workers,
    sample_weight: ArrayLike | None,
    known_labels: ArrayLike | None = None,
    *,
    reset: bool,
    min_rows: int = 1,
) -> Rows | BlockRows:
    """Checked data to fit, in memory or in blocks."""
    n_components = 0 if known_labels is None else estimator.n_components
    if not comes_in_blocks(X):
        rows = check_rows(estimator, X, workers, sample_weight, reset=reset, min_rows=min_rows)
        rows.labels = check_labels(known_labels, len(rows.X), n_components)
        if reset and rows.has_missing:
            require_observed(observed_columns(rows))
        return rows
    blocks = check_blocks(estimator, X, known_labels, sample_weight, workers, reset=reset)
    if blocks.shape[0] < min_rows:
        raise ValueError(f"X has {blocks.shape[0]} sample; a mixture needs {min_rows} or more.")
    block_totals, largest, heaviest, has_missing, observed = blocks.sum(
        partial(_check_block, n_components)
    )
    require_weight(heaviest)
    check_largest_weight(heaviest)
    if reset:
        require_observed(observed)
    precision = choose_precision(estimator, blocks.dtype, largest, reset=reset)
    return BlockRows(blocks, BlockSettings(precision, bool(has_missing)), block_totals)


def _check_block(n_components: int, block: Block) -> tuple:
    """Checks one block's values, and measures it. The results of all blocks add up."""
    X = check_array(block.X, dtype=[np.float64, np.float32, np.uint8], ensure_all_finite=False)
    largest, has_missing = check_values(X)
    labels = check_labels(block.y, len(X), n_components)
    weights = block_weights(block)
    rows = Rows(X, weights, labels, np.float64, has_missing, Workers(1))
    observed = observed_columns(rows) & weights.any()
    return [BlockTotals.of(rows)], Largest(largest), Largest(weights.max()), has_missing, observed


def check_rows(
    estimator: BaseEstimator,
    X: Any,
    workers: Workers,
    sample_weight: ArrayLike | None = None,
    *,
    reset: bool,
    min_rows: int = 1,
    to_score: bool = False,
) -> Rows:
    """A source on ``X``, which is not copied if it is uint8, float32 or float64.

    Rows ``to_score`` keep any type of number, and are converted block by block.
    """
    # The short way may copy a table of integers, so scores take it only for one small block.
    is_large = to_score and type(X) is np.ndarray and X.size > _MOST_COPIED_VALUES
    plain = None if is_large else plain_features(vars(estimator), X, reset)
    if plain is not None and len(plain) >= min_rows:
        X = plain
    else:
        X = _check_table(estimator, X, reset=reset, min_rows=min_rows, to_score=to_score)
    largest, has_missing = check_values(X)
    weights = None if sample_weight is None else check_weights(sample_weight, len(X))
    precision = choose_precision(estimator, X.dtype, largest, reset=reset)
    return Rows(X, weights, None, precision, has_missing, workers)


def _check_table(
    estimator: BaseEstimator, X: Any, *, reset: bool, min_rows: int, to_score: bool
) -> NDArray:
    if np.ma.is_masked(X):
        X = np.where(X.mask, np.float32("nan"), X.data)
    keeps_type = to_score and isinstance(X, np.ndarray) and X.dtype.kind in "biuf"
    X = validate_data(
        estimator,
        X,
        reset=reset,
        dtype=None if keeps_type else [np.float64, np.float32, np.uint8],
        ensure_all_finite=False,
        ensure_min_samples=min_rows,
    )
    return X if to_score or is_native(X) else X.astype(X.dtype.type, order="C")


def check_values(X: NDArray) -> tuple[float, bool]:
    """The largest size of a value, and whether any is missing."""
    if X.size <= _MOST_COPIED_VALUES and X.dtype.kind == "f":
        largest = float(np.maximum.reduce(np.abs(X), None))
        if largest <= _LARGEST_VALUE:
            return largest, False
    low, high = float(X.min()), float(X.max())
    if has_missing := math.isnan(low):
        low, high = float(np.fmin.reduce(X, axis=None)), float(np.fmax.reduce(X, axis=None))
    largest = 0.0 if math.isnan(low) else max(-low, high)
    if math.isinf(largest):
        raise ValueError("X contains infinity. Mark missing values with NaN.")
    if largest > _LARGEST_VALUE:
        raise ValueError(
            f"X holds the value {high if high == largest else low:g}; the limit is "
            f"±{_LARGEST_VALUE:g}. Rescale the data."
        )
    return largest, has_missing


def choose_precision(
    estimator: BaseEstimator, dtype: np.dtype, largest: float, *, reset: bool
) -> DTypeLike:
    """float32 for float32 data whose squares it can hold, unless the model is in float64."""
    if dtype != np.float32 or largest > _FLOAT32_RANGE[1]:
        return np.float64
    if reset:
        is_float32 = not 0 < largest < _FLOAT32_RANGE[0]
    else:
        is_float32 = estimator.means_.dtype == np.float32
    return np.float32 if is_float32 else np.float64


def observed_columns(rows: Rows) -> NDArray[np.bool_]:
    """Which features have a value in some row with weight."""
    unseen = np.full(rows.shape[1], rows.has_missing)
    for block in map(rows.take, blocks_of(rows.X)):
        if not unseen.any():
            break
        unseen &= np.isnan(block.X if block.weights is None else block.X[block.weights > 0]).all(0)
    return ~unseen


def require_observed(observed: NDArray[np.bool_]) -> None:
    """A feature that is never observed has no estimate."""
    if not observed.all():
        raise ValueError(f"Column {observed.argmin()} of X holds only NaN. Drop it.")


def check_labels(known_labels: ArrayLike | None, n_rows: int, n_components: int) -> Indices | None:
    """Component numbers, with -1 for unknown."""
    if known_labels is None:
        return None
    labels = np.asarray(known_labels)
    if labels.shape != (n_rows,):
        raise ValueError(f"known_labels has shape {labels.shape}; expected ({n_rows},).")
    if labels.dtype.kind not in "iuf" or not np.isin(labels, np.arange(-1, n_components)).all():
        raise ValueError(
            f"known_labels must be whole numbers from 0 to {n_components - 1}, or -1 for unknown."
        )
    return np.ascontiguousarray(labels, np.int64)


def check_parameter(values: ArrayLike, name: str, shape: tuple[int, ...]) -> Floats:
    """A finite float64 copy of the given shape."""
    array = np.array(values, dtype=np.float64, order="C")
    if array.shape != shape:
        raise ValueError(
            f"The parameter '{name}' should have the shape of {shape}, but got {array.shape}."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"The parameter '{name}' contains NaN or infinity.")
    return array


def check_mixing_weights(values: ArrayLike, n_components: int) -> Floats:
    """Fractions that sum to 1."""
    weights = check_parameter(values, "weights", (n_components,))
    if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
        raise ValueError(
            "The parameter 'weights' should be normalized and in the range [0, 1], but its sum "
            f"is {weights.sum():g} and its least value {weights.min():g}."
        )
    return weights


def check_room(covariance_type: str, n_components: int, d: int) -> None:
    """Refuses a model whose covariances, precisions and Cholesky factors exceed the memory."""
    n_bytes = 3 * 8 * math.prod(attribute_shape(covariance_type, n_components, d))
    check_size(n_bytes, f"X has {d:,} features, for covariances of the type {covariance_type!r}")


def check_definite(
    values: ArrayLike, name: str, covariance_type: str, n_components: int, d: int
) -> Floats:
    """Covariances or precisions, in a layout."""
    array = check_parameter(values, name, attribute_shape(covariance_type, n_components, d))
    array = from_attribute(array, covariance_type, d)
    if diagonals(array).min() <= 0:
        raise ValueError(
            f"The parameter '{name}' should be positive (symmetric, positive-definite)."
        )
    if array.ndim == 2:
        return array
    roots, mirrored = np.sqrt(diagonals(array)), array.transpose(0, 2, 1)
    skew = np.abs(array - mirrored) / (roots[:, :, None] * roots[:, None, :])
    array = (array + mirrored) / 2
    if skew.max() > 1e-4 or not all_definite(array):
        raise ValueError(f"The parameter '{name}' should be symmetric, positive-definite.")
    return array


def check_family(covariances: Floats, covariance_type: str) -> None:
    """Covariances belong to a family if its M-step leaves them as they are."""
    if covariance_type in SCIKIT_LEARN_CODES:
        # The shapes that go with scikit-learn's names can hold nothing else.
        return
    n_components, d = covariances.shape[:2]
    weights, means = np.ones(n_components), np.zeros((n_components, d))
    nearest = MStep(Family.named(covariance_type), 0.0)(
        Statistics(weights, means, covariances),
        Mixture.from_covariances(weights, means, covariances),
    )
    roots = np.sqrt(diagonals(covariances))
    errors = np.abs(as_matrices(nearest.covariances, n_components) - covariances)
    if not (errors <= 0.01 * roots[:, :, None] * roots[:, None, :]).all():
        raise ValueError(
            f"The covariances break the constraint of {covariance_type!r} by more than 1%. "
            "Use covariance_type='full' for any matrices."
        )


def check_initial(estimator: BaseEstimator, d: int) -> dict[str, Any]:
    """Those of the weights, means and covariances that the estimator's ``*_init`` give."""
    n_components, given = estimator.n_components, {}
    if estimator.weights_init is not None:
        given["weights"] = check_mixing_weights(estimator.weights_init, n_components)
    if estimator.means_init is not None:
        given["means"] = check_parameter(estimator.means_init, "means", (n_components, d))
    if estimator.precisions_init is not None:
        given["covariances"] = invert(
            check_definite(
                estimator.precisions_init, "precisions", estimator.covariance_type, n_components, d
            )
        )
    return given
